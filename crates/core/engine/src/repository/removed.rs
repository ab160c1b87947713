//! Forgets the models and versions that have left, so that names which come and go cost nothing, and a
//! failure is reported only while it matters.

use std::collections::BTreeSet;
use std::sync::Arc;

use infermux_tensor::Name;

use super::state::{ModelState, State, Version, Want};
use super::table::Entry;
use super::{Repository, ServerOptions};

/// How many removed models keep their last status.
const REMEMBERED_MODELS: usize = 256;
/// How many ended versions of a model keep their status.
const REMEMBERED_VERSIONS: usize = 1000;

impl ServerOptions {
    /// Triton's index still lists a removed model, and TensorFlow Serving reports its versions as ended.
    fn remembers_removed(&self) -> bool {
        self.follows_triton() || self.model_list.is_some()
    }
}

impl Version {
    fn has_ended(&self) -> bool {
        self.live.is_none() && !self.loading && self.unloading == 0
    }
}

impl ModelState {
    /// Whether none of its versions is loaded or loading, and no request waits for it.
    fn is_idle(&self) -> bool {
        self.waiters == 0 && self.versions.values().all(Version::has_ended)
    }

    /// For use once loads are planned. A version that is then neither blocked nor loading has been deleted or
    /// superseded, unless the whole model waits to be asked for. One that never served leaves no status.
    pub(super) fn forget_resolved_failures(&mut self) {
        self.versions.retain(|number, version| {
            let is_listed = self.listing.as_ref().is_some_and(|it| it.versions.contains_key(number));
            if version.loading || version.blocked.is_some() || (is_listed && self.want == Want::No) {
                return true;
            }
            version.error = None;
            // Without its digest, the traffic policy would have it identified again.
            version.has_served || (is_listed && version.content.is_some())
        });
    }

    pub(super) fn forget_oldest_versions(&mut self) {
        let mut excess = self.versions.len().saturating_sub(REMEMBERED_VERSIONS);
        self.versions.retain(|_, version| {
            let is_forgotten = excess > 0 && version.has_ended() && version.blocked.is_none();
            excess -= usize::from(is_forgotten);
            !is_forgotten
        });
    }

    pub(super) fn mark_removed(&mut self) {
        (self.origin, self.listing, self.problem, self.want) = (None, None, None, Want::No);
    }
}

impl State {
    /// A model's entry in the table. A removed model has one where Triton would still know its name.
    pub(super) fn entry(&self, name: &Name, options: &ServerOptions) -> Option<Entry> {
        if let Some(model) = self.models.get(name) {
            return model.entry(options);
        }
        let statuses = self.removed.get(name).filter(|_| options.follows_triton())?;
        Some(Entry {
            known: statuses.iter().filter_map(|status| status.version).collect(),
            ..Entry::default()
        })
    }

    pub(super) fn forget_if_removed(&mut self, name: &Name, options: &ServerOptions) {
        let Some(model) = self.models.get(name) else { return };
        if model.origin.is_some() {
            self.removed.remove(name);
        } else if model.is_idle() {
            if options.remembers_removed() && !model.versions.is_empty() {
                self.removed.insert(name.clone(), model.statuses(name));
            }
            if self.removed.len() > REMEMBERED_MODELS {
                self.edited.extend(self.removed.pop_front().map(|(oldest, _)| oldest));
            }
            model.history.add_to(&mut self.forgotten_counts);
            self.models.remove(name);
            self.ensembles.remove(name);
        }
    }
}

impl Repository {
    /// Under explicit control nothing polls, so a deletion is noticed by whoever next searches.
    /// A model that is loaded stays until it is unloaded.
    pub(super) fn forget_all_but(self: &Arc<Self>, found: &BTreeSet<Name>) {
        let mut state = self.state.lock();
        let is_uploaded = |model: &ModelState| model.listing.as_ref().is_some_and(|it| it.upload.is_some());
        let gone: Vec<_> = (state.models.iter())
            .filter(|(name, model)| !found.contains(*name) && model.is_idle() && !is_uploaded(model))
            .map(|(name, _)| name.clone())
            .collect();
        if !gone.is_empty() {
            gone.iter().for_each(|name| state.edit(name).mark_removed());
            self.commit(&mut state);
        }
    }
}
