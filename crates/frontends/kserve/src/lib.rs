//! The KServe V2 and Triton front end: decode, call the core, encode.
//!
//! `http` and `grpc` know only their own spelling. What a request means is decided once, for both,
//! in the modules beside them.

mod classification;
mod control;
mod counting;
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

use infermux_engine::Server;
use infermux_engine::access::Key;
use infermux_web::{Request, Response};
pub use logging::{LogControl, LogSettings};
pub use options::{HeaderPattern, Options, ProtocolOptions};
pub use trace::TraceSettings;

pub use self::http::Target;

/// It holds the shared-memory regions and the trace settings, so make one for all listeners.
pub struct Api(Arc<State>);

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

    pub fn seen_by(&self, key: &Key) -> Self {
        let (server, regions) = (self.0.server.seen_by(key), self.0.regions.seen_by(key).into());
        Self(Arc::new(State { server, regions, ..State::clone(&self.0) }))
    }

    /// Whether `path`, of an HTTP request or of a gRPC call, is this front end's.
    pub fn claims(&self, path: &str) -> bool {
        path.starts_with("/v2/") || path == "/v2" || path.starts_with(grpc::SERVICE)
    }

    pub fn http(&self, target: Target, request: Request) -> impl Future<Output = Response> {
        http::answer(&self.0, target, request)
    }

    pub fn grpc(&self, request: Request) -> impl Future<Output = Response> {
        grpc::answer(&self.0, request)
    }

    /// Writes out the traces that are still in memory. Call it before the process exits.
    pub fn flush_traces(&self) {
        self.0.tracer.flush();
    }
}
