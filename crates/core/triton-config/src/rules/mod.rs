//! The rules that a configuration must keep, whatever the machine and the model's files.

mod batching;
mod model;
mod sequences;
mod tensors;
mod warmup;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::rc::Rc;

use infermux_model::Error;
use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice;
use infermux_wire::text::MAX_FAULTS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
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
        Self::invalid(format!("`{}` {}", broken.path, broken.message)).with_any_hint(broken.hint)
    }
}

pub(super) fn check(config: &ModelConfig, stage: Stage) -> Vec<Broken> {
    let top = &At { path: String::new(), broken: Rc::default() };
    model::check(top, config);
    tensors::check(top, config, stage);
    batching::check_ragged(top, config, stage);
    match &config.scheduling_choice {
        Some(SchedulingChoice::DynamicBatching(dynamic)) => {
            batching::check_dynamic(top, config, dynamic, stage)
        }
        Some(SchedulingChoice::SequenceBatching(sequences)) => {
            sequences::check(top, config, sequences, stage)
        }
        Some(SchedulingChoice::EnsembleScheduling(_)) | None => {}
    }
    warmup::check(top, config);
    top.broken.take()
}

/// `max_batch_size`, unless the model may still change it.
fn settled_batch_size(config: &ModelConfig, stage: Stage) -> Option<i32> {
    (config.max_batch_size > 0 || stage == Stage::Completed).then_some(config.max_batch_size)
}

/// A field under test. Messages continue a sentence that begins with its path.
struct At {
    path: String,
    /// Shared by all fields. Each has only its first broken rule here, since the later ones assume it.
    broken: Rc<RefCell<Vec<Broken>>>,
}

impl At {
    fn field(&self, name: &str) -> Self {
        self.inside(format_args!("{}{name}", if self.path.is_empty() { "" } else { "." }))
    }

    fn each<T>(self, items: &[T]) -> impl Iterator<Item = (Self, &T)> {
        items.iter().enumerate().map(move |(index, item)| (self.inside(format_args!("[{index}]")), item))
    }

    fn inside(&self, step: impl Display) -> Self {
        Self { path: format!("{}{step}", self.path), broken: self.broken.clone() }
    }

    fn require(&self, holds: bool, message: impl Display) {
        self.require_or(holds, message, "");
    }

    fn require_or(&self, holds: bool, message: impl Display, hint: impl Display) {
        if !holds && !self.is_settled() {
            let hint = Some(hint.to_string()).filter(|hint| !hint.is_empty());
            self.broken.borrow_mut().push(Broken {
                path: self.path.clone(),
                message: message.to_string(),
                hint,
            });
        }
    }

    /// Whether a further broken rule would go unreported.
    fn is_settled(&self) -> bool {
        let broken = self.broken.borrow();
        broken.len() == MAX_FAULTS || broken.iter().any(|earlier| earlier.path == self.path)
    }

    fn require_new_name<'a>(&self, name: &'a str, taken: &mut HashSet<&'a str>) {
        self.require(!name.is_empty(), "must be set");
        self.require_or(
            taken.insert(name),
            format_args!("repeats the name {name:?}"),
            "rename or remove one",
        );
    }

    /// A configuration can come from a client, so the files that it names stay inside the model.
    fn require_inside_model(&self, file: &str) {
        let message = format_args!("is {file:?}, which leaves the model's folder");
        let hint = "use a relative path without `..`, or a symbolic link";
        self.require_or(super::stays_inside(file), message, hint);
    }
}
