//! Keeps the requests of each sequence in order as they pass through an ensemble. A stateless first
//! step could otherwise let a later one reach the stateful step first.

use std::sync::Arc;

use foldhash::HashMap;
use infermux_model::SequenceKey;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct Lines(Mutex<HashMap<SequenceKey, (usize, oneshot::Receiver<()>)>>);

pub(super) struct Place {
    lines: Arc<Lines>,
    pub key: SequenceKey,
    ahead: Option<oneshot::Receiver<()>>,
    /// Dropping it lets the next request go.
    _done: oneshot::Sender<()>,
}

impl Lines {
    pub fn join(self: &Arc<Self>, key: SequenceKey) -> Place {
        let (done, behind) = oneshot::channel();
        let mut lines = self.0.lock();
        let (length, ahead) = lines.remove(&key).unzip();
        lines.insert(key.clone(), (length.unwrap_or(0) + 1, behind));
        Place { lines: Arc::clone(self), key, ahead, _done: done }
    }
}

impl Place {
    /// Returns once the requests ahead have ended. It may be cancelled and called again.
    pub async fn turn(&mut self) {
        if let Some(ahead) = &mut self.ahead {
            drop(ahead.await);
            self.ahead = None;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.lines.0.lock();
        match lines.get_mut(&self.key) {
            Some((length, _)) if *length > 1 => *length -= 1,
            _ => drop(lines.remove(&self.key)),
        }
    }
}
