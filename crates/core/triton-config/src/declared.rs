//! What a configuration says, as far as the engine needs to know before and during a load.

use infermux_model::scheduling::{BatchRules, SequenceRules};
use infermux_model::{Error, Format, Result, VersionPolicy};
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::inference::model_version_policy::PolicyChoice;
use infermux_wire::inference::{ModelConfig, ModelParameter};
use serde_json::Value;

use crate::scheduling::{batch_rules, sequence_config, sequence_rules};
use crate::signature::declares_shapes;
use crate::{check_inside, from_json, instance_count, to_json};

/// The configuration's fields that name a file to be read.
const FILE_FIELDS: [&str; 4] = ["default_model_filename", "label_filename", "input_data_file", "data_file"];

/// A read-only view of a configuration. Text that it leaves out is empty.
#[derive(Debug, Clone, Default)]
pub struct Declared(pub(crate) ModelConfig);

/// Which scheduler a configuration asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scheduler {
    Unset,
    Dynamic,
    Sequences,
    Ensemble,
}

impl From<ModelConfig> for Declared {
    fn from(config: ModelConfig) -> Self {
        Self(config)
    }
}

impl Declared {
    /// Reads the JSON that comes with a request to load.
    pub fn from_client(json: &str) -> Result<Self> {
        let config = from_json(json)?;
        check_file_fields(&to_json(&config)).map(|()| Self(config))
    }

    /// One that has only these `parameters`.
    pub fn of_parameters(parameters: &[(String, String)]) -> Self {
        let parameter =
            |(key, text): &(String, String)| (key.clone(), ModelParameter { string_value: text.clone() });
        Self(ModelConfig { parameters: parameters.iter().map(parameter).collect(), ..ModelConfig::default() })
    }

    /// What a runtime is given: this, with what was found in the model's folder and the operator's count.
    pub fn for_runtime(
        &self,
        name: &str,
        format: &Format,
        filename: &str,
        instances: Option<u16>,
    ) -> ModelConfig {
        let mut config = ModelConfig { name: name.into(), backend: format.backend.into(), ..self.0.clone() };
        if config.platform.is_empty() {
            config.platform = format.platform.into();
        }
        if config.default_model_filename.is_empty() {
            config.default_model_filename = filename.into();
        }
        if let Some(count) = instances {
            config.instance_group.resize_with(1, Default::default);
            config.instance_group[0].count = count.into();
        }
        config
    }

    /// Fails if it names another model than the one whose folder is `name`.
    pub fn ensure_named(&self, name: &str) -> Result<()> {
        if self.0.name.is_empty() || self.0.name == name {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "unexpected directory name '{name}' for model '{}', directory name must equal model name",
            self.0.name
        ))
        .with_hint("rename the folder, or remove `name` from the configuration"))
    }

    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self(ModelConfig { name: name.into(), ..self.0 })
    }

    /// Changes the names of the models that an ensemble calls.
    #[must_use]
    pub fn with_members(mut self, rename: impl Fn(&str) -> String) -> Self {
        if let Some(SchedulingChoice::EnsembleScheduling(ensemble)) = &mut self.0.scheduling_choice {
            ensemble.step.iter_mut().for_each(|step| step.model_name = rename(&step.model_name));
        }
        self
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn backend(&self) -> &str {
        &self.0.backend
    }

    pub fn platform(&self) -> &str {
        &self.0.platform
    }

    /// Of the model's file in each version's folder.
    pub fn filename(&self) -> &str {
        &self.0.default_model_filename
    }

    pub fn versions(&self) -> VersionPolicy {
        match self.0.version_policy.as_ref().and_then(|policy| policy.policy_choice.as_ref()) {
            None => VersionPolicy::default(),
            Some(PolicyChoice::Latest(latest)) => VersionPolicy::Latest(latest.num_versions as usize),
            Some(PolicyChoice::All(_)) => VersionPolicy::All,
            Some(PolicyChoice::Specific(specific)) => VersionPolicy::Specific(specific.versions.clone()),
        }
    }

    /// The models that it calls, if it is an ensemble.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        let steps = match &self.0.scheduling_choice {
            Some(SchedulingChoice::EnsembleScheduling(ensemble)) => ensemble.step.as_slice(),
            _ => &[],
        };
        steps.iter().map(|step| step.model_name.as_str())
    }

    /// `None` if it leaves the count to the runtime.
    pub fn instances(&self) -> Option<usize> {
        instance_count(&self.0)
    }

    pub fn max_batch_size(&self) -> usize {
        self.0.max_batch_size.try_into().unwrap_or(0)
    }

    pub fn scheduler(&self) -> Scheduler {
        match self.0.scheduling_choice {
            None => Scheduler::Unset,
            Some(SchedulingChoice::DynamicBatching(_)) => Scheduler::Dynamic,
            Some(SchedulingChoice::SequenceBatching(_)) => Scheduler::Sequences,
            Some(SchedulingChoice::EnsembleScheduling(_)) => Scheduler::Ensemble,
        }
    }

    /// `None` unless the scheduler is dynamic. With `high_first`, a higher priority is the more urgent.
    pub fn batch_rules(&self, max_rows: usize, high_first: bool) -> Option<BatchRules> {
        let Some(SchedulingChoice::DynamicBatching(batching)) = &self.0.scheduling_choice else {
            return None;
        };
        Some(batch_rules(batching, max_rows, high_first))
    }

    pub fn sequence_rules(&self, max_rows: usize) -> Option<SequenceRules> {
        sequence_config(&self.0).map(|sequences| sequence_rules(sequences, max_rows))
    }

    /// Whether it gives a batch size or any tensor's shape, and so decides if the first dimension counts rows.
    pub fn decides_rows(&self) -> bool {
        self.0.max_batch_size != 0 || declares_shapes(&self.0)
    }

    /// Whether the first dimension of some input, as the model sees it, is not rows.
    pub fn is_ragged(&self) -> bool {
        !self.0.batch_input.is_empty() || self.0.input.iter().any(|input| input.allow_ragged_batch)
    }

    pub fn reshapes_inputs(&self) -> bool {
        self.0.input.iter().any(|input| input.reshape.is_some() || input.allow_ragged_batch)
    }

    pub fn has_warmup(&self) -> bool {
        !self.0.model_warmup.is_empty()
    }
}

fn check_file_fields(value: &Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(check_file_fields),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| match value.as_str() {
            Some(path) if !path.is_empty() && FILE_FIELDS.contains(&key.as_str()) => check_inside(path),
            _ => check_file_fields(value),
        }),
        _ => Ok(()),
    }
}
