//! TensorFlow Serving's model list and batching parameters, in the core's terms.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use infermux_engine::storage::{self, Asker};
use infermux_engine::{Error, FixedBatching, ModelListEntry, ModelOptions, Result, Server, VersionPolicy};
use infermux_wire::tensorflow::serving::file_system_storage_path_source_config::servable_version_policy::PolicyChoice;
use infermux_wire::tensorflow::serving::model_server_config::Config;
use infermux_wire::tensorflow::serving::{BatchingParameters, ModelConfig, ModelServerConfig, ModelType};
use parking_lot::Mutex;

use crate::excerpt;

/// Turns each new model list, from a file or from a client, into the models to serve.
///
/// Entries are independent. A faulty one is reported, and leaves its model as it was.
#[derive(Clone)]
pub struct Reloader {
    options: ModelOptions,
    current: Arc<Mutex<Vec<ModelListEntry>>>,
}

impl Reloader {
    /// Every model gets `options`.
    pub fn new(options: ModelOptions) -> Self {
        Self { options, current: Arc::default() }
    }

    /// The models that the operator's `config` leaves in service, and the faults in its entries.
    pub fn read(&self, config: &ModelServerConfig) -> (Vec<ModelListEntry>, Vec<Error>) {
        self.read_for(Asker::Operator, config)
    }

    fn read_for(&self, asker: Asker, config: &ModelServerConfig) -> (Vec<ModelListEntry>, Vec<Error>) {
        let mut current = self.current.lock();
        let Some(Config::ModelConfigList(list)) = &config.config else {
            return (current.clone(), Vec::new());
        };
        let (mut specs, mut faults) = (Vec::<ModelListEntry>::new(), Vec::new());
        for entry in &list.config {
            let name = excerpt(&entry.name);
            if specs.iter().any(|spec| spec.name == entry.name) {
                faults.push(Error::invalid(format!(
                    "Illegal to list model {name} multiple times in config list"
                )));
                continue;
            }
            match self.spec(entry, asker) {
                Ok(spec) => specs.push(spec),
                Err(fault) => {
                    faults.push(fault.prefixed(format_args!("model '{name}': ")));
                    specs.extend(current.iter().find(|spec| spec.name == entry.name).cloned());
                }
            }
        }
        current.clone_from(&specs);
        (specs, faults)
    }

    /// Takes a client's list, and returns when each model serves or has failed.
    pub async fn apply(&self, server: &Server, config: &ModelServerConfig) -> Result<()> {
        let (specs, mut faults) = self.read_for(Asker::Client, config);
        faults.extend(server.set_models(specs).await.err());
        let all: Vec<String> = faults.iter().map(Error::to_string).collect();
        faults.first().map_or(Ok(()), |first| Err(Error::new(first.code(), all.join("; "))))
    }

    fn spec(&self, entry: &ModelConfig, asker: Asker) -> Result<ModelListEntry> {
        let base_path = Path::new(entry.base_path.trim_start_matches("file://"));
        storage::admit(base_path, asker)?;
        check(entry, base_path)?;
        let versions =
            match entry.model_version_policy.as_ref().and_then(|policy| policy.policy_choice.as_ref()) {
                None => VersionPolicy::default(),
                Some(PolicyChoice::Latest(latest)) => {
                    VersionPolicy::Latest(latest.num_versions.max(1) as usize)
                }
                Some(PolicyChoice::All(_)) => VersionPolicy::All,
                Some(PolicyChoice::Specific(specific)) => VersionPolicy::Specific(specific.versions.clone()),
            };
        Ok(ModelListEntry {
            name: entry.name.as_str().into(),
            base_path: base_path.into(),
            versions,
            labels: entry.version_labels.iter().map(|(label, &version)| (label.into(), version)).collect(),
            options: self.options.clone(),
        })
    }
}

fn check(entry: &ModelConfig, path: &Path) -> Result<()> {
    const PLATFORM: &str = "write model_platform: \"tensorflow\", whatever kind of model it is";
    let (message, hint) = match (&entry.model_platform[..], entry.model_type()) {
        _ if entry.name.is_empty() => ("the entry has no name".into(), "set `name`"),
        _ if !path.is_absolute() && !storage::is_url(path) => (
            format!(
                "Expected model to have an absolute path or URI; got base_path()={}",
                excerpt(&entry.base_path)
            ),
            "start the path with /",
        ),
        _ if entry.logging_config.is_some() => ("logging_config is not supported".into(), "remove it"),
        ("tensorflow", ModelType::Unspecified) | ("", ModelType::Tensorflow) => return Ok(()),
        ("", _) => {
            ("Illegal setting neither ModelServerConfig::model_type nor model_platform".into(), PLATFORM)
        }
        (platform, ModelType::Unspecified) => {
            (format!("PlatformConfig not found for {}", excerpt(platform)), PLATFORM)
        }
        _ => (
            "Illegal setting both ModelServerConfig::model_type and model_platform".into(),
            "remove model_type",
        ),
    };
    Err(Error::invalid(message).with_hint(hint))
}

