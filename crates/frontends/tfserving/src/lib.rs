//! TensorFlow Serving's REST and gRPC APIs, over any model.
//!
//! Errors begin with TensorFlow Serving's own words, which clients match on, and go on to a hint.

pub mod config;
mod examples;
mod grpc;
mod metrics;
mod rest;
mod status;
mod target;

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, Method, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Code, Error, Server};
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response};
use infermux_wire::tensorflow::error::Code as WireCode;

use crate::config::Reloader;
use crate::metrics::Metrics;

pub const DEFAULT_MONITORING_PATH: &str = "/monitoring/prometheus/metrics";

/// How much a message may grow as values and contexts are repeated to fill its tensors.
const MAX_GROWTH: usize = 256 << 20;

#[derive(Clone)]
pub struct Options {
    pub max_request_bytes: usize,
    /// The limit for gRPC, if it is another.
    pub max_message_bytes: Option<usize>,
    /// How long a REST call may take.
    pub rest_timeout: Option<Duration>,
    pub cors: bool,
    /// Answers Predict in `tensor_content`, which clients that read `float_val` do not see.
    pub tensor_content: bool,
    /// Makes Classify and Regress insist on their own `method_name`.
    pub check_method_name: bool,
    /// Set under `tensorflow_model_server`: claims all of `/v1/`, does not repeat `results` as
    /// `result`, the name that the published description gives it, and leaves KServe's fields out of a status.
    pub is_drop_in: bool,
    /// Lists the models at `/v1/models`, and answers 503 for one that is not ready, as KServe V1 does.
    pub is_kserve_v1: bool,
    /// Where the page of metrics is. Without one, none are kept.
    pub monitoring_path: Option<String>,
    /// Lets clients replace the list of models.
    pub reloader: Option<Reloader>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_request_bytes: infermux_web::DEFAULT_BODY_LIMIT,
            max_message_bytes: None,
            rest_timeout: None,
            cors: false,
            tensor_content: false,
            check_method_name: false,
            is_drop_in: false,
            is_kserve_v1: false,
            monitoring_path: Some(DEFAULT_MONITORING_PATH.to_owned()),
            reloader: None,
        }
    }
}

#[derive(Clone)]
pub struct Api {
    server: Server,
    options: Arc<Options>,
    metrics: Option<Arc<Metrics>>,
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        let metrics = options.monitoring_path.as_ref().map(|_| Arc::new(Metrics::new(server.clone())));
        Self { server, options: options.into(), metrics }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The path is parsed only after the body has been read, since a malformed one is answered then.
    Rest,
    Grpc(Operation),
    Metrics,
}

impl FrontEnd for Api {
    type Route = Route;

    fn route(&self, request: &Request, _: Offer) -> Option<Route> {
        let path = request.uri().path();
        if self.options.monitoring_path.as_deref() == Some(path) {
            return Some(Route::Metrics);
        }
        let is_ours = |rest: &&str| self.options.is_kserve_v1 || !matches!(*rest, "" | "/");
        rest::after_prefix(path).filter(is_ours).map(|_| Route::Rest)
    }

    fn route_grpc(&self, path: &str) -> Option<Route> {
        grpc::operation(path).map(Route::Grpc)
    }

    fn fallback(&self, request: &Request) -> Option<Route> {
        let path = request.uri().path();
        (rest::after_prefix(path).is_some() || (self.options.is_drop_in && path.starts_with("/v1/")))
            .then_some(Route::Rest)
    }

    fn access<'a>(&self, route: &'a Route, request: &Request) -> Access<'a> {
        Access::from(match (*route, request.method()) {
            (Route::Grpc(operation), _) => operation,
            (Route::Metrics, _) => Operation::Metrics,
            (Route::Rest, &Method::OPTIONS) => Operation::Static,
            (Route::Rest, &Method::POST) => Operation::Infer,
            (Route::Rest, _) => Operation::Metadata,
        })
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self {
            server: self.server.seen_by(key),
            options: self.options.clone(),
            metrics: self.metrics.clone(),
        }
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        match (route, &self.metrics) {
            (Route::Grpc(_), _) => self.grpc(request).await,
            (Route::Metrics, Some(metrics)) => {
                let text = const { HeaderValue::from_static("text/plain") };
                infermux_web::respond(StatusCode::OK, text, metrics.page(&self.server))
            }
            _ => self.rest(request).await,
        }
    }

    fn count_refusal(&self, route: &Route, request: &Request, error: &Error) {
        let path = request.uri().path();
        match route {
            Route::Grpc(_) => self.count_call(path).fail(error),
            Route::Rest => rest::count_failure(self.count_rest(request.method()), path, error),
            Route::Metrics => {}
        }
    }

    fn allows_origin(&self, route: &Route, _: &str) -> bool {
        self.options.cors && *route == Route::Rest
    }
}

fn wire_code(code: Code) -> WireCode {
    WireCode::try_from(code.grpc_number()).unwrap_or(WireCode::Unknown)
}

/// Names for a hint: `'a', 'b'`.
fn listing<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| format!("'{}'", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// As much of a client's text as an error repeats.
fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
