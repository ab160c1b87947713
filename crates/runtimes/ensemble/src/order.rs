//! Keeps the requests of each sequence in order as they pass through an ensemble. A stateless first
//! step could otherwise let a later one reach the stateful step first.

use std::sync::Arc;

use foldhash::HashMap;
use infermux_model::SequenceKey;
use parking_lot::Mutex;
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct SequenceOrder(Mutex<HashMap<SequenceKey, (usize, oneshot::Receiver<()>)>>);

pub(super) struct Turn {
    order: Arc<SequenceOrder>,
    pub key: SequenceKey,
    ahead: Option<oneshot::Receiver<()>>,
    /// Dropping it lets the next request go.
    _done: oneshot::Sender<()>,
}

impl SequenceOrder {
    pub fn join(self: &Arc<Self>, key: SequenceKey) -> Turn {
        let (done, behind) = oneshot::channel();
        let mut order = self.0.lock();
        let (length, ahead) = order.remove(&key).unzip();
        order.insert(key.clone(), (length.unwrap_or(0) + 1, behind));
        Turn { order: Arc::clone(self), key, ahead, _done: done }
    }
}

impl Turn {
    /// Returns once the requests ahead have ended. It may be cancelled and called again.
    pub async fn wait(&mut self) {
        if let Some(ahead) = &mut self.ahead {
            drop(ahead.await);
            self.ahead = None;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut order = self.order.0.lock();
        match order.get_mut(&self.key) {
            Some((length, _)) if *length > 1 => *length -= 1,
            _ => drop(order.remove(&self.key)),
        }
    }
}
