//! The routes of MLflow's scoring server, and of the platform that the server runs on.

use std::sync::Arc;

use infermux_engine::Model;
use serde_json::{Map, Value, json};

use super::Document;
use super::routes::{operation, parameters};

/// The platforms that are switched on.
#[derive(Debug, Clone, Default)]
pub struct Platforms {
    pub sagemaker: bool,
    /// The paths of its health route and its predict route.
    pub vertex_ai: Option<(String, String)>,
}

/// As in `routes`, but with the method apart.
type Route<'a> = (&'a str, &'a str, &'a str, &'a str, &'a str);

#[rustfmt::skip]
const MLFLOW: &[Route<'static>] = &[
    ("post", "/invocations?model&version", "Predict, with the only model or the one named", "MlflowRequest", "Predictions"),
    ("get", "/ping", "Whether the server is ready", "", ""),
    ("get", "/version", "The release of MLflow whose protocol this is", "", ""),
];

#[rustfmt::skip]
const SAGEMAKER: &[Route<'static>] = &[
    ("post", "/invocations", "Infer with the default model, in the API that the body is written for", "Any", "Any"),
    ("get", "/ping", "Whether the container is healthy", "", ""),
    ("get", "/models", "The models of a multi-model endpoint", "", "Object"),
    ("post", "/models", "Load a model", "SageMakerLoadRequest", ""),
    ("get", "/models/{model}", "A loaded model's folder", "", "Object"),
    ("delete", "/models/{model}", "Unload a model", "", ""),
    ("post", "/models/{model}/invoke", "Infer, as at /invocations", "Any", "Any"),
];

/// In the router's order, so that a path which two have goes to the same one.
pub fn add(document: &mut Document, models: &[Arc<Model>], platforms: &Platforms) {
    if let Some((health, predict)) = &platforms.vertex_ai {
        let routes = [
            ("get", health.as_str(), "Whether the default model is ready", "", ""),
            ("post", predict.as_str(), "Infer, in the API that the body is written for", "Any", "Any"),
        ];
        add_group(document, "Vertex AI", "The routes that it has chosen.", &routes);
    }
    // A service's middleware gets `/ping` and `/invocations`.
    if models.iter().any(|model| model.interface().service().is_some_and(|it| it.has_middleware())) {
        return;
    }
    if platforms.sagemaker {
        add_group(document, "SageMaker", "What it asks of a container.", SAGEMAKER);
    }
    add_group(document, "MLflow", "Its scoring server, for any model.", MLFLOW);
}

fn add_group(document: &mut Document, tag: &str, about: &str, routes: &[Route<'_>]) {
    document.tags.push(json!({ "name": tag, "description": about }));
    let mut items = Map::new();
    for &(method, target, summary, body, answer) in routes {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let operation = operation(tag, &(target, summary, body, answer), parameters(path, query, None));
        items.entry(path).or_insert(Value::Null)[method] = operation;
    }
    items.into_iter().for_each(|(path, item)| document.add_path(path, &item));
}
