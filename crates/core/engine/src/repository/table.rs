//! The ready versions, as requests see them. A table never changes; a new one replaces it.

use std::sync::Arc;

use infermux_model::{Code, Error, Result, VersionChoice};
use infermux_tensor::Name;

use crate::model::Model;
use crate::traffic::Tap;

#[derive(Default, Clone)]
pub(crate) struct Table(pub(super) foldhash::HashMap<Name, Arc<Entry>>);

#[derive(Default)]
pub(super) struct Entry {
    /// Highest first.
    pub versions: Vec<Arc<Model>>,
    /// For requests that name no version.
    pub default: Option<Arc<Model>>,
    pub labels: Vec<(Name, i64)>,
    pub tap: Option<Arc<dyn Tap>>,
    /// The versions that have a status, ready or not.
    pub known: Vec<i64>,
    /// Triton would skip this model's folder, and so not know its name.
    pub is_skipped: bool,
    /// A swap has unloaded its old version, and the new one is on its way.
    pub is_paused: bool,
    /// What to tell a caller for whom there is no version.
    pub hint: Option<&'static str>,
}

impl Table {
    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.0.values().flat_map(|entry| &entry.versions)
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn tap(&self, name: &str) -> Option<Arc<dyn Tap>> {
        self.0.get(name)?.tap.clone()
    }

    pub fn find(&self, name: &str, choice: &VersionChoice) -> Result<Arc<Model>> {
        let Some(entry) = self.0.get(name) else { return Err(self.unknown(name, choice)) };
        let number = match choice {
            VersionChoice::Latest => None,
            VersionChoice::Number(number) => Some(*number),
            VersionChoice::Label(label) => match entry.labels.iter().find(|(known, _)| known == label) {
                Some((_, number)) => Some(*number),
                None => return Err(unknown_label(label, &entry.labels)),
            },
        };
        let found = match number {
            Some(number) => entry.versions.iter().find(|model| model.version() == number),
            None => entry.default.as_ref(),
        };
        found.cloned().ok_or_else(|| entry.missing(name, number))
    }

    #[cold]
    fn unknown(&self, name: &str, choice: &VersionChoice) -> Error {
        if let VersionChoice::Label(label) = choice {
            return unknown_label(label, &[]);
        }
        let error = not_found(name, "is not found");
        // Bounded, since any client can ask for any name.
        let known = self.0.keys().take(if name.len() <= 64 { 64 } else { 0 });
        error.with_any_hint(nearest(name, known, 0.85).map(|known| format!("did you mean '{known}'?")))
    }
}

/// The name most like `name`, if its likeness, from 0 to 1, is above `least`. Letter case is ignored.
pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a Name>, least: f64) -> Option<&'a Name> {
    let name = name.to_lowercase();
    let likeness = known.map(|known| (strsim::jaro_winkler(&known.to_lowercase(), &name), known));
    likeness
        .filter(|(likeness, _)| *likeness > least)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

impl Entry {
    #[cold]
    fn missing(&self, name: &str, number: Option<i64>) -> Error {
        if self.is_paused {
            return Error::new(Code::Unavailable, format!("model '{name}' is paused for a swap")).transient();
        }
        let error = match number {
            _ if self.is_skipped => not_found(name, "is not found"),
            Some(number) if self.known.contains(&number) => {
                not_found(name, &format!("version {number} is not at ready state"))
            }
            Some(number) => not_found(name, &format!("version {number} is not found")),
            None if self.versions.is_empty() => not_found(name, "has no available versions"),
            None => {
                let error = not_found(name, "has no available version for requests that name none");
                return error.with_any_hint(self.hint);
            }
        };
        let ready: Vec<_> = self.versions.iter().take(10).map(|model| model.version().to_string()).collect();
        match self.hint {
            _ if !ready.is_empty() => error.with_hint(format!("ready versions: {}", ready.join(", "))),
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

fn not_found(name: &str, why: &str) -> Error {
    Error::new(Code::NotFound, format!("Request for unknown model: '{name:.256}' {why}"))
}

fn unknown_label(label: &str, known: &[(Name, i64)]) -> Error {
    let error = Error::invalid(format!("Unrecognized servable version label: {label:.256}"));
    let labels: Vec<_> = known.iter().map(|(label, _)| label.as_str()).collect();
    if labels.is_empty() { error } else { error.with_hint(format!("its labels are {}", labels.join(", "))) }
}
