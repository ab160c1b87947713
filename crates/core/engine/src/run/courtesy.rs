//! Lets quick models interrupt a long batch on the same core.
//!
//! Linux lets a waking thread interrupt another only if it has not lately had more than its share.
//! Otherwise it waits for the next tick, some milliseconds away, and an I/O thread that has just
//! read a large tensor is in that state. So while quick models are in use, a long batch runs at a
//! low priority. A thread cannot take its priority back, so each such batch gets a new one. If
//! that costs a batch much of its core, batches keep their full share for a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const QUICK_BATCH: Duration = Duration::from_millis(1);
/// A shorter batch ends about as soon as it could be interrupted, and would feel a thread's start.
const LONG_BATCH: Duration = Duration::from_millis(4);
/// How long after its last batch a quick model counts as in use, at least.
const IN_USE_MS: u64 = 2000;
/// A batch that was held up for some time buys this many times as long at full priority.
const RESPITE: u32 = 50;

pub(crate) struct Courtesy {
    epoch: Instant,
    /// Both in milliseconds since `epoch`.
    wanted_until: AtomicU64,
    withheld_until: AtomicU64,
}

impl Courtesy {
    pub fn new(epoch: Instant) -> Self {
        Self { epoch, wanted_until: AtomicU64::new(0), withheld_until: AtomicU64::new(0) }
    }

    /// Runs a batch that starts `now` and should take `expected`, which is zero if unknown.
    pub(super) fn run<T: Send>(
        &self,
        now: Instant,
        expected: Duration,
        batch: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        if !(cfg!(target_os = "linux") && self.is_owed(now, expected)) {
            return batch();
        }
        let (result, held_up) = at_low_priority(batch);
        self.settle(Instant::now(), expected, held_up);
        result
    }

    fn is_owed(&self, now: Instant, expected: Duration) -> bool {
        let (now, wanted_until) = (self.millis(now), self.wanted_until.load(Ordering::Relaxed));
        // Written seldom, since every core reads it.
        if !expected.is_zero() && expected < QUICK_BATCH && wanted_until < now + IN_USE_MS {
            self.wanted_until.store(now + 2 * IN_USE_MS, Ordering::Relaxed);
        }
        expected >= LONG_BATCH && now < wanted_until && now >= self.withheld_until.load(Ordering::Relaxed)
    }

    fn settle(&self, now: Instant, expected: Duration, held_up: Duration) {
        if held_up > expected / 2 {
            self.withheld_until.fetch_max(self.millis(now + held_up * RESPITE), Ordering::Relaxed);
        }
    }

    fn millis(&self, moment: Instant) -> u64 {
        let since = moment.saturating_duration_since(self.epoch);
        since.as_secs() * 1000 + u64::from(since.subsec_millis())
    }
}

/// Also gives the time for which the batch was ready to run and had no core.
fn at_low_priority<T: Send>(batch: impl FnOnce() -> Result<T> + Send) -> (Result<T>, Duration) {
    let mut batch = Some(batch);
    let lowered = || {
        give_way();
        let result = batch.take()?();
        let times = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let waited = times.split(' ').nth(1).and_then(|nanos| nanos.parse().ok());
        Some((result, Duration::from_nanos(waited.unwrap_or(0))))
    };
    let done = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .name("long batch".into())
            .spawn_scoped(scope, lowered)
            .ok()?
            .join()
            .ok()?
    });
    // With no thread to be had, it runs on this one.
    let here = || batch.map_or_else(|| Err(Error::internal("a batch's thread failed")), |batch| batch());
    done.unwrap_or_else(|| (here(), Duration::ZERO))
}

/// Takes a tenth of the usual weight, and a longer time slice: since Linux 6.12, only a thread with
/// a shorter one may cut a slice short.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn give_way() {
    const NICENESS: i32 = 10;
    const SLICE: Duration = Duration::from_millis(5);
    // SAFETY: the structure is plain numbers, and both calls get it with its true size. They act on
    // this thread alone, and a failure changes nothing.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let found =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of_val(&attributes), 0);
        if found == 0 && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_nice += NICENESS;
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn give_way() {}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_millis(50);
    const QUICK: Duration = Duration::from_micros(5);

    #[test]
    fn a_long_batch_gives_way_only_while_a_quick_model_is_in_use() {
        let start = Instant::now();
        let courtesy = Courtesy::new(start);
        assert!(!courtesy.is_owed(start, Duration::ZERO) && !courtesy.is_owed(start, LONG));
        assert!(!courtesy.is_owed(start, QUICK));
        assert!(courtesy.is_owed(start + Duration::from_secs(1), LONG));
        assert!(!courtesy.is_owed(start + Duration::from_secs(5), LONG));
    }

    #[test]
    fn a_batch_that_was_starved_gets_its_share_back() {
        let start = Instant::now();
        let courtesy = Courtesy::new(start);
        let is_owed_at = |now| !courtesy.is_owed(now, QUICK) && courtesy.is_owed(now, LONG);
        courtesy.settle(start, LONG, LONG / 10);
        assert!(is_owed_at(start));
        courtesy.settle(start, LONG, LONG);
        assert!(!is_owed_at(start + LONG * (RESPITE - 1)) && is_owed_at(start + LONG * RESPITE));
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn only_the_batch_loses_priority() {
        let niceness = || Ok(rustix::process::getpriority_process(None).unwrap());
        let before = niceness().unwrap();
        assert_eq!(at_low_priority(niceness).0.unwrap(), (before + 10).min(19));
        assert_eq!(niceness().unwrap(), before);
    }
}
