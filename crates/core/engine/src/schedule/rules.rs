//! A model's scheduling settings, in the form that the schedulers use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use infermux_wire::inference::model_queue_policy::TimeoutAction;
use infermux_wire::inference::model_sequence_batching::StrategyChoice;
use infermux_wire::inference::{ModelDynamicBatching, ModelQueuePolicy, ModelSequenceBatching};

use super::after;
use crate::FixedBatching;
use crate::model::Measure;

/// The default runs each request alone, in order.
#[derive(Debug, Clone, Default)]
pub(crate) struct BatchRules {
    pub size: SizeRules,
    /// Whether measured costs may hold batches below the largest size.
    pub learns: bool,
    /// Taken as known on a GPU, where only a deadline or a latency target then holds a batch back.
    pub larger_is_cheaper: bool,
    /// What was measured while the model loaded.
    pub first_runs: Vec<(Measure, Duration)>,
    pub latency_target: Option<Duration>,
    pub preserve_ordering: bool,
    /// Whether a request of another shape ends the delay of those that are waiting.
    pub(super) other_shape_ends_delay: bool,
    pub(super) priorities: Priorities,
    pub(super) max_queued_rows: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct SizeRules {
    /// 0 if requests are never merged.
    pub max_rows: usize,
    pub preferred: Vec<usize>,
    pub delay: Duration,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Priorities {
    pub levels: u64,
    pub default_level: u64,
    pub high_first: bool,
    pub default_policy: QueuePolicy,
    pub policies: BTreeMap<u64, QueuePolicy>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct QueuePolicy {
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

    pub fn dynamic(config: &ModelDynamicBatching, max_rows: usize, high_first: bool) -> Self {
        let policies = config.priority_queue_policy.iter().map(|(&level, policy)| (level, policy.into()));
        Self {
            size: SizeRules::new(max_rows, &config.preferred_batch_size, config.max_queue_delay_microseconds),
            preserve_ordering: config.preserve_ordering,
            other_shape_ends_delay: true,
            priorities: Priorities {
                levels: config.priority_levels,
                default_level: config.default_priority_level,
                high_first,
                default_policy: config.default_queue_policy.as_ref().map(Into::into).unwrap_or_default(),
                policies: policies.collect(),
            },
            ..Self::default()
        }
    }

    /// Whether a moment in the queue can neither refuse a request nor start a delay.
    pub(super) fn waiting_is_free(&self) -> bool {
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

impl SizeRules {
    fn new(max_rows: usize, preferred: &[i32], delay_us: u64) -> Self {
        let preferred = preferred.iter().filter_map(|&size| size.try_into().ok()).collect();
        Self { max_rows, preferred, delay: Duration::from_micros(delay_us) }
    }

    /// Given the rows and arrival of each request that could join a batch, in order, says how many
    /// of them run now, or else until when they wait for more, which they do only if they `may_wait`.
    pub(super) fn cut(
        &self,
        now: Instant,
        max_rows: usize,
        may_wait: bool,
        queue: impl Iterator<Item = (usize, Instant)>,
    ) -> Result<usize, Instant> {
        let largest = self.preferred.iter().max().map_or(max_rows, |&size| size.min(max_rows));
        let (mut count, mut total, mut oldest, mut preferred) = (0, 0usize, now, None);
        for (rows, arrived) in queue {
            let grown = total.saturating_add(rows);
            // No preferred size can be reached any more, so there is nothing to wait for.
            if count > 0 && grown > largest {
                preferred.get_or_insert(count);
                if grown > max_rows {
                    break;
                }
            }
            (count, total, oldest) = (count + 1, grown, oldest.min(arrived));
            if total == largest || self.preferred.contains(&total) {
                preferred = Some(count);
            }
        }
        let due = after(oldest, self.delay);
        let waited_in_full = !self.delay.is_zero() && due <= now;
        match preferred {
            Some(count) if !waited_in_full => Ok(count),
            _ if !may_wait || total >= largest || due <= now => Ok(count),
            _ => Err(due),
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

impl From<&ModelQueuePolicy> for QueuePolicy {
    fn from(policy: &ModelQueuePolicy) -> Self {
        let micros = policy.default_timeout_microseconds;
        Self {
            max_size: (policy.max_queue_size > 0).then_some(policy.max_queue_size as usize),
            timeout: (micros > 0).then(|| Duration::from_micros(micros)),
            allow_override: policy.allow_timeout_override,
            delays: policy.timeout_action() == TimeoutAction::Delay,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct SequenceRules {
    pub size: SizeRules,
    /// How many sequences one instance holds.
    pub places: usize,
    /// Whether a sequence keeps its row in every batch: Triton's direct strategy.
    pub keeps_row: bool,
    pub idle_timeout: Duration,
}

impl SequenceRules {
    pub fn new(config: &ModelSequenceBatching, max_batch_size: usize) -> Self {
        let max_rows = max_batch_size.max(1);
        let idle_timeout = match config.max_sequence_idle_microseconds {
            0 => Duration::from_secs(1),
            micros => Duration::from_micros(micros),
        };
        let (utilization, delay_us) = match &config.strategy_choice {
            Some(StrategyChoice::Oldest(oldest)) => {
                let places = usize::try_from(oldest.max_candidate_sequences).ok().filter(|&n| n > 0);
                let size = SizeRules::new(
                    max_rows,
                    &oldest.preferred_batch_size,
                    oldest.max_queue_delay_microseconds,
                );
                return Self { size, places: places.unwrap_or(max_rows), keeps_row: false, idle_timeout };
            }
            Some(StrategyChoice::Direct(direct)) => {
                (direct.minimum_slot_utilization, direct.max_queue_delay_microseconds)
            }
            None => (0.0, 0),
        };
        // Waiting for a share of the rows is the same as preferring every size from there up.
        let enough = (utilization * max_rows as f32).ceil() as usize;
        let size = match enough {
            0 | 1 => SizeRules::new(max_rows, &[], 0),
            _ => SizeRules {
                preferred: (enough..=max_rows).take(4096).collect(),
                ..SizeRules::new(max_rows, &[], delay_us)
            },
        };
        Self { size, places: max_rows, keeps_row: true, idle_timeout }
    }
}
