//! Decides which requests run together, where and when.
//!
//! [`batcher`] and [`sequencer`] are pure state machines: they are told the time, see sizes and
//! not bytes, and return a [`Step`]. `model/driver.rs` holds the locks, clocks and threads.

mod backlog;
mod batcher;
mod coalescing;
mod costs;
mod inline;
mod instances;
mod limiter;
mod ordering;
mod queues;
mod refusal;
mod sequencer;
#[cfg(test)]
mod simulation;
mod size;
mod sweeps;

use std::time::{Duration, Instant};

use infermux_model::scheduling::{BatchRules, SequenceRules};

pub(crate) use self::backlog::Backlog;
pub(crate) use self::batcher::Batcher;
pub(crate) use self::coalescing::{Arrival, Coalescing};
pub use self::costs::{CostCurve, CostPoint};
pub(crate) use self::inline::InlineGate;
pub(crate) use self::instances::Instances;
pub(crate) use self::limiter::{Claim, Limiter};
pub(crate) use self::ordering::ReorderBuffer;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::sequencer::Sequencer;
pub(crate) use self::sweeps::Sweeps;

/// The size of a request or a batch, which is all that a scheduler knows of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Measure {
    /// Equal for requests that can be joined.
    pub shape: u64,
    pub rows: usize,
    pub bytes: usize,
}

impl Measure {
    /// The `shape` of requests that join no other.
    pub const ALONE: u64 = u64::MAX;

    pub fn runs_alone(&self) -> bool {
        self.shape == Self::ALONE
    }
}

/// A request, as a scheduler sees it.
#[derive(Debug)]
pub(crate) struct Ticket<T> {
    pub item: T,
    pub measure: Measure,
    pub arrived: Instant,
    /// As the request gave it; 0 is the default.
    pub priority: u64,
    pub queue_timeout: Option<Duration>,
    pub deadline: Option<Instant>,
    /// It is part of a request that was admitted elsewhere, so it is not refused.
    pub is_nested: bool,
}

#[cfg(test)]
impl<T> Ticket<T> {
    fn plain(item: T, measure: Measure, arrived: Instant) -> Self {
        Self { item, measure, arrived, priority: 0, queue_timeout: None, deadline: None, is_nested: false }
    }
}

/// Permission to run one batch, returned when the batch ends.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Grant {
    pub instance: usize,
    /// Of the whole batch.
    pub measure: Measure,
    pub expected: Duration,
}

#[derive(Debug)]
pub(crate) enum Step<B, T> {
    Run(Grant, B),
    Refuse(T, Refusal),
    /// Nothing changes before then, unless a request comes or a batch ends.
    WaitUntil(Instant),
    Idle,
}

impl<B, T> Step<B, T> {
    pub fn wait(moments: impl IntoIterator<Item = Option<Instant>>) -> Self {
        moments.into_iter().flatten().min().map_or(Self::Idle, Self::WaitUntil)
    }
}

/// `start + wait`, for waits from configurations and clients, which may be absurdly long.
fn after(start: Instant, wait: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    start + wait.min(CENTURY)
}
