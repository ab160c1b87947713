//! A configuration's batching, sequence and rate-limiter settings, in the form that the schedulers use.

use std::time::Duration;

use infermux_model::scheduling::{BatchRules, Priorities, QueuePolicy, Resources, SequenceRules, SizeRules};
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_queue_policy::TimeoutAction;
use infermux_wire::inference::model_sequence_batching::StrategyChoice;
use infermux_wire::inference::{
    ModelConfig, ModelDynamicBatching, ModelQueuePolicy, ModelRateLimiter, ModelSequenceBatching,
};

use crate::group_size;

/// With `high_first`, a higher priority level is the more urgent.
pub fn batch_rules(config: &ModelDynamicBatching, max_rows: usize, high_first: bool) -> BatchRules {
    let policies = config.priority_queue_policy.iter().map(|(&level, policy)| (level, queue_policy(policy)));
    BatchRules {
        size: size_rules(max_rows, &config.preferred_batch_size, config.max_queue_delay_microseconds),
        preserve_ordering: config.preserve_ordering,
        other_shape_ends_delay: true,
        priorities: Priorities {
            levels: config.priority_levels,
            default_level: config.default_priority_level,
            high_first,
            default_policy: config.default_queue_policy.as_ref().map(queue_policy).unwrap_or_default(),
            policies: policies.collect(),
        },
        ..BatchRules::default()
    }
}

fn size_rules(max_rows: usize, preferred: &[i32], delay_us: u64) -> SizeRules {
    let preferred = preferred.iter().filter_map(|&size| size.try_into().ok()).collect();
    SizeRules { max_rows, preferred, delay: Duration::from_micros(delay_us) }
}

fn queue_policy(policy: &ModelQueuePolicy) -> QueuePolicy {
    let micros = policy.default_timeout_microseconds;
    QueuePolicy {
        max_size: (policy.max_queue_size > 0).then_some(policy.max_queue_size as usize),
        timeout: (micros > 0).then(|| Duration::from_micros(micros)),
        allow_override: policy.allow_timeout_override,
        delays: policy.timeout_action() == TimeoutAction::Delay,
    }
}

pub(crate) fn sequence_config(config: &ModelConfig) -> Option<&ModelSequenceBatching> {
    match &config.scheduling_choice {
        Some(SchedulingChoice::SequenceBatching(sequence)) => Some(sequence),
        _ => None,
    }
}

pub(crate) fn sequence_rules(config: &ModelSequenceBatching, max_batch_size: usize) -> SequenceRules {
    let max_rows = max_batch_size.max(1);
    let idle_timeout = match config.max_sequence_idle_microseconds {
        0 => Duration::from_secs(1),
        micros => Duration::from_micros(micros),
    };
    let (utilization, delay_us) = match &config.strategy_choice {
        Some(StrategyChoice::Oldest(oldest)) => {
            let places = usize::try_from(oldest.max_candidate_sequences).ok().filter(|&n| n > 0);
            let size =
                size_rules(max_rows, &oldest.preferred_batch_size, oldest.max_queue_delay_microseconds);
            return SequenceRules {
                size,
                places: places.unwrap_or(max_rows),
                keeps_row: false,
                idle_timeout,
            };
        }
        Some(StrategyChoice::Direct(direct)) => {
            (direct.minimum_slot_utilization, direct.max_queue_delay_microseconds)
        }
        None => (0.0, 0),
    };
    // Waiting for a share of the rows is the same as preferring every size from there up.
    let enough = (utilization * max_rows as f32).ceil() as usize;
    let size = match enough {
        0 | 1 => size_rules(max_rows, &[], 0),
        _ => SizeRules {
            preferred: (enough..=max_rows).take(4096).collect(),
            ..size_rules(max_rows, &[], delay_us)
        },
    };
    SequenceRules { size, places: max_rows, keeps_row: true, idle_timeout }
}

/// For each instance of a normalised configuration. Empty if none is rate limited.
pub(crate) fn resources(config: &ModelConfig) -> Vec<Option<Resources>> {
    let groups = || config.instance_group.iter().filter(|group| !group.passive);
    if groups().all(|group| group.rate_limiter.is_none()) {
        return Vec::new();
    }
    let convert = |limiter: &ModelRateLimiter| Resources {
        counts: limiter.resources.iter().map(|it| (it.name.clone(), it.count)).collect(),
        priority: limiter.priority,
    };
    groups().flat_map(|group| vec![group.rate_limiter.as_ref().map(convert); group_size(group)]).collect()
}
