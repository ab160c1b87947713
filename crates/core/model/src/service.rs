//! What a service's worker says of it: `infermux._service.worker` writes this.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
pub struct ServiceInfo {
    pub name: String,
    pub bento_name: String,
    pub bento_version: String,
    /// BentoML's two styles differ in their request ids and metric labels.
    pub is_class_style: bool,
    /// Empty, or a path with no slash at its end.
    pub prefix: String,
    pub apis: Vec<ApiInfo>,
    pub application: Option<Application>,
    pub hooks: Option<Hooks>,
    /// Seconds until a response must have begun.
    pub timeout: f64,
    /// As the service spelled it, for the error's text.
    pub timeout_text: String,
    /// How many plain functions a worker runs at once.
    pub threads: usize,
    pub max_concurrency: Option<usize>,
    pub cors: Option<CorsSettings>,
    pub metrics: Option<MetricsSettings>,
    pub live_path: Option<String>,
    pub ready_path: Option<String>,
    pub host: Option<String>,
    pub port: Option<u16>,
    pub schema: String,
    /// The text of its `/docs.json`.
    pub openapi: String,
    pub imports_bentoml: bool,
    /// Whether it runs other services or runners inside its workers.
    pub has_dependencies: bool,
    /// What its workers batch by themselves, in words; empty if nothing.
    pub inner_batching: String,
    /// Its `tracing` and `logging` settings, which `telemetry` checks; null if it has none.
    pub telemetry: serde_json::Value,
}

#[derive(Debug, Default, Deserialize)]
pub struct ApiInfo {
    pub name: String,
    pub route: String,
    pub signature: usize,
    /// Of an answer that has no head.
    pub content_type: String,
    pub is_task: bool,
    pub is_async: bool,
    pub takes_files: bool,
    pub max_latency_ms: Option<f64>,
    /// JSON text: the value of a body that the API's types accept.
    pub example: Option<String>,
    /// The same call, by input.
    #[serde(default)]
    pub tensors: BTreeMap<String, ExampleTensor>,
}

#[derive(Debug, Deserialize)]
pub struct ExampleTensor {
    pub shape: Vec<usize>,
    /// JSON texts, which repeat to fill the shape.
    pub values: Vec<String>,
}

/// The mounted ASGI applications and the middleware.
#[derive(Debug, Default, Deserialize)]
pub struct Application {
    pub signature: usize,
    pub mounts: Vec<String>,
    /// Those that the applications are known to have.
    pub paths: Vec<String>,
    pub has_middleware: bool,
    /// Whether one of the applications is a proxy to the service's command, whose paths are unknown.
    pub has_command: bool,
}

/// Which of `ready`, `alive` and `metrics` the service implements itself.
#[derive(Debug, Deserialize)]
pub struct Hooks {
    pub signature: usize,
    pub questions: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct MetricsSettings {
    pub namespace: String,
    pub buckets: Vec<f64>,
}

#[derive(Debug, Default, Clone, Deserialize)]
pub struct CorsSettings {
    pub origins: Vec<String>,
    pub origin_pattern: Option<String>,
    pub methods: Vec<String>,
    pub headers: Vec<String>,
    pub exposed: Vec<String>,
    pub credentials: bool,
    pub max_age: u64,
}

impl ServiceInfo {
    pub fn has_middleware(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.has_middleware)
    }

    pub fn has_command(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.has_command)
    }
}
