//! What a service's worker says of it: `infermux._service.worker` writes this.

use infermux_engine::Model;
use infermux_web::cors::CorsSettings;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
pub struct Description {
    pub name: String,
    pub bento_name: String,
    pub bento_version: String,
    /// BentoML's two styles differ in their request ids and metric labels.
    pub is_class_style: bool,
    /// Empty, or a path with no slash at its end.
    pub prefix: String,
    pub apis: Vec<ApiDescription>,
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
    pub openapi: String,
}

#[derive(Debug, Default, Deserialize)]
pub struct ApiDescription {
    pub route: String,
    pub signature: usize,
    /// Of an answer that has no head.
    pub content_type: String,
    pub is_task: bool,
    pub is_async: bool,
    pub max_latency_ms: Option<f64>,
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

/// Which of `ready`, `alive` and `metrics` the service has a say in.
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

impl Description {
    pub fn has_middleware(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.has_middleware)
    }

    pub fn has_command(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.has_command)
    }

    pub fn of(model: &Model) -> Result<Self, String> {
        let found = model.description::<serde_json::Value>().and_then(|value| value.get("service"));
        Self::deserialize(found.ok_or("it is no service")?).map_err(|error| error.to_string())
    }
}

/// The host and port that a service's own `http` setting asks for.
pub fn listen_address(model: &Model) -> (Option<String>, Option<u16>) {
    Description::of(model).map(|description| (description.host, description.port)).unwrap_or_default()
}
