//! Fills in the defaults that Triton fills in, so that `/config` reads the same from both.

use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_instance_group::Kind;
use infermux_wire::inference::model_optimization_policy::PinnedMemoryBuffer;
use infermux_wire::inference::model_sequence_batching::StrategyChoice;
use infermux_wire::inference::model_version_policy::{Latest, PolicyChoice};
use infermux_wire::inference::{ModelConfig, ModelInstanceGroup};

const DEFAULT_SEQUENCE_IDLE_MICROSECONDS: u64 = 1_000_000;

/// How many instances get work, or `None` if the configuration leaves that to the runtime.
pub fn instance_count(config: &ModelConfig) -> Option<usize> {
    match &config.instance_group[..] {
        [] | [ModelInstanceGroup { count: ..=0, .. }] => None,
        groups => {
            let working = groups.iter().filter(|group| !group.passive);
            Some(working.map(group_size).sum::<usize>().max(1))
        }
    }
}

/// How many instances a group has. The `count` of a GPU group is for each of its GPUs.
pub fn group_size(group: &ModelInstanceGroup) -> usize {
    let gpus = if group.kind() == Kind::Gpu { group.gpus.len() } else { 1 };
    group.count.max(1) as usize * gpus.max(1)
}

/// `instances` is how many the runtime made, and shows where [`instance_count`] is `None`.
pub fn normalise(config: &mut ModelConfig, instances: usize) {
    let policy = &mut config.version_policy.get_or_insert_default().policy_choice;
    policy.get_or_insert(PolicyChoice::Latest(Latest { num_versions: 1 }));

    let preferred_sizes = match &mut config.scheduling_choice {
        Some(SchedulingChoice::EnsembleScheduling(_)) => {
            config.model_transaction_policy.get_or_insert_default();
            return;
        }
        Some(SchedulingChoice::DynamicBatching(batching)) => Some(&mut batching.preferred_batch_size),
        Some(SchedulingChoice::SequenceBatching(batching)) => {
            if batching.max_sequence_idle_microseconds == 0 {
                batching.max_sequence_idle_microseconds = DEFAULT_SEQUENCE_IDLE_MICROSECONDS;
            }
            match &mut batching.strategy_choice {
                Some(StrategyChoice::Oldest(oldest)) => Some(&mut oldest.preferred_batch_size),
                _ => None,
            }
        }
        None => None,
    };
    if let Some(sizes) = preferred_sizes.filter(|sizes| sizes.is_empty() && config.max_batch_size > 0) {
        sizes.push(config.max_batch_size);
    }

    let optimization = config.optimization.get_or_insert_default();
    optimization.input_pinned_memory.get_or_insert(PinnedMemoryBuffer { enable: true });
    optimization.output_pinned_memory.get_or_insert(PinnedMemoryBuffer { enable: true });
    normalise_groups(config, instances);
}

fn normalise_groups(config: &mut ModelConfig, instances: usize) {
    let default_count = if instance_count(config).is_none() { instances.try_into().unwrap_or(1) } else { 1 };
    if config.instance_group.is_empty() {
        config.instance_group.push(ModelInstanceGroup { name: config.name.clone(), ..Default::default() });
    }
    for (index, group) in config.instance_group.iter_mut().enumerate() {
        if group.name.is_empty() {
            group.name = format!("{}_{index}", config.name);
        }
        if group.kind() == Kind::Auto {
            group.set_kind(Kind::Cpu);
            group.gpus.clear();
        }
        if group.count < 1 {
            group.count = default_count;
        }
    }
}
