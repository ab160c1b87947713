//! Lets short work interrupt a long batch on the same core.
//!
//! Linux leaves a running thread alone until its time slice ends, several milliseconds later,
//! unless the thread that wakes has a shorter slice. So a thread asks for a long one while it runs
//! a long batch. Its share of the core stays the same. Kernels before 6.12 ignore the request.

use std::time::Duration;

/// A shorter batch ends about as soon as it could be interrupted.
const LONG_BATCH: Duration = Duration::from_millis(1);
const LONG_SLICE: Duration = Duration::from_millis(50);

/// Gives the thread its default slice back when dropped.
pub(super) struct Courtesy(());

impl Courtesy {
    pub fn during(expected: Duration) -> Option<Self> {
        (expected >= LONG_BATCH).then(|| {
            set_slice(LONG_SLICE);
            Self(())
        })
    }
}

impl Drop for Courtesy {
    fn drop(&mut self) {
        set_slice(Duration::ZERO);
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn set_slice(slice: Duration) {
    // SAFETY: the structure is plain numbers, and both calls get it with its true size. They act on
    // this thread alone, and a failure changes nothing.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let found =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0);
        if found == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn set_slice(_slice: Duration) {}
