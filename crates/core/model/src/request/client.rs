//! What rollouts and capture need to know of a client's HTTP request, whichever API it is for.
//!
//! Like a trace, it is entered by the HTTP layer, so no front end has to pass it on. There is none unless a
//! model is captured or has a canary.

use std::sync::{Arc, OnceLock};

use infermux_tensor::Name;

use super::Request;

tokio::task_local! {
    static CURRENT: ClientContext;
}

#[derive(Debug, Clone, Default)]
pub struct ClientContext {
    /// Its `X-Request-Id`.
    pub request_id: Name,
    /// Present while any model has a canary.
    pub routing: Option<Arc<Routing>>,
}

#[derive(Debug, Default)]
pub struct Routing {
    /// The sticky headers that the request has, each with a hash of its value.
    pub sticky: Vec<(Name, u64)>,
    /// The version that answers, if a canary's share chose it.
    pub version: OnceLock<i64>,
}

impl ClientContext {
    /// The one that this thread has entered, if any.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// That of the client on whose behalf `request` is being submitted.
    pub fn of(request: &Request) -> Option<Self> {
        if request.callers.is_empty() { Self::current() } else { request.client.as_deref().cloned() }
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), work)
    }
}
