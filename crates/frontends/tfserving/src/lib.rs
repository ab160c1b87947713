//! TensorFlow Serving's REST and gRPC APIs, over any model.
//!
//! Errors begin with TensorFlow Serving's own words, which clients match on, and go on to a hint.

pub mod config;
mod counting;
mod examples;
mod grpc;
mod metrics;
mod rest;
mod status;
mod target;

use std::sync::Arc;
use std::time::Duration;

use infermux_engine::access::Key;
use infermux_engine::{Code, Server};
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
    /// Stands in for TensorFlow Serving: claims all of `/v1/`, does not repeat `results` as
    /// `result`, the name that the published description gives it, and leaves KServe's fields out of a status.
    pub stands_in: bool,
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
            stands_in: false,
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

    pub fn seen_by(&self, key: &Key) -> Self {
        Self {
            server: self.server.seen_by(key),
            options: self.options.clone(),
            metrics: self.metrics.clone(),
        }
    }

    /// Whether `path` is one of this API's, in REST or gRPC.
    pub fn claims(&self, path: &str) -> bool {
        rest::claims(path)
            || (self.options.stands_in && path.starts_with("/v1/"))
            || path.starts_with("/tensorflow.serving.")
            || self.options.monitoring_path.as_deref() == Some(path)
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
