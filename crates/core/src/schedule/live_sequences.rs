//! Remembers which version of a model each live sequence is on, and keeps that version loaded, so
//! that a reload does not lose a sequence's state. A server that is stopping waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use infermux_tensor::Name;
use parking_lot::Mutex;

use crate::{Code, Error, Model, Result, SequenceId, SequenceStep};

#[derive(Default)]
pub(crate) struct LiveSequences {
    hosts: Mutex<HashMap<(Name, SequenceId), Host>>,
    is_closed: AtomicBool,
}

struct Host {
    model: Arc<Model>,
    /// False for a sequence of one request, which is waited for like any other request.
    expects_steps: bool,
}

/// Dropped when its sequence ends or times out.
pub(super) struct Pin {
    model: Arc<Model>,
    id: SequenceId,
}

impl LiveSequences {
    pub fn host(&self, name: &Name, id: &SequenceId) -> Option<Arc<Model>> {
        self.hosts.lock().get(&(name.clone(), id.clone())).map(|host| Arc::clone(&host.model))
    }

    /// That version, if a sequence is on it.
    pub fn version(&self, name: &str, number: i64) -> Option<Arc<Model>> {
        let hosts = self.hosts.lock();
        let mut models = hosts.values().map(|host| &host.model);
        models.find(|model| model.version() == number && model.name() == name).cloned()
    }

    pub fn any_on(&self, model: &Arc<Model>) -> bool {
        self.hosts.lock().values().any(|host| Arc::ptr_eq(&host.model, model))
    }

    /// How many wait for their clients to send more.
    pub fn unfinished(&self) -> usize {
        self.hosts.lock().values().filter(|host| host.expects_steps).count()
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub fn admit(&self, step: &SequenceStep) -> Result<()> {
        if step.start && !step.end && self.is_closed.load(Relaxed) {
            return Err(Error::new(Code::Overloaded, "the server is stopping, and starts no more sequences")
                .with_hint("start it on another replica"));
        }
        Ok(())
    }

    pub(super) fn pin(&self, model: &Arc<Model>, first: &SequenceStep) -> Pin {
        let host = Host { model: Arc::clone(model), expects_steps: !first.end };
        self.hosts.lock().insert((model.name().clone(), first.id.clone()), host);
        Pin { model: Arc::clone(model), id: first.id.clone() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let key = (self.model.name().clone(), self.id.clone());
        let mut hosts = self.model.serving.sequences.hosts.lock();
        // The same id may have been started anew on a later version.
        if hosts.get(&key).is_some_and(|host| Arc::ptr_eq(&host.model, &self.model)) {
            hosts.remove(&key);
        }
    }
}
