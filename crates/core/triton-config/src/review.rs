//! Every fault in a `config.pbtxt`, each with its place. A load stops at the first.

use std::collections::HashSet;
use std::path::Path;

use infermux_model::{Error, Format, Signature};
use infermux_wire::inference::ModelConfig;
use infermux_wire::text::{self, Position, Positions, Reading};

use super::rules::{self, Stage};
use super::signature::{declares_shapes, mismatches};
use super::{hint_for_unknown_field, support};

#[derive(Debug, Clone)]
pub struct Finding {
    pub position: Option<Position>,
    pub error: Error,
}

#[derive(Debug, Default)]
pub struct Review {
    /// As written, less its faulty fields. `None` if it could not be read to its end.
    pub config: Option<ModelConfig>,
    pub findings: Vec<Finding>,
    positions: Positions,
    /// The paths that have a finding. One for each is enough.
    faulty: HashSet<String>,
}

impl Review {
    pub fn of(bytes: &[u8]) -> Self {
        let Reading { message, positions, faults } = text::read::<ModelConfig>(bytes);
        let findings = faults.into_iter().map(|fault| {
            let hint = fault.unknown_field.as_deref().and_then(hint_for_unknown_field).map(str::to_owned);
            let error = Error::invalid(fault.message).with_any_hint(hint.or(fault.hint));
            Finding { position: Some(fault.position), error }
        });
        let mut review = Self { findings: findings.collect(), positions, ..Self::default() };
        message.iter().for_each(|config| review.add_broken_rules(config, Stage::Written));
        Self { config: message, ..review }
    }

    /// What a load would warn of, or refuse on this machine.
    pub fn warnings(&self, formats: &[Format]) -> Vec<String> {
        self.config.iter().flat_map(|config| support::warnings(config, formats)).collect()
    }

    /// Where the field is that an error of the load speaks of: by its first words, or else in quotes.
    pub fn place_of(&self, message: &str) -> Option<Position> {
        let mut words = message.split(' ');
        let leading = match (words.next()?, words.next().and_then(|word| word.parse::<usize>().ok())) {
            ("step", Some(number @ 1..)) => format!("ensemble_scheduling.step[{}]", number - 1),
            ("warm-up", _) => "model_warmup".into(),
            (word, _) => word.into(),
        };
        let quoted = message.split('`').skip(1).step_by(2);
        let place = |field: &str| self.positions.first_of(field).or_else(|| self.positions.find(field));
        std::iter::once(&*leading).chain(quoted).find_map(place)
    }

    /// Adds a fault of the field at `path`, unless it may only follow from one that is known.
    pub fn add(&mut self, path: &str, error: Error) {
        let is_new = path.is_empty() || self.faulty.insert(path.into());
        if is_new && !self.positions.has_gap_at(path) {
            self.findings.push(Finding { position: self.positions.find(path), error });
        }
    }

    fn add_broken_rules(&mut self, config: &ModelConfig, stage: Stage) {
        for broken in rules::check(config, stage) {
            self.add(&broken.path.clone(), broken.into());
        }
    }

    /// Adds each way in which the configuration does not fit the model's `real` tensors.
    pub fn add_mismatches(&mut self, real: &Signature, model_dir: &Path) {
        let Some(config) = self.config.clone() else { return };
        // A `max_batch_size` that could not be read must not make every shape wrong as well.
        let is_about_size = |finding: &Finding| finding.error.to_string().contains("`max_batch_size`");
        let is_size_lost = config.max_batch_size <= 0 && self.findings.iter().any(is_about_size);
        let batched = is_size_lost.then(|| ModelConfig { max_batch_size: i32::MAX, ..config.clone() });
        let readings =
            std::iter::once(&config).chain(&batched).map(|it| (it, mismatches(it, real, model_dir)));
        let Some((config, found)) = readings.min_by_key(|(_, found)| found.len()) else { return };
        found.into_iter().for_each(|(path, error)| self.add(&path, error));
        if declares_shapes(config) {
            self.add_broken_rules(config, Stage::Completed);
        }
    }

    /// Adds the fields that this server cannot honour.
    pub fn add_refusals(&mut self) {
        for error in self.config.iter().flat_map(support::refusals).collect::<Vec<_>>() {
            self.findings.push(Finding { position: self.place_of(error.message()), error });
        }
    }
}
