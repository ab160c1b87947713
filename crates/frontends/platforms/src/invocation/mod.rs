//! Forwards a request to a platform's one route for inference to the API that its body is written for.

pub mod binary;
mod destination;
mod json;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use infermux_engine::{ApiKind, Error, Model, RequestCount, Result, Server, VersionChoice};
use infermux_tensor::{DataType, Name};
use infermux_web::{Forwarder, Incoming, Request, Response, encode_segment, offload, read_body, to_utf8};

pub use self::destination::Destination;
use self::destination::ModelKind;

#[derive(Clone, Copy)]
pub struct Rules {
    /// Labels the requests that fail before they are forwarded. The others are counted where they arrive.
    pub api: ApiKind,
    pub max_request_bytes: usize,
    /// In place of the one that the body shows.
    pub destination: Option<Destination>,
    /// Whether the platform holds every number as a double, and so may write 1 as `1.0`.
    pub has_only_doubles: bool,
}

/// `name` is the model's, or why there is none.
pub async fn forward(server: &Server, name: Result<Name>, request: Request, rules: Rules) -> Response {
    let mut count = server.count_request(rules.api);
    match prepare(server, name, request, rules, &mut count).await {
        Ok((forwarder, request)) => {
            count.discard();
            forwarder.send(request).await
        }
        Err(error) => {
            count.fail(&error);
            crate::failure(&error)
        }
    }
}

async fn prepare(
    server: &Server,
    name: Result<Name>,
    request: Request,
    rules: Rules,
    count: &mut RequestCount<'_>,
) -> Result<(Forwarder, Request)> {
    let (mut head, body) = request.into_parts();
    // A client that is still sending may never see an early refusal.
    let body = read_body(&head.headers, body, rules.max_request_bytes).await;
    let (name, version) = (name?, VersionChoice::Latest);
    count.asked_for(&name, &version);
    let body = body?;
    let model = server.model(&name, &version).await?;
    count.reached(&model);
    let forwarder =
        head.extensions.remove().ok_or_else(|| Error::internal("the request cannot be forwarded"))?;
    Ok((forwarder, offload(body.len(), move || rewrite(head, body, &model, rules)).await?))
}

fn rewrite(mut head: Parts, body: Bytes, model: &Model, rules: Rules) -> Result<Request> {
    let destination = match rules.destination {
        Some(destination) => destination,
        None => Destination::of(&head.headers, &body, ModelKind::of(model))?,
    };
    let name = encode_segment(model.name());
    let with_integers = |body| match rules.has_only_doubles && takes_integers(model) {
        true => json::without_zero_fractions(&to_utf8(body)).into(),
        false => body,
    };
    let (path, body) = match destination {
        Destination::V2(action) => (format!("/v2/models/{name}/{action}"), body),
        Destination::Table => (format!("/v1/models/{name}:predict"), body),
        Destination::Predict => (format!("/v1/models/{name}:predict"), with_integers(body)),
        Destination::Rows => {
            (format!("/v1/models/{name}:predict"), json::as_instances(&to_utf8(body)).into())
        }
        Destination::Mlflow => {
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            (format!("/invocations?model={name}"), with_integers(body))
        }
        Destination::Text(path) => (path.to_owned(), json::with_model(&to_utf8(body), model.name())?.into()),
    };
    head.uri = path.parse().map_err(|_| Error::invalid("the model's name is too long for a path"))?;
    head.headers.remove(CONTENT_ENCODING);
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    Ok(Request::from_parts(head, Incoming::Read(body)))
}

fn takes_integers(model: &Model) -> bool {
    use DataType::{I8, I16, I32, I64, U8, U16, U32, U64};
    let mut inputs = model.signatures().iter().flat_map(|signature| &signature.inputs);
    inputs.any(|input| matches!(input.datatype, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64))
}

/// The content type's name in lower case, and its parameters from their first `;`.
pub fn content_type(headers: &HeaderMap) -> (String, &str) {
    let written = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (name, parameters) = written.split_at(written.find(';').unwrap_or(written.len()));
    (name.trim().to_ascii_lowercase(), parameters)
}