/// Fills in TensorFlow Serving's defaults. The fields about threads are not read.
pub fn batching(parameters: &BatchingParameters) -> Result<FixedBatching> {
    let size = |field: &str, value: i64| {
        let size = usize::try_from(value).ok().filter(|size| (1..=1 << 24).contains(size));
        size.ok_or_else(|| Error::invalid(format!("{field} must be from 1 to {}, not {value}", 1 << 24)))
    };
    let max_request_rows = size("max_batch_size", parameters.max_batch_size.unwrap_or(1000))?;
    let max_batch_rows = match (parameters.enable_large_batch_splitting, parameters.max_execution_batch_size)
    {
        (Some(true), Some(rows)) => size("max_execution_batch_size", rows)?,
        _ => max_request_rows,
    };
    let allowed = parameters.allowed_batch_sizes.iter().map(|&rows| size("allowed_batch_sizes", rows));
    let allowed_sizes: Vec<usize> = allowed.collect::<Result<_>>()?;
    if !allowed_sizes.is_sorted_by(|a, b| a < b) {
        return Err(Error::invalid("allowed_batch_sizes entries must be monotonically increasing"));
    }
    if let Some(last) = allowed_sizes.last().filter(|&&last| last != max_batch_rows) {
        return Err(Error::invalid(format!(
            "Last entry in allowed_batch_sizes must match max_batch_size; last entry was {last}; expected {max_batch_rows}"
        ))
        .with_hint("with enable_large_batch_splitting, it must match max_execution_batch_size"));
    }
    let micros = u64::try_from(parameters.batch_timeout_micros.unwrap_or(0));
    let micros = micros.map_err(|_| Error::invalid("batch_timeout_micros must be non-negative"))?;
    Ok(FixedBatching {
        max_request_rows,
        max_batch_rows,
        delay: Duration::from_micros(micros),
        max_queued_batches: size(
            "max_enqueued_batches",
            parameters.max_enqueued_batches.unwrap_or(10).min(1 << 24),
        )?,
        allowed_sizes,
        pad: parameters.pad_variable_length_inputs,
    })
}

#[cfg(test)]
mod tests {
    use infermux_wire::text::parse;

    use super::*;

    fn read(reloader: &Reloader, entries: &str) -> (Vec<String>, usize) {
        let entries = entries.replace('}', "model_platform: 'tensorflow' }");
        let (specs, faults) =
            reloader.read(&parse(format!("model_config_list {{ {entries} }}").as_bytes()).unwrap());
        (
            specs.iter().map(|spec| format!("{}={}", spec.name, spec.base_path.display())).collect(),
            faults.len(),
        )
    }

    #[test]
    fn a_faulty_entry_leaves_its_model_as_it_was() {
        let reloader = Reloader::new(ModelOptions::default());
        let first = "config { name: 'a' base_path: '/a' } config { name: 'b' base_path: 'b' }";
        assert_eq!(read(&reloader, first), (vec!["a=/a".into()], 1));
        let second = "config { name: 'a' base_path: 'typo' } config { name: 'b' base_path: '/b' }";
        assert_eq!(read(&reloader, second), (vec!["a=/a".into(), "b=/b".into()], 1));
        assert_eq!(reloader.read(&ModelServerConfig::default()).0.len(), 2);
    }

    #[test]
    fn the_last_allowed_size_is_the_largest_batch_that_runs() {
        let read = |text: &str| batching(&parse(text.as_bytes()).unwrap());
        assert!(read("max_batch_size { value: 8 } allowed_batch_sizes: [2, 4]").is_err());
        let split = read(
            "max_batch_size { value: 8 } allowed_batch_sizes: [2, 4]
             enable_large_batch_splitting { value: true } max_execution_batch_size { value: 4 }",
        );
        assert_eq!(split.map(|fixed| (fixed.max_request_rows, fixed.max_batch_rows)), Ok((8, 4)));
    }
}
