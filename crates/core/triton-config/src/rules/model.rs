//! Rules for the model as a whole: its kind, versions, instances and cache.

use std::collections::HashSet;

use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_instance_group::Kind;
use infermux_wire::inference::model_metrics::metric_control::MetricOptions;
use infermux_wire::inference::model_version_policy::PolicyChoice;

use super::At;
use crate::MAX_INSTANCES;

pub(super) fn check(top: &At, config: &ModelConfig) {
    let size = config.max_batch_size;
    top.field("max_batch_size").require(size >= 0, format_args!("must be 0 or more, not {size}"));
    top.field("default_model_filename").require_inside_model(&config.default_model_filename);
    versions(top, config);
    ensemble(top, config);
    instances(top, config);
    cache(top, config);
    metrics(top, config);
}

fn versions(top: &At, config: &ModelConfig) {
    match config.version_policy.as_ref().and_then(|policy| policy.policy_choice.as_ref()) {
        Some(PolicyChoice::Latest(latest)) => top
            .field("version_policy.latest.num_versions")
            .require(latest.num_versions > 0, "must be 1 or more"),
        Some(PolicyChoice::Specific(specific)) => {
            let at = top.field("version_policy.specific.versions");
            at.require(!specific.versions.is_empty(), "must list at least one version");
            at.require(
                specific.versions.iter().all(|&version| version >= 0),
                "cannot hold a negative version",
            )
        }
        Some(PolicyChoice::All(_)) | None => {}
    }
}

fn ensemble(top: &At, config: &ModelConfig) {
    let Some(SchedulingChoice::EnsembleScheduling(ensemble)) = &config.scheduling_choice else {
        let message = "is \"ensemble\", but there is no `ensemble_scheduling`";
        return top.field("platform").require(config.platform != "ensemble", message);
    };
    let at = top.field("ensemble_scheduling");
    let other_kind =
        !matches!(&*config.platform, "" | "ensemble") || !matches!(&*config.backend, "" | "ensemble");
    at.require_or(!other_kind, "belongs to ensembles only", "set `platform: \"ensemble\"` and no `backend`");
    for (field, set) in [
        ("instance_group", !config.instance_group.is_empty()),
        ("optimization", config.optimization.is_some()),
        ("model_warmup", !config.model_warmup.is_empty()),
    ] {
        top.field(field).require_or(!set, "cannot be set for an ensemble", "set it in the members");
    }
    at.require(!ensemble.step.is_empty(), "must have at least one `step`");
    for (at, step) in at.field("step").each(&ensemble.step) {
        at.field("model_name").require(!step.model_name.is_empty(), "must be set");
        at.field("model_version")
            .require(step.model_version >= -1, "must be a version, or -1 for the latest");
    }
}

fn instances(top: &At, config: &ModelConfig) {
    let mut total = 0;
    for (at, group) in top.field("instance_group").each(&config.instance_group) {
        total += group.count.max(1) as usize;
        let message = format_args!("brings the model to {total} instances, and the limit is {MAX_INSTANCES}");
        at.field("count").require(total <= MAX_INSTANCES, message);
        let kind = group.kind();
        let placed = group.gpus.is_empty() || matches!(kind, Kind::Gpu | Kind::Auto);
        at.field("gpus").require(placed, format_args!("cannot be set with {}", kind.as_str_name()));
        let mut names = HashSet::new();
        let resources = group.rate_limiter.as_ref().map_or(&[][..], |limiter| &limiter.resources);
        for (at, resource) in at.field("rate_limiter.resources").each(resources) {
            at.field("name").require_new_name(&resource.name, &mut names);
        }
    }
}

fn cache(top: &At, config: &ModelConfig) {
    if !config.response_cache.is_some_and(|cache| cache.enable) {
        return;
    }
    let at = top.field("response_cache");
    let stateful = matches!(config.scheduling_choice, Some(SchedulingChoice::SequenceBatching(_)));
    at.require(
        !stateful,
        "cannot be enabled with `sequence_batching`, where answers depend on earlier requests",
    );
    let decoupled = config.model_transaction_policy.is_some_and(|policy| policy.decoupled);
    at.require(!decoupled, "cannot be enabled for a decoupled model");
}

fn metrics(top: &At, config: &ModelConfig) {
    let controls = config.model_metrics.as_ref().map_or(&[][..], |metrics| &metrics.metric_control);
    for (at, control) in top.field("model_metrics.metric_control").each(controls) {
        let named = control.metric_identifier.as_ref().is_some_and(|metric| !metric.family.is_empty());
        at.field("metric_identifier.family").require(named, "must be set");
        let buckets = matches!(&control.metric_options, Some(MetricOptions::HistogramOptions(o)) if !o.buckets.is_empty());
        at.field("histogram_options.buckets").require(buckets, "must list at least one bound");
    }
}
