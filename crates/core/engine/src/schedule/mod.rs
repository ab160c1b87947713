//! Decides which requests run together, where and when.
//!
//! [`batcher`] and [`sequencer`] are pure state machines: they are told the time, see sizes and
//! not bytes, and return a [`Step`]. [`driver`] alone holds locks, clocks and threads.

mod backlog;
mod batcher;
mod costs;
mod driver;
mod gathering;
mod inline;
mod instances;
mod lanes;
mod limiter;
mod live_sequences;
mod ordering;
mod refusal;
mod rules;
mod sequencer;
#[cfg(test)]
mod simulation;
mod slot;
mod sweeps;
mod timer;

use std::time::{Duration, Instant};

pub(crate) use backlog::Backlog;
pub use costs::{CostCurve, CostPoint};
pub(crate) use driver::Scheduler;
pub(crate) use limiter::{Claim, Limiter};
pub(crate) use live_sequences::LiveSequences;
use refusal::Refusal;
pub(crate) use rules::{BatchRules, SequenceRules};
pub use slot::Slot;
pub(crate) use timer::Timer;

use crate::model::Measure;
use crate::{Code, Error};

/// A request, as a scheduler sees it.
#[derive(Debug)]
struct Ticket<T> {
    item: T,
    measure: Measure,
    arrived: Instant,
    /// As the request gave it; 0 is the default.
    priority: u64,
    queue_timeout: Option<Duration>,
    deadline: Option<Instant>,
    /// It is part of a request that was admitted elsewhere, so it is not refused.
    inner: bool,
}

#[cfg(test)]
impl<T> Ticket<T> {
    fn plain(item: T, measure: Measure, arrived: Instant) -> Self {
        Self { item, measure, arrived, priority: 0, queue_timeout: None, deadline: None, inner: false }
    }
}

/// Leave to run one batch, handed back when the batch ends.
#[derive(Debug, Clone, Copy)]
struct Grant {
    instance: usize,
    /// Of the whole batch.
    measure: Measure,
    expected: Duration,
}

#[derive(Debug)]
enum Step<B, T> {
    Run(Grant, B),
    Refuse(T, Refusal),
    /// Nothing changes before then, unless a request comes or a batch ends.
    WaitUntil(Instant),
    Idle,
}

impl<B, T> Step<B, T> {
    fn wait(moments: impl IntoIterator<Item = Option<Instant>>) -> Self {
        moments.into_iter().flatten().min().map_or(Self::Idle, Self::WaitUntil)
    }
}

/// Whether a step that failed with `error` ends its sequence. Its client must know that the step was
/// not taken, so that it can send it again; here it has not heard, or nobody can tell.
pub(crate) fn ends_sequence(error: &Error, caller_left: bool) -> bool {
    caller_left || matches!(error.code(), Code::Cancelled | Code::DeadlineExceeded | Code::Aborted)
}

/// `start + wait`, for waits from configurations and clients, which may be absurdly long.
fn after(start: Instant, wait: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    start + wait.min(CENTURY)
}
