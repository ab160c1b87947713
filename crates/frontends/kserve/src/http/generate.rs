//! `POST …/generate` and `…/generate_stream`: flat objects in and out, for text models.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, StatusCode};
use infermux_engine::{Code, Error, Model, Payload, Reply, RequestCount, Result, TensorSpec};
use infermux_tensor::json::{Builder, Dialect, Elements, Kind, Reader, Style, write_string};
use infermux_tensor::{Name, NamedTensor};
use infermux_web::{Body, Incoming, Response, offload, respond, to_utf8};

use super::encode;
use super::fields::{at, each_field, parameter, skip, string};
use super::route::ModelPath;
use crate::State;
use crate::inference::{
    Inference, Input, Outputs, RequestContext, Running, SIGNATURE_NAME, about, find_signature, fit_shape,
    has_named_signatures,
};
use crate::parameters::{check_count, pass_on};
use crate::trace::{Trace, Transport};

pub(super) async fn answer(
    state: &State,
    path: ModelPath<'_>,
    streams: bool,
    headers: &HeaderMap,
    body: Incoming,
    count: &mut RequestCount<'_>,
) -> Result<Response> {
    let trace = state.tracer.begin(Transport::Http);
    let protocol = &state.options.http;
    let body = super::body::read(&state.options, headers, body).await?;
    let model = path.resolve(state).await?;
    let (mut inference, model) =
        offload(body.len(), move || Ok((decode(&model, &to_utf8(body))?, model))).await?;
    let context = RequestContext { headers, protocol, deadline: None, trace, streams: true };
    let Running { reply, outputs, trace } = inference.submit(state, model, context).await?;
    count.reached(&outputs.model);
    let is_taken = !reply.is_refusal();
    let mut answers =
        Answers { reply, outputs: Arc::new(outputs), trace, style: encode::style(&state.options) };

    // The first answer fixes the status.
    let first = match answers.next().await.transpose() {
        // The model's own error is an event like its answers. A request that never ran has no stream.
        Err(error) if streams && is_taken && error.code() != Code::Overloaded => {
            let status = super::status_of(&error);
            count.finish(status.as_u16());
            let mut response = events(Some(Err(error)), answers, RequestCount::none());
            *response.status_mut() = status;
            return Ok(response);
        }
        first => first?,
    };
    if streams {
        return Ok(events(first.map(Ok), answers, count.detach()));
    }
    match (first, answers.next().await.transpose()?) {
        (Some(only), None) => Ok(infermux_web::json(StatusCode::OK, only)),
        _ => Err(Error::invalid("generate expects model to produce exactly 1 response")
            .with_hint("use generate_stream for a model that gives more or fewer")),
    }
}

fn events(first: Option<Result<Vec<u8>>>, answers: Answers, count: RequestCount<'static>) -> Response {
    let later = stream::unfold((answers, count), |(mut answers, mut count)| async {
        let answer = answers.next().await;
        match &answer {
            Some(Ok(_)) => {}
            Some(Err(error)) => count.fail(error),
            None => count.finish(StatusCode::OK.as_u16()),
        }
        Some((answer?, (answers, count)))
    });
    let events = stream::iter(first).chain(later).map(|answer| {
        let mut event: Vec<u8> =
            answer.unwrap_or_else(|error| serde_json::json!({"error": error.to_string()}).to_string().into());
        event.splice(..0, *b"data: ");
        event.extend_from_slice(b"\n\n");
        Ok(Bytes::from(event))
    });
    let content_type = HeaderValue::from_static("text/event-stream; charset=utf-8");
    let mut response = respond(StatusCode::OK, content_type, Body::stream(events));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

struct Answers {
    reply: Reply,
    outputs: Arc<Outputs>,
    trace: Option<Box<Trace>>,
    style: Style,
}

impl Answers {
    async fn next(&mut self) -> Option<Result<Vec<u8>>> {
        if self.reply.is_finished() {
            return None;
        }
        let response = match self.reply.next().await? {
            Ok(response) => response,
            Err(error) => return Some(Err(error)),
        };
        if let Some(trace) = &mut self.trace {
            trace.answered(&response);
        }
        if response.is_final && response.payload == Payload::Empty {
            return None;
        }
        let (outputs, style) = (self.outputs.clone(), self.style);
        Some(
            offload(outputs.cost(&response.payload, true), move || write(&outputs, response.payload, style))
                .await,
        )
    }
}

fn write(outputs: &Outputs, payload: Payload, style: Style) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(256);
    encode::open(&mut out, outputs);
    let tensors = outputs.deliver(payload)?;
    let _room = encode::make_room(&mut out, &tensors, style, |_| true)?;
    for NamedTensor { name, tensor } in tensors {
        out.push(b',');
        write_string(&mut out, &name);
        out.push(b':');
        let count = [tensor.element_count()];
        let shape = if count == [1] { &[][..] } else { &count };
        Elements::new(&tensor, style)
            .write(&mut out, shape)
            .map_err(|cause| encode::unwritable(&name, &cause))?;
    }
    out.push(b'}');
    Ok(out)
}

