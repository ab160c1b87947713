//! The ready versions, as requests see them. A table never changes; a new one replaces it.

use std::sync::Arc;

use infermux_tensor::Name;

use crate::{Code, Error, Model, Result, VersionChoice};

#[derive(Default, Clone)]
pub(crate) struct Table(pub(super) foldhash::HashMap<Name, Arc<Entry>>);

pub(super) struct Entry {
    /// Highest first.
    pub versions: Vec<Arc<Model>>,
    pub labels: Vec<(Name, i64)>,
    /// What to tell a caller for whom there is no version.
    pub hint: Option<&'static str>,
}

impl Table {
    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.0.values().flat_map(|entry| &entry.versions)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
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
        let found = entry.versions.iter().find(|model| number.is_none_or(|number| model.version() == number));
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
        let likeness = known.map(|known| (strsim::jaro_winkler(known, name), known));
        match likeness.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((likeness, known)) if likeness > 0.85 => error.with_hint(format!("did you mean '{known}'?")),
            _ => error,
        }
    }
}

impl Entry {
    #[cold]
    fn missing(&self, name: &str, number: Option<i64>) -> Error {
        let error = match number {
            Some(number) => not_found(name, &format!("version {number} is not found")),
            None => not_found(name, "has no available versions"),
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
