//! Remembers which version of a model each live sequence is on, and keeps that version loaded, so
//! that a reload does not lose a sequence's state.

use std::sync::Arc;

use foldhash::HashMap;
use infermux_tensor::Name;
use parking_lot::Mutex;

use crate::{Model, SequenceId};

#[derive(Default)]
pub(crate) struct LiveSequences(Mutex<HashMap<(Name, SequenceId), Arc<Model>>>);

/// Dropped when its sequence ends or times out.
pub(super) struct Pin {
    model: Arc<Model>,
    id: SequenceId,
}

impl LiveSequences {
    pub fn host(&self, name: &Name, id: &SequenceId) -> Option<Arc<Model>> {
        self.0.lock().get(&(name.clone(), id.clone())).cloned()
    }

    pub fn any_on(&self, model: &Arc<Model>) -> bool {
        self.0.lock().values().any(|host| Arc::ptr_eq(host, model))
    }

    pub(super) fn pin(&self, model: &Arc<Model>, id: &SequenceId) -> Pin {
        self.0.lock().insert((model.name().clone(), id.clone()), Arc::clone(model));
        Pin { model: Arc::clone(model), id: id.clone() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let key = (self.model.name().clone(), self.id.clone());
        let mut hosts = self.model.serving.sequences.0.lock();
        // The same id may have been started anew on a later version.
        if hosts.get(&key).is_some_and(|host| Arc::ptr_eq(host, &self.model)) {
            hosts.remove(&key);
        }
    }
}
