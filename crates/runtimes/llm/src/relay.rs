//! Passes an OpenAI request to the engine, and its answer back, changing as little as it can.

use bytes::Bytes;
use infermux_model::{Error, Message, Payload, Response, Result};

use crate::chunks::{Chunks, unreadable};
use crate::executor::Exchange;
use crate::media;
use crate::metrics::Usage;
use crate::object::{Object, quoted};

/// Longer bodies are read off the I/O threads.
const INLINE_BYTES: usize = 192 << 10;

struct Prepared {
    body: Vec<u8>,
    wants_usage: bool,
}

/// A stream's usage is always asked for, since the metrics need it.
fn prepare(body: &[u8], model: &str, allows_media_urls: bool) -> Result<Prepared> {
    str::from_utf8(body).map_err(|_| Error::invalid("the body is not UTF-8"))?;
    let (request, model) = (Object::parse(body)?, quoted(model));
    if !allows_media_urls {
        media::check(&request)?;
    }
    match request.get("stream") {
        None | Some(b"false") => Ok(Prepared { body: request.with(&[("model", &model)]), wants_usage: true }),
        Some(b"true") => {
            let options = request.get("stream_options").map(Object::parse).transpose();
            let options = options.map_err(|error| error.prefixed("`stream_options`: "))?.unwrap_or_default();
            let with_usage = options.with(&[("include_usage", b"true")]);
            Ok(Prepared {
                body: request.with(&[("model", &model), ("stream_options", &with_usage)]),
                wants_usage: matches!(options.get("include_usage"), Some(b"true")),
            })
        }
        Some(_) => Err(Error::invalid("`stream` must be true or false")),
    }
}

fn opaque(body: Vec<u8>) -> Response {
    Payload::Opaque(Message { head: Bytes::new(), body: body.into() }).into()
}

pub async fn run(exchange: &mut Exchange<'_>, path: &str, body: Bytes) -> Result<Response> {
    let shared = exchange.shared;
    let (model, allows_media_urls, size) =
        (shared.engine_model.clone(), shared.allows_media_urls, body.len());
    let work = move || prepare(&body, &model, allows_media_urls);
    let Prepared { body, wants_usage } = match size {
        ..=INLINE_BYTES => work()?,
        _ => tokio::task::spawn_blocking(work)
            .await
            .map_err(|_| Error::internal("the body could not be read"))??,
    };

    let answer = exchange.address.post(path, body).await?;
    if !answer.is_stream {
        let whole = answer.whole().await?;
        let object = Object::parse(&whole).map_err(unreadable)?;
        exchange.meter.usage = Usage::read(&object.value("usage"));
        return Ok(opaque(object.with(&[("model", &shared.quoted_name)])));
    }
    let mut stream = Chunks::new(answer, &shared.quoted_name);
    while let Some(chunks) = stream.next(&mut exchange.meter).await? {
        let mut events = Vec::new();
        // A client that did not ask for the usage may take it that every chunk has a choice.
        for chunk in
            chunks.iter().filter(|chunk| wants_usage || !(chunk.has_usage && chunk.choices.is_empty()))
        {
            infermux_sse::write(&mut events, &chunk.json);
        }
        if !events.is_empty() {
            exchange.send(opaque(events)).await?;
        }
    }
    Ok(Response::default())
}
