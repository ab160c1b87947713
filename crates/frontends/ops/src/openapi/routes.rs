//! The routes that are the same whatever is served.

use infermux_engine::{Model, Server};
use serde_json::{Map, Value, json};

use super::{Document, reference, responses};

pub const BENTOML: &str = "BentoML";

/// The method and the path, with any query parameters; a summary; and the names in `schemas.json`
/// of the body and the answer. In a path, `[…]` may be left out.
type Route = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
const KSERVE: &[Route] = &[
    ("get /v2", "The server's name, version and extensions", "", "ServerMetadata"),
    ("get /v2/health/live", "Whether the server is alive", "", ""),
    ("get /v2/health/ready", "Whether the server is ready", "", ""),
    ("get /v2/models/{model}[/versions/{version}]?signature_name", "A model's inputs and outputs", "", "ModelMetadata"),
    ("get /v2/models/{model}[/versions/{version}]/ready", "Whether a model is ready", "", ""),
    ("get /v2/models/{model}[/versions/{version}]/config", "A model's configuration", "", "Object"),
    ("get /v2/models/{model}[/versions/{version}]/stats", "A model's statistics", "", "Statistics"),
    ("get /v2/models/stats", "Every model's statistics", "", "Statistics"),
    ("post /v2/models/{model}[/versions/{version}]/infer", "Infer", "InferRequest", "InferResponse"),
    ("post /v2/models/{model}[/versions/{version}]/generate", "Infer, with a flat object", "GenerateRequest", "Object"),
    ("post /v2/models/{model}[/versions/{version}]/generate_stream", "Stream answers", "GenerateRequest", "text/event-stream"),
    ("post /v2/repository/index", "The models and their states", "IndexRequest", "Index"),
    ("get /v2[/models/{model}]/trace/setting", "The trace settings", "", "Object"),
    ("post /v2[/models/{model}]/trace/setting", "Change the trace settings", "TraceSettings", "Object"),
    ("get /v2/logging", "The log settings", "", "LogSettings"),
    ("post /v2/logging", "Change the log settings", "LogSettings", "LogSettings"),
    ("get /v2/systemsharedmemory[/region/{region}]/status", "Shared-memory regions", "", "List"),
    ("post /v2/systemsharedmemory/region/{region}/register", "Register shared memory", "Region", ""),
    ("post /v2/systemsharedmemory[/region/{region}]/unregister", "Unregister shared memory", "", ""),
    ("get /v2/cudasharedmemory[/region/{region}]/status", "CUDA regions", "", "List"),
    ("post /v2/cudasharedmemory/region/{region}/register", "Register CUDA memory", "CudaRegion", ""),
    ("post /v2/cudasharedmemory[/region/{region}]/unregister", "Unregister CUDA memory", "", ""),
];

#[rustfmt::skip]
const CONTROL: &[Route] = &[
    ("post /v2/repository/models/{model}/load", "Load or reload a model", "LoadRequest", ""),
    ("post /v2/repository/models/{model}/unload", "Unload a model", "UnloadRequest", ""),
];

#[rustfmt::skip]
const TENSORFLOW: &[Route] = &[
    ("get /v1/models/{model}[/versions/{version}]", "The states of a model's versions", "", "ModelStatus"),
    ("get /v1/models/{model}[/versions/{version}]/metadata", "A model's signatures", "", "Object"),
    ("post /v1/models/{model}[/versions/{version}]:predict", "Predict", "PredictRequest", "PredictResponse"),
    ("post /v1/models/{model}[/versions/{version}]:classify", "Classify examples", "ExamplesRequest", "Results"),
    ("post /v1/models/{model}[/versions/{version}]:regress", "Regress examples", "ExamplesRequest", "Results"),
    ("get /v1/models/{model}/labels/{label}", "The state of a labelled version", "", "ModelStatus"),
    ("get /v1/models/{model}/labels/{label}/metadata", "A labelled version's signatures", "", "Object"),
    ("post /v1/models/{model}/labels/{label}:predict", "Predict", "PredictRequest", "PredictResponse"),
    ("post /v1/models/{model}/labels/{label}:classify", "Classify examples", "ExamplesRequest", "Results"),
    ("post /v1/models/{model}/labels/{label}:regress", "Regress examples", "ExamplesRequest", "Results"),
];

#[rustfmt::skip]
const TEXT: &[Route] = &[
    ("post /v1/chat/completions", "Chat with a language model, as OpenAI does", "ChatRequest", "Object"),
    ("post /v1/completions", "Have a language model continue a text", "CompletionRequest", "Object"),
    ("post /v1/embeddings", "Embed texts, as OpenAI does", "EmbeddingsRequest", "Object"),
    ("get /openai/v1/models", "The text and language models", "", "Object"),
    ("post /v2/rerank", "Rank documents for a query, as Cohere does", "RerankRequest", "Object"),
    ("post /embed", "Embed texts", "TextsRequest", "Any"),
    ("post /predict", "Classify a text, or a pair", "TextsRequest", "Any"),
    ("post /tokenize", "Split texts into tokens", "TextsRequest", "Any"),
    ("get /info?model", "A text model's kind and limits", "", "Object"),
];
const TEXT_GROUP: (&str, &str) = ("Text", "The APIs of OpenAI, Cohere and Text Embeddings Inference.");

