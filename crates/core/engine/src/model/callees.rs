//! The models that one model calls: an ensemble's members, or those that Python code asks for.
//!
//! A caller's answers depend on its callees', so a cached answer is valid only while every call would reach
//! the same load of the same version. Each cache look-up checks that against the table of ready versions, so
//! nothing has to announce changes to the table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashSet};
use infermux_model::{Request, SequenceKey, VersionChoice};
use infermux_tensor::Name;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Model, Serving};

/// A bound, since Python code may take model names from its requests.
const MAX_CALLEES: usize = 1024;

/// Orders the changes among all models' callees.
static CLOCK: AtomicU64 = AtomicU64::new(0);

/// Finds a version that is ready.
type Find = Box<dyn Fn(&str, &VersionChoice) -> Option<Arc<Model>> + Send + Sync>;

pub(crate) struct Callees {
    id: u64,
    find: Find,
    record: Mutex<Record>,
    reach_sequences: AtomicBool,
    /// The callees that receive steps of sequences.
    stepped: Mutex<HashSet<(Name, VersionChoice)>>,
}

#[derive(Default)]
struct Record {
    /// The load that each call last resolved to, if any.
    generations: HashMap<(Name, VersionChoice), Option<u64>>,
    changed_at: u64,
}

impl Record {
    fn note(&mut self, name: &str, version: &VersionChoice, generation: Option<u64>) {
        let before = self.generations.insert((name.into(), version.clone()), generation);
        if self.generations.len() > MAX_CALLEES {
            self.generations.clear();
            self.note_change();
        } else if before.is_some_and(|before| before != generation) {
            self.note_change();
        }
    }

    fn note_change(&mut self) {
        self.changed_at = CLOCK.fetch_add(1, Relaxed) + 1;
    }
}

impl Callees {
    pub fn new(find: Find) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let id = COUNT.fetch_add(1, Relaxed);
        let (record, stepped) = Default::default();
        Self { id, find, record, reach_sequences: AtomicBool::new(false), stepped }
    }

    /// Identifies the calling model's load among all loads of all models.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Records what a call for `name` and `version` led to. Only the response cache needs to know.
    pub fn note(&self, name: &str, version: &VersionChoice, found: Option<&Arc<Model>>) {
        self.record.lock().note(name, version, found.map(|model| model.generation));
    }

    /// Records whether `request`, on its way to `callee`, is or may lead to a step of a sequence.
    pub fn note_sequences(&self, request: &Request, callee: Option<&Arc<Model>>) {
        let inner = callee.and_then(|model| model.callees());
        if !self.reach_sequences() && (request.sequence.is_some() || inner.is_some_and(Self::reach_sequences))
        {
            self.reach_sequences.store(true, Relaxed);
        }
    }

    /// Whether any call, however deep, has been seen to be a step of a sequence.
    pub(crate) fn reach_sequences(&self) -> bool {
        self.reach_sequences.load(Relaxed)
    }

    pub(crate) fn note_steps(&self, name: &str, version: &VersionChoice) {
        self.stepped.lock().insert((name.into(), version.clone()));
    }

    /// The models, however deep, that would keep the state of this sequence.
    pub(crate) fn state_holders(&self, serving: &Serving, key: &SequenceKey) -> Vec<Arc<Model>> {
        let (mut calls, mut reached) = (Vec::from_iter(self.stepped.lock().iter().cloned()), Vec::new());
        while let Some((name, version)) = calls.pop() {
            let model = match (self.find)(&name, &version) {
                Some(model) => Some(model.host_of(key, version != VersionChoice::Latest)),
                None => serving.sequences.host(&name, key),
            };
            if let Some(model) = model.filter(|model| !reached.iter().any(|it| Arc::ptr_eq(it, model))) {
                calls.extend(model.callees().into_iter().flat_map(|inner| inner.stepped.lock().clone()));
                reached.push(model);
            }
        }
        reached.retain(|model| model.controls.is_some());
        reached
    }

    /// A number that rises whenever a call made so far, however deep, would now lead elsewhere. It
    /// also rises if that happens during a request, so an answer is never kept under a wrong one.
    pub(crate) fn stamp(&self) -> u64 {
        let mut reached = SmallVec::new();
        let (mut stamp, mut next) = (self.refresh(&mut reached), 0);
        while let Some(model) = reached.get(next).cloned() {
            stamp = stamp.max(model.callees().map_or(0, |inner| inner.refresh(&mut reached)));
            next += 1;
        }
        stamp
    }

    /// Looks each callee up again, and adds to `reached` those that may call others in turn.
    fn refresh(&self, reached: &mut SmallVec<[Arc<Model>; 8]>) -> u64 {
        let (mut record, mut has_changed) = (self.record.lock(), false);
        for ((name, version), generation) in &mut record.generations {
            let model = (self.find)(name, version);
            let present = model.as_ref().map(|model| model.generation);
            has_changed |= std::mem::replace(generation, present) != present;
            let is_new = |model: &Arc<Model>| !reached.iter().any(|other| Arc::ptr_eq(other, model));
            if let Some(model) = model.filter(|model| model.callees().is_some() && is_new(model)) {
                reached.push(model);
            }
        }
        if has_changed {
            record.note_change();
        }
        record.changed_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_callee_that_changes_back_is_a_change_too() {
        let mut record = Record::default();
        let stamps = [Some(1), Some(1), Some(2), Some(1), None].map(|generation| {
            record.note("m", &VersionChoice::Latest, generation);
            record.changed_at
        });
        assert_eq!(stamps[..2], [0, 0]);
        assert!(stamps[1..].is_sorted_by(|a, b| a < b), "{stamps:?}");
    }

    #[test]
    fn forgetting_callees_is_a_change() {
        let mut record = Record::default();
        (0..=MAX_CALLEES).for_each(|number| record.note(&number.to_string(), &VersionChoice::Latest, None));
        assert!(record.generations.len() <= MAX_CALLEES && record.changed_at > 0);
    }
}
