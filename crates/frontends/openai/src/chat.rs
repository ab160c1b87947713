//! OpenAI's chat and completions. Only `model` is read here: the rest of the body is the engine's.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::CACHE_CONTROL;
use http::{HeaderValue, StatusCode};
use infermux_engine::{Code, Error, Message, ModelHandle, Payload, Reply, RequestCount, Result, Server};
use infermux_web::{Body, Request, Response, offload, read_body, respond, to_utf8};

use crate::Api;
use crate::errors::{WRONG_KIND, openai_body};
use crate::fields::Fields;

impl Api {
    pub(crate) async fn generate(
        &self,
        signature: &str,
        request: Request,
        count: &mut RequestCount<'_>,
    ) -> Result<Response> {
        let (head, body) = request.into_parts();
        let body = to_utf8(read_body(&head.headers, body, self.options.max_request_bytes).await?);
        let (name, body) = offload(body.len(), move || {
            let name = Fields::parse(&body)?.get::<String>("model")?;
            Ok((name, body))
        })
        .await?;
        let model = self.choose_model(name.as_deref(), signature, count).await?;
        answer(&self.server, &model, signature, body, count).await
    }
}

/// Gives JSON, or an event stream that takes `count` with it.
async fn answer(
    server: &Server,
    model: &ModelHandle,
    signature: &str,
    body: Bytes,
    count: &mut RequestCount<'_>,
) -> Result<Response> {
    let signature = model.spec().signature_named(signature);
    let Some(signature) = signature.filter(|_| model.interface().chat().is_some()) else {
        let message = format!("model '{}' is not a language model", model.name());
        return Err(Error::new(WRONG_KIND, message)
            .with_hint("name a model that was served from a .gguf file or a generative model's folder"));
    };
    let payload = Payload::Opaque(Message { head: Bytes::new(), body });
    let mut reply =
        server.infer(model, infermux_engine::Request { signature, payload, ..Default::default() });

    // The first response fixes the status.
    let first = reply.next().await.transpose().map_err(as_rate_limit)?.unwrap_or_default();
    let first = match first.payload {
        Payload::Opaque(whole) if first.is_final => {
            return Ok(infermux_web::json(StatusCode::OK, whole.body));
        }
        Payload::Opaque(part) => part.body,
        _ => event(infermux_sse::DONE),
    };
    let later = stream::unfold((reply, count.detach()), |(mut reply, mut count)| async move {
        let events = next_events(&mut reply, &mut count).await?;
        Some((Ok(events), (reply, count)))
    });
    let body = Body::stream(stream::iter([Ok(first)]).chain(later));
    let mut response = respond(StatusCode::OK, HeaderValue::from_static("text/event-stream"), body);
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Otherwise nginx would hold the tokens back until its buffer is full.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

async fn next_events(reply: &mut Reply, count: &mut RequestCount<'static>) -> Option<Bytes> {
    Some(match reply.next().await?.map(|response| response.payload) {
        Ok(Payload::Opaque(part)) => part.body,
        Ok(_) => {
            count.finish(StatusCode::OK.as_u16());
            event(infermux_sse::DONE)
        }
        Err(error) => {
            count.fail(&error);
            event(openai_body(&error).to_string().as_bytes())
        }
    })
}

fn event(data: &[u8]) -> Bytes {
    let mut event = Vec::new();
    infermux_sse::write(&mut event, data);
    event.into()
}

/// OpenAI's clients expect 429 from a full queue.
fn as_rate_limit(error: Error) -> Error {
    match error.code() {
        Code::Overloaded => Error::new(Code::ResourceExhausted, error.message()).with_any_hint(error.hint()),
        _ => error,
    }
}
