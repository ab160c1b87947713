//! Completes a configuration with what its load found out, and derives the parts of the `ModelSpec`.

use std::collections::BTreeMap;

use infermux_model::scheduling::Resources;
use infermux_model::{Batching, Layout, ModelSource, Result, Role, SequenceControls, Signature};
use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice;

use crate::layout::{layout, sequence_controls};
use crate::scheduling::resources;
use crate::signature::{Completion, declares_shapes};
use crate::{Declared, ensure_complete, normalise};

/// What the runtime and the engine settled, where the configuration left it open.
#[derive(Debug, Clone, Copy)]
pub struct Decisions {
    pub max_batch_size: usize,
    /// Batching was turned on, although the configuration names no scheduler.
    pub adds_batching: bool,
    pub instances: usize,
    /// Whether the runtime's signature was read from the model, so that the configuration must match it.
    pub is_inspected: bool,
}

pub struct Completed {
    /// As `/config` reports it.
    pub config: ModelConfig,
    /// The default signature, as clients see it.
    pub signature: Signature,
    pub platform: String,
    pub layout: Layout,
    pub controls: Option<SequenceControls>,
    pub resources: Vec<Option<Resources>>,
    pub wants_cache: bool,
    pub metric_tags: BTreeMap<String, String>,
}

impl Declared {
    /// The configuration after a runtime's load, which may have `changed` the source's.
    pub fn after_load(source: &ModelSource, changed: Option<ModelConfig>) -> Result<Self> {
        let config = changed.unwrap_or_else(|| source.config.clone());
        if declares_shapes(&config) {
            ensure_complete(&config)?;
        }
        Ok(Self(config))
    }

    /// `real` is the default signature as the runtime reported it.
    pub fn complete(&self, source: &ModelSource, real: &Signature, decided: Decisions) -> Result<Completed> {
        let max_batch_size = decided.max_batch_size.try_into().unwrap_or(i32::MAX);
        let mut config = ModelConfig { max_batch_size, ..self.0.clone() };
        if decided.adds_batching {
            config.scheduling_choice = Some(SchedulingChoice::DynamicBatching(Default::default()));
        }
        let is_inspected = decided.is_inspected || (config.input.is_empty() && config.output.is_empty());
        let signature = client_signature(source, real, is_inspected, &mut config)?;
        normalise(&mut config, decided.instances);
        // A service's parameters come from the command line and may hold paths or secrets. Clients can read
        // this copy.
        if source.format.role == Role::Target {
            config.parameters.clear();
        }
        Ok(Completed {
            signature,
            platform: if config.platform.is_empty() { &config.backend } else { &config.platform }.clone(),
            layout: layout(&config),
            controls: sequence_controls(&config, &source.model_dir)?,
            resources: resources(&config),
            wants_cache: config.response_cache.is_some_and(|cache| cache.enable),
            metric_tags: config.metric_tags.clone(),
            config,
        })
    }
}

/// The default signature as clients see it, with the configuration completed to match.
fn client_signature(
    source: &ModelSource,
    real: &Signature,
    is_inspected: bool,
    config: &mut ModelConfig,
) -> Result<Signature> {
    let completion = Completion {
        real: is_inspected.then_some(real),
        like_triton: matches!(source.options.batching, Batching::Triton { .. }),
        model_dir: &source.model_dir,
    };
    if !source.options.no_auto_complete {
        completion.add_missing_tensors(config);
    }
    let (inputs, mut outputs) = completion.complete(config)?;
    for output in outputs.iter_mut().filter(|output| output.labels.is_empty()) {
        output.labels = real.output(&output.name).map(|spec| spec.labels.clone()).unwrap_or_default();
    }
    let streams = real.streams || config.model_transaction_policy.as_ref().is_some_and(|it| it.decoupled);
    Ok(Signature { inputs, outputs, streams, ..real.clone() })
}
