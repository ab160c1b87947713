//! A model's configuration: reading it, checking it, and filling in its defaults.
//!
//! A configuration may be partial, since the model supplies what it leaves out. So the checks come
//! in three steps:
//!
//! - [`validate`] applies the rules that hold for any configuration, on any machine.
//! - [`ensure_supported`] refuses what this server cannot honour. Only a load asks.
//! - [`ensure_complete`] applies the rules that had to wait for the model to fill the gaps.
//!
//! Nothing here looks at a model's files, or at the members of an ensemble.

mod datatypes;
mod json;
mod normalise;
mod review;
mod rules;
mod support;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::{Component, Path};

use infermux_wire::inference::ModelConfig;

pub use self::datatypes::{config_datatype, datatype};
pub use self::json::{from_json, to_json};
pub use self::normalise::{group_size, instance_count, normalise};
pub use self::review::{Finding, Review};
pub(crate) use self::rules::Stage;
pub use self::support::ensure_supported;
use crate::Result;

/// Of one model. Each is a thread or a process.
pub const MAX_INSTANCES: usize = 1024;

/// Reads a `config.pbtxt`, and applies [`validate`]'s rules while lines are still known.
/// Errors begin `ORIGIN:LINE:COLUMN: `.
pub fn parse(bytes: &[u8], origin: impl Display) -> Result<ModelConfig> {
    let Review { config, findings, .. } = Review::of(bytes);
    match findings.into_iter().next() {
        None => Ok(config.unwrap_or_default()),
        Some(Finding { position: Some(position), error }) => {
            Err(error.prefixed(format_args!("{origin}:{position}: ")))
        }
        Some(Finding { error, .. }) => Err(error.prefixed(format_args!("{origin}: "))),
    }
}

/// Checks a configuration as its author wrote it, and returns a warning for each field that does
/// nothing here. One that [`ensure_supported`] would refuse passes, with a warning that says so.
pub fn validate(config: &ModelConfig) -> Result<Vec<String>> {
    ensure_rules(config, Stage::Written)?;
    Ok(support::warnings(config))
}

/// Checks a configuration that the model has completed, where nothing more can be filled in.
pub fn ensure_complete(config: &ModelConfig) -> Result<()> {
    ensure_rules(config, Stage::Completed)
}

fn ensure_rules(config: &ModelConfig, stage: Stage) -> Result<()> {
    rules::check(config, stage).into_iter().next().map_or(Ok(()), |broken| Err(broken.into()))
}

/// Whether a path, taken from a model's folder, stays in it. Clients can supply such paths.
pub(crate) fn stays_inside(path: impl AsRef<Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Some published descriptions of the format name fields that Triton never had.
fn hint_for_unknown_field(name: &str) -> Option<&'static str> {
    matches!(name, "rate_limit" | "rate_group").then_some(
        "an instance group takes `rate_limiter { resources [ { name: \"R\", count: 1 } ] priority: 1 }`",
    )
}
