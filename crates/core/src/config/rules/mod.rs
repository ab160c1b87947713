//! The rules that a configuration must keep, whatever the machine and the model's files.

mod batching;
mod model;
mod sequences;
mod tensors;
mod warmup;

use std::collections::HashSet;
use std::fmt::Display;

use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice;

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The model may yet supply tensors, their types and dimensions, and `max_batch_size`.
    Written,
    Completed,
}

/// A rule that the field at `path` breaks.
#[derive(Debug)]
pub(super) struct Broken {
    /// Spelled as [`infermux_wire::text::Positions`] expects: `input[1].dims`.
    pub path: String,
    message: String,
    hint: Option<String>,
}

impl From<Broken> for Error {
    fn from(broken: Broken) -> Self {
        super::invalid(format!("`{}` {}", broken.path, broken.message), broken.hint)
    }
}

type Verdict = Result<(), Broken>;

pub(super) fn check(config: &ModelConfig, stage: Stage) -> Verdict {
    model::check(config)?;
    tensors::check(config, stage)?;
    batching::check_ragged(config, stage)?;
    match &config.scheduling_choice {
        Some(SchedulingChoice::DynamicBatching(dynamic)) => batching::check_dynamic(config, dynamic, stage)?,
        Some(SchedulingChoice::SequenceBatching(sequences)) => sequences::check(config, sequences, stage)?,
        Some(SchedulingChoice::EnsembleScheduling(_)) | None => {}
    }
    warmup::check(config)
}

/// `max_batch_size`, unless the model may still change it.
fn settled_batch_size(config: &ModelConfig, stage: Stage) -> Option<i32> {
    (config.max_batch_size > 0 || stage == Stage::Completed).then_some(config.max_batch_size)
}

/// A field under test. Messages continue a sentence that begins with its path.
struct At(String);

impl At {
    fn top(field: &str) -> Self {
        Self(field.to_owned())
    }

    fn field(&self, name: &str) -> Self {
        Self(format!("{}.{name}", self.0))
    }

    fn each<T>(self, items: &[T]) -> impl Iterator<Item = (Self, &T)> {
        items.iter().enumerate().map(move |(index, item)| (Self(format!("{}[{index}]", self.0)), item))
    }

    fn require(&self, holds: bool, message: impl Display) -> Verdict {
        if holds {
            Ok(())
        } else {
            Err(Broken { path: self.0.clone(), message: message.to_string(), hint: None })
        }
    }

    fn require_or(&self, holds: bool, message: impl Display, hint: impl Display) -> Verdict {
        self.require(holds, message).map_err(|broken| Broken { hint: Some(hint.to_string()), ..broken })
    }

    fn require_new_name<'a>(&self, name: &'a str, taken: &mut HashSet<&'a str>) -> Verdict {
        self.require(!name.is_empty(), "must be set")?;
        self.require(taken.insert(name), format_args!("repeats the name {name:?}"))
    }

    /// A configuration can come from a client, so the files that it names stay inside the model.
    fn require_inside_model(&self, file: &str) -> Verdict {
        let message = format_args!("is {file:?}, which leaves the model's folder");
        self.require_or(
            super::stays_inside(file),
            message,
            "use a relative path without `..`, or a symbolic link",
        )
    }
}