#[rustfmt::skip]
const OWN: &[Route] = &[
    ("get /_infermux/live", "Whether the server is alive", "", ""),
    ("get /_infermux/ready", "Whether the server is ready", "", ""),
    ("get /_infermux/metrics", "Metrics, for Prometheus", "", "text/plain"),
    ("get /_infermux/models", "Every version, its state, and why it failed", "", "Versions"),
    ("get /_infermux/performance?model", "Where time goes, and why batches are their size", "", "List"),
    ("get /_infermux/rollouts", "Every rollout's state", "", "List"),
    ("get /_infermux/rollouts/{model}?tensors", "A rollout's state, evidence and reason", "", "Object"),
    ("post /_infermux/rollouts/{model}/promote?version&content", "Make the candidate the stable version", "", "Object"),
    ("post /_infermux/rollouts/{model}/reject?version&content", "Take the candidate out of service", "", "Object"),
    ("get /_infermux/overview", "The models, as the console lists them", "", "Object"),
    ("get /_infermux/traffic?model", "Counts of requests since the start, over all models or one", "", "Object"),
    ("get /_infermux/details?{model}&version", "How to call a model", "", "Object"),
    ("get /_infermux/example?{model}&{api}&signature", "The body of an example that is too long for this document", "", "Any"),
    ("get /_infermux/openapi.json?model", "This document, or its part for one model", "", "Object"),
];

#[rustfmt::skip]
const GROUPS: [(&str, &str, &[Route]); 3] = [
    ("KServe V2", "With Triton's extensions, for any model.", KSERVE),
    ("TensorFlow Serving", "Its REST API, for any model.", TENSORFLOW),
    ("infermux", "This server's own routes.", OWN),
];

pub fn tags(has_services: bool, has_text: bool) -> Vec<Value> {
    let bentoml =
        has_services.then_some((BENTOML, "The routes that every service has. Its APIs are under its name."));
    let tags = GROUPS
        .iter()
        .map(|&(name, about, _)| (name, about))
        .chain(has_text.then_some(TEXT_GROUP))
        .chain(bentoml);
    tags.map(|(name, about)| json!({ "name": name, "description": about })).collect()
}

/// `sample` is the model that examples name.
pub fn add(document: &mut Document, server: &Server, sample: Option<&Model>, has_text: bool) {
    let text = has_text.then_some((TEXT_GROUP.0, TEXT));
    let control = server.may_control().then_some((GROUPS[0].0, CONTROL));
    let mut items = Map::new();
    for (tag, routes) in GROUPS.iter().map(|&(tag, _, routes)| (tag, routes)).chain(control).chain(text) {
        for route in routes {
            let (method, target) = route.0.split_once(' ').unwrap_or_default();
            let (pattern, query) = target.split_once('?').unwrap_or((target, ""));
            for path in spellings(pattern) {
                // Only GET routes get an example model name, so that one click cannot change a model. The
                // example may have no rollout.
                let sample = sample.filter(|_| method == "get" && !path.contains("/rollouts/"));
                let operation = operation(tag, route, parameters(&path, query, sample));
                items.entry(path).or_insert(Value::Null)[method] = operation;
            }
        }
    }
    items.into_iter().for_each(|(path, item)| document.add_path(path, &item));
}

fn spellings(pattern: &str) -> Vec<String> {
    match pattern.split(['[', ']']).collect::<Vec<_>>()[..] {
        [start, optional, end] => vec![format!("{start}{end}"), format!("{start}{optional}{end}")],
        _ => vec![pattern.to_owned()],
    }
}

pub fn operation(
    tag: &str,
    &(_, summary, body, answer): &(&str, &str, &str, &str),
    parameters: Value,
) -> Value {
    let content = |name: &str| match name {
        "" => json!({}),
        _ if name.contains('/') => json!({ name: { "schema": { "type": "string" } } }),
        _ => json!({ "application/json": { "schema": reference(name) } }),
    };
    let mut operation = json!({ "tags": [tag], "summary": summary, "parameters": parameters });
    if !body.is_empty() {
        operation["requestBody"] = json!({ "content": content(body) });
    }
    operation["responses"] = responses(content(answer));
    operation
}

/// A name in braces is required.
pub fn parameters(path: &str, query: &str, sample: Option<&Model>) -> Value {
    let in_path = path.split(['/', ':']).filter(|part| part.starts_with('{')).map(|name| (name, "path"));
    let in_query = query.split('&').filter(|name| !name.is_empty()).map(|name| (name, "query"));
    let parameter = |(written, base): (&str, &str)| {
        let name = written.trim_matches(['{', '}']);
        let (schema, example) = match name {
            "version" => (json!({ "type": "integer", "minimum": 0 }), sample.map(|it| json!(it.version()))),
            "model" => (json!({ "type": "string" }), sample.map(|it| json!(&**it.name()))),
            "tensors" => (json!({ "type": "boolean" }), None),
            "api" => (json!({ "enum": ["infer", "generate_stream", "predict", super::OWN_ROUTE] }), None),
            _ => (json!({ "type": "string" }), None),
        };
        let mut parameter =
            json!({ "name": name, "in": base, "required": name != written, "schema": schema });
        if let Some(example) = example.filter(|_| name != written) {
            parameter["example"] = example;
        }
        parameter
    };
    in_path.chain(in_query).map(parameter).collect()
}
