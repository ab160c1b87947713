//! Triton's model configuration: reading it, checking it, and turning it into the server's own types.
//!
//! The engine sees a configuration only as a [`Declared`], before a load, and as the [`Completed`] parts of
//! a `ModelSpec` after it.
//!
//! A configuration may be partial, since the model supplies what it leaves out. So the checks come
//! in three steps:
//!
//! - [`validate`] applies the rules that hold for any configuration, on any machine.
//! - [`ensure_supported`] refuses what this server cannot honour. Only a load asks.
//! - [`ensure_complete`] applies the rules that had to wait for the model to fill the gaps.
//!
//! Nothing here looks into a model's own file, or at the members of an ensemble.

mod complete;
mod datatypes;
mod declared;
mod json;
mod labels;
mod layout;
mod normalise;
mod review;
mod rules;
mod scheduling;
mod signature;
mod support;
#[cfg(test)]
mod tests;
mod warmup;

use std::fmt::Display;
use std::path::{Component, Path};

use infermux_model::{Error, Format, Result};
pub use infermux_wire::inference::ModelConfig;

pub use self::complete::{Completed, Decisions};
pub use self::datatypes::{config_datatype, datatype};
pub use self::declared::{Declared, Scheduler};
pub use self::json::{from_json, to_json};
pub use self::normalise::{group_size, instance_count, normalise};
pub use self::review::{Finding, Review};
use self::rules::Stage;
pub use self::scheduling::batch_rules;
pub use self::support::ensure_supported;
pub use self::warmup::{WarmupSample, warmup_samples};

/// Of one model. Each is a thread or a process.
pub const MAX_INSTANCES: usize = 1024;

/// The remedy for a model of one of Triton's backends that no runtime here stands in for.
pub const OTHER_BACKEND_HINT: &str =
    "export the model to ONNX, or call its library from a Python model (model.py)";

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

/// Checks a configuration as its author wrote it, and returns a warning for each field that does nothing
/// for whichever of `formats` it may mean. One that [`ensure_supported`] would refuse passes, with a warning.
pub fn validate(config: &ModelConfig, formats: &[Format]) -> Result<Vec<String>> {
    ensure_rules(config, Stage::Written)?;
    Ok(support::warnings(config, formats))
}

/// Checks a configuration that the model has completed, where nothing more can be filled in.
pub fn ensure_complete(config: &ModelConfig) -> Result<()> {
    ensure_rules(config, Stage::Completed)
}

fn ensure_rules(config: &ModelConfig, stage: Stage) -> Result<()> {
    rules::check(config, stage).into_iter().next().map_or(Ok(()), |broken| Err(broken.into()))
}

/// Whether a path, taken from a model's folder, stays in it. Clients can supply such paths.
pub fn stays_inside(path: impl AsRef<Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Reads a file that a configuration names. A client can supply the configuration, so the name may
/// not lead out of the model's folder.
fn read_model_file(model_dir: &Path, folder: &str, name: &str) -> Result<Vec<u8>> {
    let relative = Path::new(folder).join(name);
    let shown = relative.display();
    if !stays_inside(&relative) {
        return Err(
            Error::invalid(format!("'{shown}' is outside the model's folder")).with_hint("move it inside")
        );
    }
    std::fs::read(model_dir.join(&relative))
        .map_err(|error| Error::invalid(format!("cannot read '{shown}' in the model's folder: {error}")))
        .map_err(|error| error.with_hint("put the file there, or correct its name"))
}

/// Refuses a path from a client that is empty or leaves the model's folder.
pub fn check_inside(path: &str) -> Result<()> {
    if !path.is_empty() && stays_inside(path) {
        return Ok(());
    }
    Err(Error::invalid(format!("the path '{path:.256}' leaves the model's folder"))
        .with_hint("give a relative path with no `..`, such as 1/model.onnx"))
}

/// Some published descriptions of the format name fields that Triton never had.
fn hint_for_unknown_field(name: &str) -> Option<&'static str> {
    matches!(name, "rate_limit" | "rate_group").then_some(
        "an instance group takes `rate_limiter { resources [ { name: \"R\", count: 1 } ] priority: 1 }`",
    )
}
