//! Decides how long to wait before replacing a worker.
//!
//! A worker that did useful work is replaced at once, so one request that crashes it costs the
//! others only a restart. The delay is for a crash loop: successive workers that exit without
//! answering anything.

use std::time::Duration;

const FREE_RESTARTS: u32 = 2;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// A worker that served this long counts as stable, even if it got no request.
const STABLE_AFTER: Duration = Duration::from_secs(60);
/// Requests wait for a replacement that is no further off than this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// What a worker achieved before it ended.
#[derive(Debug, Clone, Copy, Default)]
pub struct WorkerRecord {
    /// How long it served; `None` if it never finished loading.
    pub served: Option<Duration>,
    pub answered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Restart {
    pub delay: Duration,
    /// Whether requests wait for the replacement. Otherwise they are refused until it is ready.
    pub holds_requests: bool,
}

#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn after(&mut self, record: WorkerRecord) -> Restart {
        let stable = record.answered || record.served.is_some_and(|time| time >= STABLE_AFTER);
        self.failures = if stable { 0 } else { self.failures.saturating_add(1) };
        let delay = match self.failures.checked_sub(FREE_RESTARTS + 1) {
            None => Duration::ZERO,
            Some(doublings) => FIRST_DELAY.saturating_mul(2u32.saturating_pow(doublings)).min(LONGEST_DELAY),
        };
        Restart { delay, holds_requests: record.served.is_some() && delay <= LONGEST_HOLD }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const USELESS: WorkerRecord = WorkerRecord { served: Some(Duration::from_secs(1)), answered: false };

    #[test]
    fn a_crash_loop_slows_down_to_a_ceiling() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.after(USELESS).delay.as_millis()).collect();
        assert_eq!(delays[..10], [0, 0, 250, 500, 1000, 2000, 4000, 8000, 16000, 30000]);
        assert_eq!(delays[99], 30000);
    }

    #[test]
    fn useful_work_or_a_long_uptime_ends_the_loop() {
        for stable in [
            WorkerRecord { answered: true, ..USELESS },
            WorkerRecord { served: Some(STABLE_AFTER), ..USELESS },
        ] {
            let mut backoff = Backoff { failures: 9 };
            assert_eq!(backoff.after(stable), Restart { delay: Duration::ZERO, holds_requests: true });
        }
    }

    #[test]
    fn requests_do_not_wait_for_a_doubtful_replacement() {
        assert!(!Backoff::default().after(WorkerRecord::default()).holds_requests);
        assert!(Backoff { failures: 4 }.after(USELESS).holds_requests);
        assert!(!Backoff { failures: 5 }.after(USELESS).holds_requests);
    }
}
