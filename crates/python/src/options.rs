//! The flags for Python workers, and the model parameters that override them.

use std::path::PathBuf;
use std::time::Duration;

use infermux_core::{Error, Result};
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
    /// Replace a worker whose resident memory passes this size, such as 512M or 4G; 0 means never
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub worker_memory_limit: Option<u64>,
    /// Load a Python model again when a .py file in its folder is edited
    #[arg(long)]
    pub reload: bool,
}

impl PythonOptions {
    pub(crate) fn for_model(&self, config: &ModelConfig) -> Result<Self> {
        Ok(Self {
            worker_timeout: parsed(config, "WORKER_TIMEOUT", seconds)?.or(self.worker_timeout),
            worker_memory_limit: parsed(config, "WORKER_MEMORY_LIMIT", size)?.or(self.worker_memory_limit),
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

fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.trim_end_matches(['s', 'S']).trim().parse().ok();
    number
        .and_then(|number| Duration::try_from_secs_f64(number).ok())
        .ok_or_else(|| format!("'{text}' is not a number of seconds"))
}

/// Units are powers of 1024, with or without `i` and `B`.
fn size(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let bare = lower.trim_end_matches('b').trim_end_matches('i');
    let power = bare.chars().last().and_then(|unit| "kmgt".find(unit)).map_or(0, |index| index as i32 + 1);
    let digits = if power == 0 { bare } else { &bare[..bare.len() - 1] };
    match digits.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => Ok((number * 1024f64.powi(power)) as u64),
        _ => Err(format!("'{text}' is not a size such as 512M or 4G")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for text in ["512M", "512m", "512 MB", "512Mi", "512MiB", "0.5G", "536870912"] {
            assert_eq!(size(text), Ok(512 << 20), "{text}");
        }
        for text in ["", "M", "-1G", "nan", "12 parsecs", "1é"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timeout_is_a_finite_number_of_seconds() {
        assert_eq!(seconds("1.5s"), Ok(Duration::from_millis(1500)));
        assert!(seconds("-1").is_err() && seconds("inf").is_err() && seconds("soon").is_err());
    }
}
