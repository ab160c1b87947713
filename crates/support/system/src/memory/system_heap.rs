//! Makes glibc's allocator, which C libraries use, return freed memory to the system.
#![allow(unsafe_code)]

use parking_lot::Mutex;

/// The most that glibc would come to keep by itself.
const MOST_KEPT: u64 = 64 << 20;

/// `malloc_trim` cannot reach the free end of a thread's heap, so memory is kept from ending up there.
struct Tuning {
    loads: usize,
    unloads: usize,
    kept: u64,
}

static TUNING: Mutex<Tuning> = Mutex::new(Tuning { loads: 0, unloads: 0, kept: MOST_KEPT });

/// Held while a model comes or goes.
pub struct ModelChange(fn(&mut Tuning));

impl ModelChange {
    /// Each large block is mapped by itself, and goes back to the system whenever it is freed.
    pub fn load() -> Self {
        tune(|it| it.loads += 1);
        Self(|it| it.loads -= 1)
    }

    /// Heaps shrink at once.
    pub fn unload() -> Self {
        tune(|it| it.unloads += 1);
        Self(|it| it.unloads -= 1)
    }
}

impl Drop for ModelChange {
    fn drop(&mut self) {
        tune(self.0);
    }
}

/// What the heaps of all threads keep must be little beside the `room` for runs, which cannot get it back.
pub(super) fn fit_to(room: u64) {
    let kept = (room / 32 / crate::environment::cores() as u64).next_power_of_two().clamp(1 << 20, MOST_KEPT);
    if TUNING.lock().kept != kept {
        tune(|it| it.kept = kept);
    }
}

fn tune(change: impl FnOnce(&mut Tuning)) {
    let mut tuning = TUNING.lock();
    change(&mut tuning);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes no pointer, and locks what it changes.
    unsafe {
        // Setting either stops both from rising by themselves, so this one is put where it would have ended.
        libc::mallopt(libc::M_MMAP_THRESHOLD, if tuning.loads > 0 { 2 << 20 } else { 32 << 20 });
        libc::mallopt(libc::M_TRIM_THRESHOLD, if tuning.unloads > 0 { 0 } else { tuning.kept as i32 });
    }
}
