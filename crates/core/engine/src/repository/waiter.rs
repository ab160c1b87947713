//! Keeps models from being evicted or unloaded between their load and the request that asked for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use infermux_tensor::Name;

use super::Repository;
use super::state::State;

/// Must not be dropped while the state is locked.
pub(super) struct Waiter {
    repository: Arc<Repository>,
    names: BTreeSet<Name>,
}

impl Waiter {
    /// For `name` and every model that it calls.
    pub fn new(repository: &Arc<Repository>, state: &mut State, name: &Name) -> Self {
        let mut names = state.all_members(name);
        names.insert(name.clone());
        names.retain(|name| state.models.get_mut(name).map(|model| model.waiters += 1).is_some());
        Self { repository: repository.clone(), names }
    }

    pub fn names(&self) -> &BTreeSet<Name> {
        &self.names
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.repository.state.lock();
        let mut was_last = false;
        for name in &self.names {
            let Some(model) = state.models.get_mut(name) else { continue };
            model.waiters -= 1;
            was_last |= model.waiters == 0;
            // It was deleted meanwhile, and can now be forgotten.
            if model.origin.is_none() {
                state.edit(name);
            }
        }
        if was_last {
            self.repository.commit(&mut state);
        }
    }
}
