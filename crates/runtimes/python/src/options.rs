//! The flags for Python workers, and the model parameters that override them.

use std::path::PathBuf;
use std::time::Duration;

use infermux_model::{Error, Result};
use infermux_system::units::{bytes, seconds};
use infermux_wire::inference::ModelConfig;

pub(crate) const MAX_WORKERS: usize = 1024;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Python workers", about = None, long_about = None)]
pub struct PythonOptions {
    /// The interpreter for Python models, as a path or a name on PATH
    #[arg(long = "python", value_name = "PROGRAM")]
    pub interpreter: Option<PathBuf>,
    /// Workers for each Python model whose configuration has no instance group
    #[arg(long, value_name = "COUNT")]
    pub workers: Option<usize>,
    /// Replace a worker that owes answers and gives none for this long; 0 means never
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub worker_timeout: Option<Duration>,
    /// Replace a worker whose resident memory passes this size, such as 512MiB or 4GB; 0 means never
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub worker_memory_limit: Option<u64>,
    /// Load a Python model again when a .py file in its folder is edited
    #[arg(long)]
    pub reload: bool,
}

impl PythonOptions {
    pub(crate) fn for_model(&self, config: &ModelConfig) -> Result<Self> {
        Ok(Self {
            worker_timeout: parsed(config, "WORKER_TIMEOUT", seconds)?.or(self.worker_timeout),
            worker_memory_limit: parsed(config, "WORKER_MEMORY_LIMIT", bytes)?.or(self.worker_memory_limit),
            ..self.clone()
        })
    }
}

pub(crate) fn parameter<'a>(config: &'a ModelConfig, key: &str) -> Option<&'a str> {
    config.parameters.get(key).map(|value| value.string_value.trim()).filter(|text| !text.is_empty())
}

fn parsed<T>(config: &ModelConfig, key: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let value = parameter(config, key).map(parse).transpose();
    value.map_err(|cause| Error::invalid(format!("the parameter {key} is wrong: {cause}")))
}
