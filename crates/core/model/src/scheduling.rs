//! A model's scheduling settings, in the form that the schedulers use.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::FixedBatching;

/// How the requests of one signature are checked for rows, queued and batched.
#[derive(Debug, Clone)]
pub struct Schedule {
    pub rows: RowRule,
    pub scheduling: Scheduling,
}

#[derive(Debug, Clone)]
pub enum Scheduling {
    Batches(BatchRules),
    Sequences(SequenceRules),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RowRule {
    /// The first dimension means nothing special.
    #[default]
    None,
    /// Every input has the same number of rows, up to this.
    AtMost(usize),
    /// The server turned batching on by itself, so a request that does not fit runs alone and is not refused.
    Lenient,
}

/// The counted resources that one instance holds while it runs, under Triton's rate limiter.
#[derive(Debug, Clone)]
pub struct Resources {
    pub counts: BTreeMap<String, u32>,
    /// An instance of priority 2 runs half as often as one of priority 1.
    pub priority: u32,
}

/// The default runs each request alone, in order.
#[derive(Debug, Clone, Default)]
pub struct BatchRules {
    pub size: SizeRules,
    /// Whether measured costs may hold batches below the largest size.
    pub learns: bool,
    /// Assumed on a GPU, where only a deadline or a latency target then limits a batch.
    pub larger_is_cheaper: bool,
    pub latency_target: Option<Duration>,
    pub preserve_ordering: bool,
    /// Whether a request of another shape ends the delay of those that are waiting.
    pub other_shape_ends_delay: bool,
    pub priorities: Priorities,
    pub max_queued_rows: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct SizeRules {
    /// 0 if requests are never merged.
    pub max_rows: usize,
    pub preferred: Vec<usize>,
    pub delay: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Priorities {
    pub levels: u64,
    pub default_level: u64,
    pub high_first: bool,
    pub default_policy: QueuePolicy,
    pub policies: BTreeMap<u64, QueuePolicy>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct QueuePolicy {
    pub max_size: Option<usize>,
    pub timeout: Option<Duration>,
    pub allow_override: bool,
    /// A request that times out goes behind the others of its level, and is not refused.
    pub delays: bool,
}

impl BatchRules {
    pub fn up_to(max_rows: usize) -> Self {
        Self { size: SizeRules { max_rows, ..SizeRules::default() }, ..Self::default() }
    }

    /// Whether a moment in the queue can neither refuse a request nor start a delay.
    pub fn waiting_is_free(&self) -> bool {
        let Priorities { default_policy, policies, .. } = &self.priorities;
        let is_open = |policy: &QueuePolicy| policy.max_size.is_none() && policy.timeout.is_none();
        self.size.delay.is_zero()
            && self.max_queued_rows.is_none()
            && is_open(default_policy)
            && policies.values().all(is_open)
    }

    pub fn fixed(fixed: &FixedBatching) -> Self {
        let largest = fixed.max_batch_rows.max(fixed.max_request_rows);
        Self {
            size: SizeRules { max_rows: fixed.max_batch_rows, preferred: Vec::new(), delay: fixed.delay },
            max_queued_rows: Some(fixed.max_queued_batches.saturating_mul(fixed.max_batch_rows).max(largest)),
            ..Self::default()
        }
    }
}

impl Priorities {
    pub fn level(&self, priority: u64) -> u64 {
        if (1..=self.levels).contains(&priority) { priority } else { self.default_level }
    }

    /// Lower ranks run first.
    pub fn rank(&self, level: u64) -> u64 {
        if self.high_first { u64::MAX - level } else { level }
    }

    pub fn policy(&self, level: u64) -> &QueuePolicy {
        self.policies.get(&level).unwrap_or(&self.default_policy)
    }
}

impl QueuePolicy {
    /// A request may set a timeout where there is none, and shorten one where that is allowed.
    pub fn timeout_for(&self, requested: Option<Duration>) -> Option<Duration> {
        match (self.timeout, requested.filter(|timeout| !timeout.is_zero())) {
            (Some(default), Some(requested)) if self.allow_override => Some(default.min(requested)),
            (default, requested) => default.or(requested),
        }
    }
}

#[derive(Debug, Clone)]
pub struct SequenceRules {
    pub size: SizeRules,
    /// How many sequences one instance holds.
    pub places: usize,
    /// Whether a sequence keeps its row in every batch: Triton's direct strategy.
    pub keeps_row: bool,
    pub idle_timeout: Duration,
}
