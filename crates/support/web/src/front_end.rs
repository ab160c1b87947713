//! The trait that an API implements to be served.
//!
//! A front end says which requests are its own and what each asks for. The router checks access, so a
//! front end never looks at a key or a scope: it only decodes, calls the `Server` and encodes.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use infermux_engine::Error;
use infermux_engine::access::{Key, Operation};
use infermux_tensor::Name;

use crate::{Request, Response, error_response, http_status};

pub trait FrontEnd: Send + Sync + Sized + 'static {
    /// A parsed path. It is looked up once, so the route that is admitted is the one that answers.
    type Route: Send + 'static;

    /// Whether [`Self::route`] is also asked on listeners without the HTTP APIs, such as the metrics port.
    const ON_EVERY_LISTENER: bool = false;

    /// Whether [`Self::handle`] finds a [`Forwarder`] among its request's extensions.
    const FORWARDS: bool = false;

    /// Where a platform's routes are offered, may change a request into one for another front end, and says
    /// whether it has. This comes before routing, so the request is checked as the route that it has become.
    fn redirect(&self, _request: &mut Request) -> bool {
        false
    }

    /// Claims an HTTP request. The first front end in the router's list that does so gets it.
    fn route(&self, request: &Request, offer: Offer) -> Option<Self::Route>;

    /// Claims a gRPC call, by its `/service/method`.
    fn route_grpc(&self, _path: &str) -> Option<Self::Route> {
        None
    }

    /// Claims an HTTP request that no front end has a route for, as for a 404 in this API's own words.
    fn fallback(&self, _request: &Request) -> Option<Self::Route> {
        None
    }

    fn access<'a>(&self, route: &'a Self::Route, request: &Request) -> Access<'a>;

    /// A copy that works on [`Server::seen_by`](infermux_engine::Server::seen_by). It is made once for
    /// each key, and handles that key's requests.
    fn seen_by(&self, key: &Key) -> Self;

    /// Answers a request that has been admitted.
    fn handle(
        &self,
        route: Self::Route,
        request: Request,
        client: Client,
    ) -> impl Future<Output = Response> + Send;

    /// The answer to an HTTP request that the router refuses, as for a missing key.
    fn render_error(&self, _route: &Self::Route, error: &Error) -> Response {
        error_response(http_status(error.code()), error)
    }

    /// Counts in the metrics a request that the router refuses, and that `handle` therefore never sees.
    fn count_refusal(&self, _route: &Self::Route, _request: &Request, _error: &Error) {}

    /// Whether the route's own CORS setting admits pages from `origin`.
    fn allows_origin(&self, _route: &Self::Route, _origin: &str) -> bool {
        false
    }

    /// On a server without keys, finds the models that must be hidden from a request to any front end.
    /// It is asked only about requests that describe models.
    fn screen(
        &self,
        _request: &Request,
        _operation: Operation,
        _client: Client,
    ) -> Option<BoxFuture<'_, Vec<Name>>> {
        None
    }

    /// Called once, after the last request.
    fn close(&self) {}
}

/// What a request asks for, as far as its head tells. Usually this is `operation.into()`.
#[derive(Debug, Clone, Copy)]
pub struct Access<'a> {
    pub operation: Operation,
    /// Set if `route` has already looked the model up. Otherwise the key's view checks it in `resolve`.
    pub model: Option<&'a str>,
    /// Set if the only model that the answer describes checks the request itself.
    pub skips_screening: bool,
    /// Set if clients expect Triton's gRPC error for a restricted API, UNAVAILABLE.
    pub is_triton_grpc: bool,
}

impl From<Operation> for Access<'_> {
    fn from(operation: Operation) -> Self {
        Self { operation, model: None, skips_screening: false, is_triton_grpc: false }
    }
}

/// What one listener serves.
#[derive(Debug, Clone, Copy)]
pub struct Offer {
    pub http: bool,
    pub grpc: bool,
    pub metrics: bool,
    /// The routes of SageMaker or Vertex AI.
    pub platform: bool,
}

impl Offer {
    /// For a request that a platform's route has redirected or forwarded.
    pub fn once_rewritten(self) -> Self {
        Self { http: true, platform: false, ..self }
    }
}

/// Sends a rewritten request on to another front end, as the same key sees it. It reaches only the routes
/// with the [`Operation`] that it was admitted for.
#[derive(Clone)]
pub struct Forwarder(Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>);

impl Forwarder {
    pub fn new(send: impl Fn(Request) -> BoxFuture<'static, Response> + Send + Sync + 'static) -> Self {
        Self(Arc::new(send))
    }

    pub fn send(&self, request: Request) -> BoxFuture<'static, Response> {
        (self.0)(request)
    }
}

/// The other end of a connection.
#[derive(Debug, Clone, Copy, Default)]
pub struct Client {
    pub address: Option<SocketAddr>,
    pub uses_tls: bool,
}
