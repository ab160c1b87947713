//! The KServe V2 and Triton front end: decode, call the core, encode.
//!
//! `http` and `grpc` know only their own wire format. What a request means is decided once, for both,
//! in the modules beside them.

mod classification;
mod control;
mod forwarding;
mod grpc;
mod http;
mod inference;
mod logging;
mod metadata;
mod options;
mod parameters;
mod shared_memory;
mod statistics;
mod trace;

use std::sync::Arc;

use futures_util::future::Either;
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Error, Server};
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response};
pub use logging::{LogControl, LogSettings};
pub use options::{HeaderPattern, Options, ProtocolOptions};
pub use trace::TraceSettings;

/// It holds the shared-memory regions and the trace settings, so make one for all listeners.
pub struct Api(Arc<State>);

pub struct Route(Protocol);

enum Protocol {
    /// `None` for a path under `/v2/` that does not exist.
    Http(Option<http::Route>),
    Grpc(Operation),
}

#[derive(Clone)]
struct State {
    server: Server,
    options: Arc<Options>,
    regions: Arc<shared_memory::Regions>,
    tracer: Arc<trace::Tracer>,
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        let regions = shared_memory::Regions::new(&options);
        let tracer = trace::Tracer::new(options.trace.clone());
        Self(Arc::new(State {
            server,
            options: options.into(),
            regions: regions.into(),
            tracer: tracer.into(),
        }))
    }
}

impl FrontEnd for Api {
    type Route = Route;

    fn route(&self, request: &Request, _: Offer) -> Option<Route> {
        http::Route::of(request.uri().path()).map(|route| Route(Protocol::Http(Some(route))))
    }

    fn route_grpc(&self, path: &str) -> Option<Route> {
        grpc::operation(path.strip_prefix(grpc::SERVICE)?).map(|it| Route(Protocol::Grpc(it)))
    }

    fn fallback(&self, request: &Request) -> Option<Route> {
        request.uri().path().starts_with("/v2/").then_some(Route(Protocol::Http(None)))
    }

    fn access<'a>(&self, route: &'a Route, request: &Request) -> Access<'a> {
        match route.0 {
            Protocol::Http(Some(route)) if route.takes(request.method()) => route.operation().into(),
            Protocol::Http(_) => Operation::Unknown.into(),
            Protocol::Grpc(operation) => Access { is_triton_grpc: true, ..operation.into() },
        }
    }

    fn seen_by(&self, key: &Key) -> Self {
        let (server, regions) = (self.0.server.seen_by(key), self.0.regions.seen_by(key).into());
        Self(Arc::new(State { server, regions, ..State::clone(&self.0) }))
    }

    // Not an `async fn`, whose future would carry the request twice.
    fn handle(&self, route: Route, request: Request, _: Client) -> impl Future<Output = Response> + Send {
        match route.0 {
            Protocol::Http(route) => Either::Left(http::answer(&self.0, route, request)),
            Protocol::Grpc(_) => Either::Right(grpc::answer(&self.0, request)),
        }
    }

    fn count_refusal(&self, route: &Route, request: &Request, error: &Error) {
        match route.0 {
            Protocol::Http(Some(route)) => http::count_refusal(&self.0, route, request.uri().path(), error),
            Protocol::Http(None) => {}
            Protocol::Grpc(_) => grpc::begin_count(&self.0, request.uri().path()).fail(error),
        }
    }

    /// Writes out the traces that are still in memory.
    fn close(&self) {
        self.0.tracer.flush();
    }
}
