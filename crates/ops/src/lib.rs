//! What operators and their tools ask of the server: metrics, health, statuses and reflection.

mod health;
mod metrics;
mod performance;
mod reflection;

use std::sync::Arc;

use http::{HeaderValue, StatusCode};
use infermux_core::access::{Key, Operation};
use infermux_core::{Code, Error, Result, Server, VersionChoice, VersionStatus};
use infermux_web::{Request, Response, empty, json, respond};
use serde_json::{Value, json};
use tonic::codegen::Service;
use tonic_health::pb::health_server::HealthServer;

const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";
const PREFIX: &str = "/_infermux";

#[derive(Debug, Clone)]
pub struct Options {
    /// The `nv_cpu_*` gauges.
    pub machine_metrics: bool,
    /// The `nv_gpu_*` gauges.
    pub gpu_metrics: bool,
    /// The `nv_inference_*_duration_us` counters.
    pub duration_counters: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { machine_metrics: true, gpu_metrics: true, duration_counters: true }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Page {
    Index,
    Metrics,
    Models,
    Performance,
    Live,
    Ready,
}

impl Page {
    pub fn operation(self) -> Operation {
        match self {
            Self::Index => Operation::Static,
            Self::Metrics => Operation::Metrics,
            Self::Models => Operation::Index,
            Self::Performance => Operation::Statistics,
            Self::Live | Self::Ready => Operation::Health,
        }
    }
}

#[derive(Clone)]
pub struct Api {
    server: Server,
    metrics: Arc<metrics::Metrics>,
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        Self { server, metrics: metrics::Metrics::new(options).into() }
    }

    pub fn seen_by(&self, key: &Key) -> Self {
        Self { server: self.server.seen_by(key), ..self.clone() }
    }

    /// Every page answers under `/_infermux/`, where no service's own routes can hide it.
    pub fn page(&self, path: &str) -> Option<Page> {
        match path.strip_prefix(PREFIX).map_or((false, path), |rest| (true, rest)) {
            (_, "/") | (true, "") => Some(Page::Index),
            (_, "/metrics") => Some(Page::Metrics),
            (true, "/models") => Some(Page::Models),
            (true, "/performance") => Some(Page::Performance),
            (true, "/live") => Some(Page::Live),
            (true, "/ready") => Some(Page::Ready),
            _ => None,
        }
    }

    pub async fn http(&self, page: Page) -> Response {
        let verdict = |is_well| empty(if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
        let document = |value: Value| json(StatusCode::OK, format!("{value:#}\n"));
        match page {
            Page::Live => verdict(self.server.is_live()),
            Page::Ready => verdict(self.server.is_ready()),
            Page::Metrics => {
                let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
                respond(StatusCode::OK, kind, self.metrics.render(&self.server).await)
            }
            Page::Models => {
                document(self.server.statuses(None).iter().map(|row| self.describe(row)).collect())
            }
            Page::Performance => {
                let models = self.server.ready_models();
                let describe = move || models.iter().map(|model| performance::describe(model)).collect();
                document(tokio::task::spawn_blocking(describe).await.unwrap_or_default())
            }
            Page::Index => document(json!({
                "name": "infermux",
                "version": env!("CARGO_PKG_VERSION"),
                "routes": (["models", "performance", "metrics", "live", "ready"].map(|page| format!("{PREFIX}/{page}"))),
            })),
        }
    }

    pub async fn grpc(&self, request: Request) -> Result<Response> {
        let path = request.uri().path();
        let Ok(response) = if path.starts_with(HEALTH_SERVICE) {
            HealthServer::new(health::Health(self.server.clone())).call(request).await
        } else if path.starts_with(reflection::SERVICES) {
            Ok(reflection::call(request).await?)
        } else {
            return Err(Error::new(Code::Unimplemented, format!("there is no gRPC method {path:.256}")));
        };
        Ok(response.map(Into::into))
    }

    fn describe(&self, status: &VersionStatus) -> Value {
        let version = status.version.map(VersionChoice::Number);
        let model = version.and_then(|version| self.server.ready_model(&status.name, &version).ok());
        json!({
            "name": &*status.name,
            "version": status.version,
            "state": status.state.name(),
            "engine": model.as_ref().map(|model| model.engine()),
            "batching": model.as_ref().map(|model| model.batching_summary()),
            "error": status.error.as_ref().map(Error::to_string),
        })
    }
}
