//! Rules for dynamic batching, its queues, and ragged batches.

use std::collections::HashSet;

use infermux_wire::inference::model_queue_policy::TimeoutAction;
use infermux_wire::inference::{DataType, ModelConfig, ModelDynamicBatching};
use infermux_wire::text::suggest;

use super::{At, Stage, settled_batch_size};

pub(super) fn check_dynamic(top: &At, config: &ModelConfig, batching: &ModelDynamicBatching, stage: Stage) {
    let at = top.field("dynamic_batching");
    preferred_sizes(&at, &batching.preferred_batch_size, settled_batch_size(config, stage));

    let (levels, default) = (batching.priority_levels, batching.default_priority_level);
    if levels > 0 {
        let outside = |level| format!("names level {level}, but `priority_levels` allows 1 to {levels}");
        at.field("default_priority_level").require((1..=levels).contains(&default), outside(default));
        for &level in batching.priority_queue_policy.keys() {
            at.field("priority_queue_policy").require((1..=levels).contains(&level), outside(level));
        }
    }
    if batching.preserve_ordering {
        let at = at.field("preserve_ordering");
        at.require(levels <= 1, "cannot be set with several `priority_levels`, which reorder requests");
        let mut policies =
            batching.default_queue_policy.iter().chain(batching.priority_queue_policy.values());
        let delays = policies.any(|policy| {
            policy.timeout_action() == TimeoutAction::Delay && policy.default_timeout_microseconds > 0
        });
        at.require(!delays, "cannot be set with `timeout_action: DELAY`, which reorders requests");
    }
}

pub(super) fn preferred_sizes(batcher: &At, sizes: &[i32], largest: Option<i32>) {
    let at = batcher.field("preferred_batch_size");
    for &size in sizes {
        at.require(size > 0, format_args!("must be positive, not {size}"));
        let largest = largest.unwrap_or(size);
        let message = format_args!("is {size}, which is above `max_batch_size` of {largest}");
        at.require_or(size <= largest, message, "lower it, or raise `max_batch_size`");
    }
}

pub(super) fn check_ragged(top: &At, config: &ModelConfig, stage: Stage) {
    let inputs: HashSet<&str> = config.input.iter().map(|input| &*input.name).collect();
    let outputs: HashSet<&str> = config.output.iter().map(|output| &*output.name).collect();
    let declared = |at: &At, name: &str, names: &HashSet<&str>, what: &str| {
        if names.contains(name) || (names.is_empty() && stage == Stage::Written) || at.is_settled() {
            return;
        }
        let mut names: Vec<_> = names.iter().collect();
        names.sort();
        at.require_or(false, format_args!("is {name:?}, which is not an {what}"), suggest(name, names))
    };
    let one_source = |at: &At, sources: &[String]| {
        let at = at.field("source_input");
        at.require(sources.len() == 1, format_args!("must name 1 input, not {}", sources.len()));
        sources.iter().for_each(|source| declared(&at, source, &inputs, "input"));
    };

    let mut targets = HashSet::new();
    for (at, made) in top.field("batch_input").each(&config.batch_input) {
        one_source(&at, &made.source_input);
        let counts = matches!(made.data_type(), DataType::TypeInt32 | DataType::TypeFp32);
        at.field("data_type").require(counts, "must be TYPE_INT32 or TYPE_FP32");
        let at = at.field("target_name");
        at.require(!made.target_name.is_empty(), "must be set");
        made.target_name.iter().for_each(|name| at.require_new_name(name, &mut targets));
    }
    targets.clear();
    for (at, cut) in top.field("batch_output").each(&config.batch_output) {
        one_source(&at, &cut.source_input);
        let at = at.field("target_name");
        for name in &cut.target_name {
            at.require_new_name(name, &mut targets);
            declared(&at, name, &outputs, "output");
        }
    }
}
