//! Request ids, the request log and OpenTelemetry traces.
//!
//! Every request gets an id. Only one that is sampled, or that the log may want, gets a `RequestRecord`, to
//! which the engine reports each model that runs for it. Spans leave from a thread of their own,
//! through a bounded queue, so a collector can lose spans but never hold up a request.

mod bentoml;
mod context;
mod export;
mod flags;
mod id;
mod log;
mod observed;
mod record;
mod sampler;
mod settings;
mod spans;
mod stages;
mod transport;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

pub use flags::TelemetryFlags;
use infermux_engine::{Result, Server};
use infermux_web::Request;
pub use observed::{Observation, Observed};
pub use settings::Tracing;

use crate::export::Tracer;
use crate::id::RequestId;
use crate::log::RequestLog;
use crate::observed::RequestGuard;
use crate::record::RequestRecord;

#[derive(Default)]
pub struct Telemetry {
    flags: TelemetryFlags,
    at_start: Sinks,
    /// Replaces `at_start` once a service with settings of its own has loaded.
    for_service: OnceLock<Sinks>,
}

#[derive(Default)]
struct Sinks {
    tracer: Option<Arc<Tracer>>,
    log: Option<Arc<RequestLog>>,
}

impl Sinks {
    /// Flags come first, then Triton's or BentoML's settings, then the environment.
    fn new(flags: &TelemetryFlags, tracing: Tracing, log: Option<RequestLog>) -> Result<Self> {
        let tracer = flags.tracing().or(tracing).start()?.map(Arc::new);
        Ok(Self { tracer, log: flags.request_log().or(log).map(Arc::new) })
    }
}

impl Telemetry {
    pub fn start(flags: TelemetryFlags, triton: Tracing) -> Result<Self> {
        Ok(Self { at_start: Sinks::new(&flags, triton, None)?, flags, for_service: OnceLock::new() })
    }

    /// Acts on the `tracing` and `logging` settings of the first service that has any.
    pub fn adopt_service_settings(&self, server: &Server) -> Result<()> {
        if let Some((tracing, log)) = bentoml::settings(server)? {
            let sinks = Sinks::new(&self.flags, tracing, log)?;
            self.for_service.get_or_init(|| sinks);
        }
        Ok(())
    }

    /// Gives a request its id, and decides whether to record it. Probes and scrapes never are, since they
    /// would outnumber everything else.
    #[inline]
    pub fn observe(&self, request: &Request, client: Option<SocketAddr>, is_probe: bool) -> Observation {
        let id = RequestId::of(request.headers());
        let guard = match self.for_service.get().unwrap_or(&self.at_start) {
            Sinks { tracer: None, log: None } => None,
            _ if is_probe => None,
            sinks => sinks.record(request, client, &id),
        };
        Observation { id, guard, client: None }
    }

    /// Sends the spans that are still in memory. Called once, after the last request.
    pub fn close(&self) {
        let all = self.for_service.get().into_iter().chain([&self.at_start]);
        all.filter_map(|sinks| sinks.tracer.as_ref()).for_each(|tracer| tracer.close());
    }
}

impl Sinks {
    fn record(
        &self,
        request: &Request,
        client: Option<SocketAddr>,
        id: &RequestId,
    ) -> Option<Box<RequestGuard>> {
        let spans = self.tracer.as_ref().and_then(|tracer| tracer.sample(request));
        let entry = self.log.as_ref().and_then(|log| log.entry(request));
        (spans.is_some() || entry.is_some())
            .then(|| RequestGuard::new(RequestRecord::new(request, client, id, spans, entry)))
    }
}
