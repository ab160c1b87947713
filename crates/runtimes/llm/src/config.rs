//! What a language model makes of Triton's configuration.

use infermux_model::{ModelSource, Signature, TensorSpec};
use infermux_triton_config::{config_datatype, instance_count};
use infermux_wire::inference::{ModelConfig, ModelInput, ModelOutput};

/// The tensors are always those of `signature`, of which older configurations list only some.
pub fn complete(source: &ModelSource, signature: &Signature) -> ModelConfig {
    let mut config = source.config.clone();
    let warn = |message: &str| tracing::warn!(model = %source.name, "{message}");
    if instance_count(&config).is_some_and(|count| count > 1) {
        warn("`instances` and `instance_group.count` have no effect: each version has one engine");
    }
    if config.max_batch_size > 0 || config.scheduling_choice.is_some() {
        warn("`max_batch_size` and the choice of scheduler have no effect: the engine batches by itself");
    }
    if source.options.latency_target.is_some() {
        warn("a latency target has no effect on a language model; `engine.max_requests` bounds its queue");
    }
    (config.max_batch_size, config.scheduling_choice) = (0, None);
    config.model_transaction_policy.get_or_insert_default().decoupled = true;
    let dims = |spec: &TensorSpec| spec.dims.clone().unwrap_or_default();
    let input = |spec: &TensorSpec| ModelInput {
        name: spec.name.to_string(),
        data_type: config_datatype(spec.datatype),
        dims: dims(spec),
        optional: spec.optional,
        ..ModelInput::default()
    };
    let output = |spec: &TensorSpec| ModelOutput {
        name: spec.name.to_string(),
        data_type: config_datatype(spec.datatype),
        dims: dims(spec),
        ..ModelOutput::default()
    };
    config.input = signature.inputs.iter().map(input).collect();
    config.output = signature.outputs.iter().map(output).collect();
    config
}

/// The engine's `CUDA_VISIBLE_DEVICES`, if the configuration names GPUs. It numbers them among those that the
/// server's own variable lists.
pub fn visible_gpus(config: &ModelConfig, servers: Option<&str>) -> Option<String> {
    let device = |number: &i32| match servers {
        Some(list) => list.split(',').nth(*number as usize).unwrap_or("-1").trim().to_owned(),
        None => number.to_string(),
    };
    let devices: Vec<_> = config.instance_group.iter().flat_map(|group| &group.gpus).map(device).collect();
    (!devices.is_empty()).then(|| devices.join(","))
}
