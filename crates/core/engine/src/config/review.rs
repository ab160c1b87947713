//! Every fault in a `config.pbtxt`, each with its place. A load stops at the first.

use std::collections::HashSet;

use infermux_wire::inference::ModelConfig;
use infermux_wire::text::{self, Position, Positions, Reading};

use super::rules::{self, Stage};
use super::{hint_for_unknown_field, support};
use crate::Error;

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
    pub fn warnings(&self) -> Vec<String> {
        self.config.iter().flat_map(support::warnings).collect()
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
    pub(crate) fn add(&mut self, path: &str, error: Error) {
        let is_new = path.is_empty() || self.faulty.insert(path.into());
        if is_new && !self.positions.has_gap_at(path) {
            self.findings.push(Finding { position: self.positions.find(path), error });
        }
    }

    pub(crate) fn add_broken_rules(&mut self, config: &ModelConfig, stage: Stage) {
        for broken in rules::check(config, stage) {
            self.add(&broken.path.clone(), broken.into());
        }
    }

    /// Adds the fields that this server cannot honour.
    pub(crate) fn add_refusals(&mut self) {
        for error in self.config.iter().flat_map(support::refusals).collect::<Vec<_>>() {
            self.findings.push(Finding { position: self.place_of(error.message()), error });
        }
    }
}
