//! Request ids, the request log and OpenTelemetry traces.
//!
//! Every request gets an id. Only one that is sampled, or that the log may want, gets a `visit`,
//! which the core tells about each model that works on it. Spans leave from a thread of their own,
//! through a bounded queue, so a collector can lose spans but never hold up a request.

mod bentoml;
mod context;
mod export;
mod flags;
mod id;
mod log;
mod sampler;
mod settings;
mod spans;
mod stages;
mod transport;
mod visit;
mod watched;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

pub use flags::TelemetryFlags;
use http::Method;
use infermux_engine::{Result, Server};
use infermux_web::{Request, Response, grpc};
pub use settings::Tracing;

use crate::export::Tracer;
use crate::id::RequestId;
use crate::log::RequestLog;
use crate::visit::RequestRecord;
use crate::watched::{RequestGuard, Watched};

/// What probes and scrapers ask for, by the end of the path. They would drown everything else.
const ROUTINE: [&str; 12] = [
    "/metrics",
    "/healthz",
    "/livez",
    "/readyz",
    "/v2/health/live",
    "/v2/health/ready",
    "/_infermux/live",
    "/_infermux/ready",
    ".GRPCInferenceService/ServerLive",
    ".GRPCInferenceService/ServerReady",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
];

#[derive(Default)]
pub struct Telemetry {
    flags: TelemetryFlags,
    at_start: Watchers,
    /// In their place, once a service with settings of its own has loaded.
    for_service: OnceLock<Watchers>,
}

#[derive(Default)]
struct Watchers {
    tracer: Option<Arc<Tracer>>,
    log: Option<Arc<RequestLog>>,
}

impl Watchers {
    /// Flags come first, then the settings in a peer's terms, then the environment.
    fn new(flags: &TelemetryFlags, tracing: Tracing, log: Option<RequestLog>) -> Result<Self> {
        let tracer = flags.tracing().or(tracing).start()?.map(Arc::new);
        Ok(Self { tracer, log: flags.request_log().or(log).map(Arc::new) })
    }
}

impl Telemetry {
    pub fn start(flags: TelemetryFlags, triton: Tracing) -> Result<Self> {
        Ok(Self { at_start: Watchers::new(&flags, triton, None)?, flags, for_service: OnceLock::new() })
    }

    /// Acts on the `tracing` and `logging` settings of the first service that has any.
    pub fn adopt_service_settings(&self, server: &Server) -> Result<()> {
        if let Some((tracing, log)) = bentoml::settings(server)? {
            let watchers = Watchers::new(&self.flags, tracing, log)?;
            self.for_service.get_or_init(|| watchers);
        }
        Ok(())
    }

    /// Has `answer` answer a request, telling it whether that is observed, and gives the response its id.
    #[inline]
    pub fn watch<F: Future<Output = Response>>(
        &self,
        request: Request,
        client: Option<SocketAddr>,
        answer: impl FnOnce(Request, bool) -> F,
    ) -> impl Future<Output = Response> {
        let id = RequestId::of(request.headers());
        let stay = match self.for_service.get().unwrap_or(&self.at_start) {
            Watchers { tracer: None, log: None } => None,
            watchers => watchers.visit(&request, client, &id),
        };
        Watched::new(answer(request, stay.is_some()), id, stay)
    }

    /// Sends the spans that are still in memory. Called once, after the last request.
    pub fn close(&self) {
        let all = self.for_service.get().into_iter().chain([&self.at_start]);
        all.filter_map(|watchers| watchers.tracer.as_ref()).for_each(|tracer| tracer.close());
    }
}

impl Watchers {
    fn visit(
        &self,
        request: &Request,
        client: Option<SocketAddr>,
        id: &RequestId,
    ) -> Option<Box<RequestGuard>> {
        let path = request.uri().path();
        // A service's API may have such a name too, and is called with POST.
        let may_be_probe = || request.method() != Method::POST || grpc::is_grpc(request.headers());
        let is_routine = || may_be_probe() && ROUTINE.iter().any(|end| path.ends_with(end));
        let spans = self.tracer.as_ref().and_then(|tracer| tracer.sample(request, is_routine));
        let entry = self.log.as_ref().and_then(|log| log.entry(request)).filter(|_| !is_routine());
        (spans.is_some() || entry.is_some())
            .then(|| RequestGuard::new(RequestRecord::new(request, client, id, spans, entry)))
    }
}
