//! `POST …/infer`

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use infermux_engine::{Error, Model, RequestCount, Result, Stage};
use infermux_tensor::json::{Dialect, Reader};
use infermux_web::compression::Encoding;
use infermux_web::{Body, Incoming, Response, offload, photos, respond, rows, to_utf8};

use super::decode;
use super::encode::{self, Encoded};
use super::route::ModelPath;
use crate::State;
use crate::inference::{Inference, Outputs, RequestContext, Running};
use crate::trace::Transport;

/// How many bytes of the body are JSON, before the binary tensors.
pub(super) const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

pub(super) async fn answer(
    state: &State,
    path: ModelPath<'_>,
    head: &Parts,
    body: Incoming,
    count: &mut RequestCount<'_>,
) -> Result<Response> {
    let (running, headers) = (submit(state, path, head, body).await?, &head.headers);
    count.reached(&running.outputs.model);
    let style = encode::style(&state.options);
    let is_csv = rows::wants_csv(headers);
    let encode = move |outputs: &Outputs, response| match is_csv {
        true => encode::csv(outputs, response),
        false => encode::answer(outputs, response, style),
    };
    let (Encoded { json, binary }, _trace) = running.answer(true, encode).await?;

    let json_length = binary.is_some().then(|| HeaderValue::from(json.len()));
    let encoding = Encoding::accepted(headers);
    let body = match (binary, encoding) {
        (None, None) => Body::from(json),
        (binary, None) => Body::chunks(encode::join(json, binary)),
        (binary, Some(encoding)) => Box::pin(encoding.compress(encode::join(json, binary))).await?.into(),
    };
    let mut response = match json_length {
        None if is_csv => respond(StatusCode::OK, rows::CSV, body),
        None => infermux_web::json(StatusCode::OK, body),
        Some(length) => {
            let mut response =
                respond(StatusCode::OK, HeaderValue::from_static("application/octet-stream"), body);
            response.headers_mut().insert(JSON_LENGTH, length);
            response
        }
    };
    if let Some(encoding) = encoding {
        response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
    }
    Ok(response)
}

async fn submit(state: &State, path: ModelPath<'_>, head: &Parts, body: Incoming) -> Result<Running> {
    let (trace, headers) = (state.tracer.begin(Transport::Http), &head.headers);
    let protocol = &state.options.http;
    let mut body = super::body::read(&state.options, headers, body).await?;
    let model = path.resolve(state).await?;

    let (decoding, limit) = (Instant::now(), protocol.max_request_bytes);
    let (mut inference, model) = match json_length(headers, body.len())? {
        Some(0) => (decode::raw(model.name(), &model.signatures()[0], body)?, model),
        None if photos::is_body(headers, &body) => {
            (Box::pin(super::photos::decode(&model, head, body)).await?, model)
        }
        None if let Some(format) = rows::format_of_body(headers, &body) => {
            (Box::pin(rows::read_body(Arc::clone(&model), body, format, headers, limit)).await?.into(), model)
        }
        length => {
            let tail = body.split_off(length.unwrap_or(body.len()));
            offload(body.len(), move || Ok((decode_json(&model, body, tail, limit)?, model))).await?
        }
    };
    model.record(Stage::Decode, decoding);
    inference.identify();
    let context = RequestContext { headers, protocol, deadline: None, trace, streams: false };
    inference.submit(state, model, context).await
}

/// A V2 request, or failing that a table.
fn decode_json(model: &Model, json: Bytes, tail: Bytes, limit: usize) -> Result<Inference> {
    let (json, is_table) = (to_utf8(json), model.interface().table().is_some());
    // V2 has no way to spell a file in JSON, so TensorFlow Serving's is taken.
    let dialect = if photos::are_in_json(model, &json) { Dialect::TensorFlow } else { Dialect::V2 };
    decode::request(&model.signatures()[0], is_table, Reader::new(&json, dialect), tail)
        .map_err(|refused| photos::explain(model, &json, refused))
        .or_else(|refused| rows::read_instead(model, &json, &["inputs"], refused, limit).map(Inference::from))
}

fn json_length(headers: &HeaderMap, body_length: usize) -> Result<Option<usize>> {
    let Some(value) = headers.get(JSON_LENGTH) else { return Ok(None) };
    let length =
        value.to_str().ok().and_then(|text| text.parse().ok()).filter(|&length| length <= body_length);
    length.map(Some).ok_or_else(|| {
        Error::invalid(format!(
            "Inference-Header-Content-Length must be a number from 0 to the body's {body_length} bytes, but \
             {value:?} came"
        ))
    })
}
