//! Lets a front end take a connection over from HTTP, as for a WebSocket.
//!
//! The new protocol runs in the connection's own task, so it counts towards the limit on connections
//! and a shutdown waits for it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hyper::upgrade::OnUpgrade;
use parking_lot::Mutex;

use crate::Request;

type Task = BoxFuture<'static, ()>;
type Protocol = Box<dyn FnOnce(Task) -> Task + Send>;

/// Each connection has one. A request that asks for an upgrade has a clone among its extensions.
#[derive(Clone, Default)]
pub struct UpgradeSlot(Arc<Mutex<Option<Protocol>>>);

impl UpgradeSlot {
    #[inline]
    pub fn attach_to(&self, request: &mut Request) {
        if request.extensions().get::<OnUpgrade>().is_some() {
            request.extensions_mut().insert(self.clone());
        }
    }

    /// `protocol` is run once HTTP has ended. Its argument completes when the server starts to close.
    pub fn set(&self, protocol: impl FnOnce(Task) -> Task + Send + 'static) {
        *self.0.lock() = Some(Box::new(protocol));
    }

    /// Runs the protocol that was set, if any.
    pub async fn run(self, closing: impl Future<Output = ()> + Send + 'static) {
        let protocol = self.0.lock().take();
        if let Some(protocol) = protocol {
            protocol(Box::pin(closing)).await;
        }
    }
}
