//! The fields that this server does not act on. Those that could change an answer if ignored fail
//! the load; the rest draw a warning. `docs/reference/compatibility.md` lists both.

use infermux_model::{ConfigField, Error, Format, Result};
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::{ModelConfig, ModelInstanceGroup};

/// Fails if loading the model would mean ignoring a field that matters to its answers.
/// That is a fact about this server and not a fault in the file, so [`super::validate`] only warns.
pub fn ensure_supported(config: &ModelConfig) -> Result<()> {
    refusals(config).next().map_or(Ok(()), Err)
}

pub(super) fn warnings(config: &ModelConfig, formats: &[Format]) -> Vec<String> {
    let refused = refusals(config).map(|error| format!("this model will not load: {error}"));
    let ignored =
        ignored(config, formats).into_iter().map(|(field, why)| format!("`{field}` is ignored: {why}"));
    refused.chain(ignored).collect()
}

pub(super) fn refusals(config: &ModelConfig) -> impl Iterator<Item = Error> {
    let agents = config.model_repository_agents.as_ref();
    [
        (
            config.input.iter().any(|input| input.is_non_linear_format_io),
            "`input.is_non_linear_format_io` is not supported",
            "export the model with row-major inputs",
        ),
        (
            config.output.iter().any(|output| output.is_non_linear_format_io),
            "`output.is_non_linear_format_io` is not supported",
            "export the model with row-major outputs",
        ),
        (
            agents.is_some_and(|agents| !agents.agents.is_empty()),
            "`model_repository_agents` is not supported, and the model's files may depend on it",
            "check, decrypt or convert the files before they reach the repository, and remove the field",
        ),
    ]
    .into_iter()
    .filter(|refusal| refusal.0)
    .map(|(_, message, hint)| Error::invalid(message).with_hint(hint))
}

/// Each field that is set and does nothing, with the reason.
fn ignored(config: &ModelConfig, formats: &[Format]) -> Vec<(&'static str, &'static str)> {
    let acts_on = |field| formats.iter().any(|it| may_mean(config, it) && it.config_fields.contains(&field));
    let mut found = Vec::new();
    let mut note = |set: bool, field, why| found.extend(set.then_some((field, why)));

    note(!config.runtime.is_empty(), "runtime", "each backend has one runtime here");
    note(!config.cc_model_filenames.is_empty(), "cc_model_filenames", "every GPU loads the same file");
    let metrics = config.model_metrics.as_ref();
    let controls = metrics.is_some_and(|metrics| !metrics.metric_control.is_empty());
    note(controls, "model_metrics", "histograms have the same buckets for every model");
    let operations = config.model_operations.as_ref();
    let libraries = operations.is_some_and(|operations| !operations.op_library_filename.is_empty());
    note(
        libraries && !acts_on(ConfigField::OpLibraries),
        "model_operations",
        "it applies to ONNX and TensorFlow models only",
    );

    let any_group = |test: fn(&ModelInstanceGroup) -> bool| config.instance_group.iter().any(test);
    note(
        any_group(|group| !group.secondary_devices.is_empty()),
        "instance_group.secondary_devices",
        "no NVDLA is used",
    );
    let profiles = any_group(|group| !group.profile.is_empty()) && !acts_on(ConfigField::Profiles);
    note(profiles, "instance_group.profile", "it is TensorRT's");
    note(
        any_group(|group| !group.host_policy.is_empty()),
        "instance_group.host_policy",
        "no thread is pinned",
    );
    note(
        any_group(|group| group.passive),
        "instance_group.passive",
        "instances that get no work are not loaded",
    );

    if let Some(policy) = &config.optimization {
        note(policy.priority != 0, "optimization.priority", "all CUDA streams have one priority");
        note(policy.cuda.is_some(), "optimization.cuda", "no CUDA graphs are captured");
        note(
            policy.gather_kernel_buffer_threshold != 0,
            "optimization.gather_kernel_buffer_threshold",
            "batches are gathered by copies",
        );
        note(
            policy.eager_batching,
            "optimization.eager_batching",
            "a GPU's next batch is always formed early",
        );
        let accelerators = policy.execution_accelerators.as_ref();
        note(
            accelerators.is_some_and(|it| !it.cpu_execution_accelerator.is_empty()),
            "optimization.execution_accelerators.cpu_execution_accelerator",
            "each runtime uses its own CPU kernels",
        );
        note(
            (accelerators.iter().flat_map(|it| &it.gpu_execution_accelerator))
                .any(|it| !(it.name == "gpu_io" && acts_on(ConfigField::GpuIo)))
                && !acts_on(ConfigField::GpuAccelerators),
            "optimization.execution_accelerators.gpu_execution_accelerator",
            "it applies to ONNX models only, apart from TensorFlow's gpu_io",
        );
        let graph = policy.graph.is_some() && !acts_on(ConfigField::GraphOptimization);
        note(graph, "optimization.graph", "it applies to ONNX models only");
    }

    match &config.scheduling_choice {
        Some(SchedulingChoice::SequenceBatching(batching)) => {
            let why = "state passes from step to step without a copy";
            let same = batching.state.iter().any(|state| state.use_same_buffer_for_input_output);
            note(same, "sequence_batching.state.use_same_buffer_for_input_output", why);
            let growable = batching.state.iter().any(|state| state.use_growable_memory);
            note(growable, "sequence_batching.state.use_growable_memory", why);
        }
        Some(SchedulingChoice::EnsembleScheduling(ensemble)) => {
            let named = ensemble.step.iter().any(|step| !step.model_namespace.is_empty());
            note(named, "ensemble_scheduling.step.model_namespace", "all repositories share one namespace");
            let limited = ensemble.max_inflight_requests != 0;
            note(
                limited,
                "ensemble_scheduling.max_inflight_requests",
                "each member's own queue sets the limit",
            );
        }
        _ => {}
    }
    found
}

/// Whether the configuration names the format's backend or platform, or leaves the choice open.
fn may_mean(config: &ModelConfig, format: &Format) -> bool {
    match (&*config.backend, &*config.platform) {
        ("", platform) => platform.is_empty() || platform == format.platform,
        (backend, _) => backend == format.backend,
    }
}
