//! Reads an engine's streamed answer, and tells one that was cut short from one that is whole.

use infermux_model::{Error, Result};
use infermux_sse::{DONE, Decoder, has_text};
use serde_json::Value;

use crate::engine::{Answer, MAX_ANSWER_BYTES, broke_off, fault, too_large};
use crate::metrics::{Meter, Usage};
use crate::object::Object;

pub struct Chunk {
    /// With the name that clients know as its `model`.
    pub json: Vec<u8>,
    pub choices: Vec<Value>,
    pub has_usage: bool,
}

pub struct Chunks<'a> {
    answer: Answer,
    /// As JSON.
    model: &'a [u8],
    decoder: Decoder,
    /// Some engines send no `[DONE]`.
    has_finish_reason: bool,
    /// How the stream ended, which is told after the chunks that came before.
    end: Option<Result<()>>,
}

pub fn unreadable(cause: Error) -> Error {
    Error::internal(format!("the engine's answer is not OpenAI's: {}", cause.message()))
}

impl<'a> Chunks<'a> {
    pub fn new(answer: Answer, model: &'a [u8]) -> Self {
        Self { answer, model, decoder: Decoder::default(), has_finish_reason: false, end: None }
    }

    /// The chunks that came together, or `None` after the last.
    pub async fn next(&mut self, meter: &mut Meter<'_>) -> Result<Option<Vec<Chunk>>> {
        if let Some(end) = self.end.clone() {
            return end.map(|()| None);
        }
        let Some(piece) = self.answer.next().await? else {
            return if self.has_finish_reason { Ok(None) } else { Err(broke_off()) };
        };
        let mut chunks = Vec::new();
        for data in self.decoder.push(&piece) {
            match (data != DONE).then(|| self.read(&data, meter)).transpose() {
                Ok(Some(chunk)) => chunks.push(chunk),
                end => {
                    self.end = Some(end.map(drop));
                    break;
                }
            }
        }
        if self.decoder.held() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        // An engine that hangs may still open a stream with a role, and send comments to keep it alive.
        let with_text = chunks.iter().filter(|chunk| chunk.choices.iter().any(has_text)).count();
        if with_text > 0 || (self.has_finish_reason && !chunks.is_empty()) {
            self.answer.activity().add_output();
        }
        meter.arrived(with_text as u64);
        Ok(Some(chunks))
    }

    fn read(&mut self, data: &[u8], meter: &mut Meter<'_>) -> Result<Chunk> {
        let chunk = Object::parse(data).map_err(unreadable)?;
        if chunk.get("error").is_some() {
            let status = chunk.value("error")["code"].as_u64().and_then(|code| code.try_into().ok());
            return Err(fault(status.unwrap_or(500), data));
        }
        let usage = Usage::read(&chunk.value("usage"));
        meter.usage = usage.or(meter.usage);
        let choices = if let Value::Array(choices) = chunk.value("choices") { choices } else { Vec::new() };
        self.has_finish_reason |= choices.iter().any(|choice| choice["finish_reason"].is_string());
        Ok(Chunk { json: chunk.with(&[("model", self.model)]), choices, has_usage: usage.is_some() })
    }
}
