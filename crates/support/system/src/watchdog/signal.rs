//! Tells one run to stop, and decides when.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use infermux_model::StopSignal;
use parking_lot::Mutex;

use crate::memory::Shortage;

/// For a run that it is better not to stop midway.
const STATEFUL_GRACE: Duration = Duration::from_secs(5);
/// Restarting without the callers who left wastes the work done, so a run must first have lasted this long.
const LEAST_BEFORE_RESTART: Duration = Duration::from_secs(1);
const OVERRUN_BEFORE_RESTART: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// All of its callers have left, or some have, and one of those may have made the run endless.
    CallersLeft,
    TimeLimit(Duration),
    /// The process is filling memory by allocations that no meter sees.
    Memory(Shortage),
}

/// What is known of a run when it starts.
#[derive(Debug, Clone, Copy, Default)]
pub struct RunPolicy {
    pub limit: Option<Duration>,
    /// 0 for a run of the server's own.
    pub callers: usize,
    /// Whether stopping it midway leaves nothing half done, in the model, a sequence or a GPU's queue.
    pub is_restartable: bool,
    pub has_fixed_cost: bool,
    /// Zero if unknown.
    pub expected: Duration,
    /// Before a version takes traffic, a run that will not stop fails the version and not the server.
    pub fails_liveness: bool,
}

impl RunPolicy {
    pub fn reason_to_stop(&self, lasted: Duration, callers_left: usize) -> Option<Cause> {
        let grace = match callers_left {
            0 => None,
            _ if callers_left >= self.callers && self.is_restartable => Some(Duration::ZERO),
            _ if callers_left >= self.callers => Some(STATEFUL_GRACE),
            _ if !self.is_restartable || self.has_fixed_cost => None,
            _ => Some(LEAST_BEFORE_RESTART.max(self.expected * OVERRUN_BEFORE_RESTART)),
        };
        let is_unwanted = grace.is_some_and(|grace| lasted >= grace);
        let passed = self.limit.filter(|&limit| lasted > limit);
        passed.map(Cause::TimeLimit).or(is_unwanted.then_some(Cause::CallersLeft))
    }
}

#[derive(Default)]
pub struct Signal {
    callers_left: AtomicUsize,
    cause: OnceLock<Cause>,
    interrupt: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Signal {
    /// To be woken when one of the run's callers leaves.
    pub fn for_caller(self: &Arc<Self>) -> Waker {
        Arc::new(Caller { signal: Arc::clone(self), has_left: AtomicBool::new(false) }).into()
    }

    pub fn callers_left(&self) -> usize {
        self.callers_left.load(Relaxed)
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause.get().copied()
    }

    pub fn stop(&self, cause: Cause) {
        self.cause.get_or_init(|| cause);
        let interrupt = self.interrupt.lock().take();
        interrupt.into_iter().for_each(|interrupt| interrupt());
    }
}

impl StopSignal for Signal {
    fn on_stop(&self, interrupt: Box<dyn FnOnce() + Send>) {
        *self.interrupt.lock() = Some(interrupt);
        self.cause().into_iter().for_each(|cause| self.stop(cause));
    }
}

/// It counts once, though a channel wakes it both when closed and when dropped.
struct Caller {
    signal: Arc<Signal>,
    has_left: AtomicBool,
}

impl Wake for Caller {
    fn wake(self: Arc<Self>) {
        if !self.has_left.swap(true, Relaxed) {
            self.signal.callers_left.fetch_add(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(600);
    const BATCH: RunPolicy = RunPolicy {
        limit: Some(LIMIT),
        callers: 3,
        is_restartable: true,
        has_fixed_cost: false,
        expected: Duration::ZERO,
        fails_liveness: true,
    };

    #[test]
    fn a_caller_leaves_once() {
        let signal = Arc::<Signal>::default();
        let callers = [signal.for_caller(), signal.for_caller()];
        callers[0].wake_by_ref();
        callers[0].wake_by_ref();
        assert_eq!(signal.callers_left(), 1);
    }

    #[test]
    fn a_run_goes_on_until_its_limit_while_every_caller_waits() {
        assert_eq!(BATCH.reason_to_stop(LIMIT, 0), None);
        assert_eq!(BATCH.reason_to_stop(2 * LIMIT, 0), Some(Cause::TimeLimit(LIMIT)));
        assert_eq!(RunPolicy { limit: None, ..BATCH }.reason_to_stop(2 * LIMIT, 0), None);
    }

    #[test]
    fn a_run_that_nobody_waits_for_stops_at_once_unless_it_changes_state() {
        let stateful = RunPolicy { is_restartable: false, ..BATCH };
        assert_eq!(BATCH.reason_to_stop(Duration::ZERO, 3), Some(Cause::CallersLeft));
        assert_eq!(stateful.reason_to_stop(STATEFUL_GRACE / 2, 3), None);
        assert_eq!(stateful.reason_to_stop(STATEFUL_GRACE, 3), Some(Cause::CallersLeft));
    }

    #[test]
    fn one_callers_leaving_stops_only_a_run_that_it_could_have_made_endless() {
        let long = 2 * LEAST_BEFORE_RESTART;
        assert_eq!(BATCH.reason_to_stop(long / 4, 1), None);
        assert_eq!(BATCH.reason_to_stop(long, 1), Some(Cause::CallersLeft));
        assert_eq!(RunPolicy { expected: long, ..BATCH }.reason_to_stop(long, 1), None);
        assert_eq!(RunPolicy { has_fixed_cost: true, ..BATCH }.reason_to_stop(long, 1), None);
        assert_eq!(RunPolicy { is_restartable: false, ..BATCH }.reason_to_stop(LIMIT, 1), None);
    }
}