/// A key that names an input is that input; any other is a parameter for the model.
fn decode(model: &Model, json: &[u8]) -> Result<Inference> {
    let mut fields = list_fields(json, model)?;
    let signature = match fields.iter().find(|(key, ..)| key == SIGNATURE_NAME) {
        Some((key, value, _)) if has_named_signatures(model) => {
            find_signature(model, &string(&mut value.clone(), key)?)?
        }
        _ => 0,
    };
    let mut inference = Inference::default();
    for (key, value, is_nested) in &mut fields {
        match model.signatures()[signature].input(key) {
            Some(spec) => input(spec, value, &mut inference)?,
            None if key == "id" => inference.request.id = Name::new(string(value, key)?),
            None if matches!(value.peek(), Ok(Kind::List | Kind::Object)) => {
                let place = if *is_nested { "Converting keyword: 'parameters': " } else { "" };
                return Err(Error::invalid(format!(
                    "{place}parameter '{key:.256}' has invalid type. The model has no such input, and a \
                     parameter is a string, a number or a bool"
                )));
            }
            None => pass_on(&mut inference.request, key, parameter(value, key)?)?,
        }
    }
    Ok(inference)
}

/// Each key of the request and of its `parameters`, with a reader at its value and whether it is the latter's.
fn list_fields<'a>(json: &'a [u8], model: &Model) -> Result<Vec<(Name, Reader<'a>, bool)>> {
    let mut fields = Vec::new();
    let mut note = |key: &[u8], reader: &mut Reader<'a>, is_nested| {
        fields.push((Name::new(String::from_utf8_lossy(key)), reader.clone(), is_nested));
        check_count(fields.len(), "keys").and_then(|()| skip(reader))
    };
    let is_input = model.signatures()[0].input("parameters").is_some();
    let mut reader = Reader::new(json, Dialect::V2);
    each_field(&mut reader, "the request", |key, reader| match key {
        b"parameters" if !is_input => match reader.peek().map_err(at("parameters"))? {
            Kind::Object => each_field(reader, "parameters", |key, reader| note(key, reader, true)),
            _ => Err(Error::invalid("Expected JSON object for keyword: 'parameters'")),
        },
        _ => note(key, reader, false),
    })?;
    reader.finish().map_err(at("the request"))?;
    Ok(fields)
}

fn input(spec: &TensorSpec, reader: &mut Reader<'_>, inference: &mut Inference) -> Result<()> {
    let mut builder = Builder::new(spec.datatype);
    let mut shape = builder.read_nested(reader).map_err(at(&spec.name))?;
    if shape.len() < 2 && spec.dims.is_some() {
        shape = fit_shape(spec.dims.as_deref(), builder.count())
            .map_err(|error| about("input", &spec.name, error))?;
    } else if spec.dims.as_ref().is_some_and(|dims| dims.len() == shape.len() + 1) {
        shape.insert(0, 1);
    }
    let tensor = builder.finish(&shape);
    inference.add_tensor(Input { name: spec.name.clone(), datatype: spec.datatype, shape }, tensor)
}
