//! The OpenAPI 3.1 document of the running server. It is made when asked for, from what is loaded.

mod models;
mod platforms;
mod routes;
mod services;

use std::collections::HashSet;
use std::sync::Arc;

use infermux_engine::{Code, Error, Model, Result, Server};
use infermux_tensor::Name;
use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use url::form_urlencoded;

pub use self::platforms::Platforms;
use crate::Base;
use crate::describe::{Protocol, entries};

/// A longer example is a link, so that the document stays small whatever the models take.
const MAX_INLINE_BYTES: usize = 4096;
/// In the link to an example, in place of a [`Protocol`]'s name.
const OWN_ROUTE: &str = "service";

struct Document {
    base: Base,
    tags: Vec<Value>,
    schemas: Map<String, Value>,
    /// Each is kept as text, since a thousand models' trees would take tens of megabytes.
    paths: Vec<(String, Box<RawValue>)>,
    taken: HashSet<String>,
}

/// `models` are by name and rising version. `services` are in the order in which they claim routes.
pub fn document(
    server: &Server,
    mut models: Vec<Arc<Model>>,
    services: &[Name],
    platforms: &Platforms,
    base: Base,
) -> Result<String> {
    models.retain(|model| server.is_default(model));
    let has_text = models.iter().any(|model| model.interface().takes_text());

    let mut document = Document {
        base,
        tags: routes::tags(models.iter().any(|model| services.contains(model.name())), has_text),
        schemas: serde_json::from_str(include_str!("schemas.json")).map_err(unwritable)?,
        paths: Vec::new(),
        taken: HashSet::new(),
    };
    for model in services.iter().filter_map(|name| models.iter().find(|model| model.name() == name)) {
        services::add(&mut document, model);
    }
    for model in &models {
        models::add(&mut document, server, model);
    }
    platforms::add(&mut document, &models, platforms);
    routes::add(&mut document, server, models.first().map(|model| &**model), has_text);
    document.text()
}

/// The body that an example's link stands for.
pub fn example(server: &Server, model: &Model, api: &str, signature: &str) -> Result<String> {
    let body = match Protocol::ALL.into_iter().find(|protocol| protocol.name() == api) {
        Some(protocol) => (entries(server, model).iter())
            .find(|entry| entry.signature.name == signature && entry.supports(protocol))
            .and_then(|entry| entry.example(protocol)),
        None => (model.interface().service().filter(|_| api == OWN_ROUTE))
            .and_then(|service| service.apis.iter().find(|it| it.name == signature)?.example.clone()),
    };
    let missing = || Error::new(Code::NotFound, format!("model '{}' has no such example", model.name()));
    body.ok_or_else(|| missing().with_hint("follow an `externalValue` of /openapi.json"))
}

impl Document {
    /// The first to claim a path keeps it, as in the server's own table.
    fn add_path(&mut self, path: String, item: &Value) {
        if self.taken.insert(path.clone()) {
            self.paths.extend(to_raw_value(item).ok().map(|item| (path, item)));
        }
    }

    /// An Example Object for `body`, which is what [`example`] gives for the same arguments.
    fn example(&self, body: &str, model: &Model, protocol: &str, signature: &str) -> Value {
        if body.len() <= MAX_INLINE_BYTES {
            return json!({ "value": serde_json::from_str::<Value>(body).unwrap_or_default() });
        }
        let pairs = [("model", &**model.name()), ("api", protocol), ("signature", signature)];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        json!({ "externalValue": format!("{}example?{query}", self.base.own_folder()) })
    }

    fn text(self) -> Result<String> {
        #[derive(Serialize)]
        struct Whole {
            #[serde(flatten)]
            head: Value,
            paths: Paths,
        }
        struct Paths(Vec<(String, Box<RawValue>)>);
        impl Serialize for Paths {
            fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.iter().map(|(path, item)| (path, item)))
            }
        }
        let head = json!({
            "openapi": "3.1.0",
            "info": {
                "title": "infermux",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "The HTTP APIs of this server, with the models that are loaded now.",
            },
            "servers": [{ "url": self.base.root() }],
            "security": [{}, { "key": [] }],
            "tags": self.tags,
            "components": {
                "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas,
            },
        });
        serde_json::to_string(&Whole { head, paths: Paths(self.paths) }).map_err(unwritable)
    }
}

fn unwritable(error: serde_json::Error) -> Error {
    Error::internal(format!("the OpenAPI document could not be made: {error}"))
}

/// The prefix keeps it apart from the tags of [`routes`], whatever a model is called.
fn model_tag(model: &Model) -> String {
    format!("model {}", model.name())
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{name}") })
}

/// `content` is that of the answer that succeeds.
fn responses(content: Value) -> Value {
    let error = json!({ "application/json": { "schema": reference("Error") } });
    json!({
        "200": { "description": "Success", "content": content },
        "default": { "description": "The cause, and often a hint", "content": error },
    })
}
