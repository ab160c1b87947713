//! Remembers which version of a model each live sequence is on, and keeps that version loaded, so
//! that a reload does not lose a sequence's state. A server that is stopping waits for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use infermux_model::{Code, Error, Owner, Result, SequenceKey, SequenceStep};
use infermux_tensor::Name;
use parking_lot::Mutex;

use super::Model;

#[derive(Default)]
pub(crate) struct LiveSequences {
    hosts: Mutex<HashMap<(Name, SequenceKey), Host>>,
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
    key: SequenceKey,
}

impl LiveSequences {
    pub fn host(&self, name: &Name, key: &SequenceKey) -> Option<Arc<Model>> {
        self.hosts.lock().get(&(name.clone(), key.clone())).map(|host| Arc::clone(&host.model))
    }

    /// The version `number` of `name`, if it has a live sequence. With `api_key`, only that key's sequences
    /// count.
    pub fn version(&self, name: &str, number: i64, api_key: Option<&Name>) -> Option<Arc<Model>> {
        let (hosts, owner) = (self.hosts.lock(), Owner::from(api_key));
        let seen = hosts.iter().filter(|((_, key), _)| api_key.is_none() || key.owner == owner);
        let mut models = seen.map(|(_, host)| &host.model);
        models.find(|model| model.version() == number && model.name() == name).cloned()
    }

    pub fn any_on(&self, model: &Arc<Model>) -> bool {
        self.hosts.lock().values().any(|host| Arc::ptr_eq(&host.model, model))
    }

    /// How many sequences wait for further steps from their clients.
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

    pub(super) fn pin(&self, model: &Arc<Model>, key: &SequenceKey, first: &SequenceStep) -> Pin {
        let host = Host { model: Arc::clone(model), expects_steps: !first.end };
        self.hosts.lock().insert((model.name().clone(), key.clone()), host);
        Pin { model: Arc::clone(model), key: key.clone() }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let key = (self.model.name().clone(), self.key.clone());
        let mut hosts = self.model.serving.sequences.hosts.lock();
        // The same id may have been started anew on a later version.
        if hosts.get(&key).is_some_and(|host| Arc::ptr_eq(&host.model, &self.model)) {
            hosts.remove(&key);
        }
    }
}
