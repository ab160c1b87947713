//! OpenAI's chat API, streamed.

use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use infermux_sse::{DONE, Decoder, has_text};
use serde_json::{Value, json};

use super::rest;
use crate::connection::Call;
use crate::error::{Context, fail, printable};
use crate::target::Endpoint;
use crate::{MAX_BYTES, Result, Target};

pub fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

pub fn ask(endpoint: &Endpoint, target: &Target, messages: &[Value]) -> Result<Call> {
    let model =
        target.version.as_ref().map_or_else(|| target.model.clone(), |it| format!("{}@{it}", target.model));
    let mut body = Value::Object(target.parameters.clone());
    (body["model"], body["messages"]) = (model.into(), messages.into());
    (body["stream"], body["stream_options"]) = (true.into(), json!({ "include_usage": true }));
    let mut call = rest::call(endpoint, Method::POST, "/v1/chat/completions", body.to_string().into_bytes())?;
    call.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(call)
}

/// One answer, as it is read.
#[derive(Default)]
pub struct Stream {
    decoder: Decoder,
    is_whole: bool,
    usage: Option<u64>,
    /// When the first chunk with text came, and the latest.
    pub times: Option<(Instant, Instant)>,
    /// Between chunks with text.
    pub gaps: Vec<Duration>,
}

impl Stream {
    /// Gives the text that `piece` adds to the answer.
    pub fn read(&mut self, piece: &[u8]) -> Result<String> {
        let (now, mut text) = (Instant::now(), String::new());
        for data in self.decoder.push(piece) {
            if data == DONE {
                self.is_whole = true;
                continue;
            }
            let chunk: Value = serde_json::from_slice(&data).context("the answer is not OpenAI's")?;
            if !chunk["error"].is_null() {
                let message =
                    chunk["error"]["message"].as_str().map_or_else(|| chunk["error"].to_string(), Into::into);
                fail!("{}", printable(&message, 2000));
            }
            let choice = &chunk["choices"][0];
            self.usage = chunk["usage"]["completion_tokens"].as_u64().or(self.usage);
            self.is_whole |= choice["finish_reason"].is_string();
            if has_text(choice) {
                text += choice["delta"]["content"].as_str().unwrap_or_default();
                self.gaps.extend(self.times.map(|(_, latest)| now - latest));
                self.times = Some((self.times.map_or(now, |(first, _)| first), now));
            }
        }
        if self.decoder.held() > MAX_BYTES {
            fail!("the answer is larger than 2 GiB");
        }
        Ok(text)
    }

    pub fn finish(&self) -> Result<()> {
        if !self.is_whole {
            fail!("the answer ended before its last chunk");
        }
        Ok(())
    }

    /// By the server's count, or else by chunks.
    pub fn tokens(&self) -> u64 {
        self.usage.unwrap_or(self.gaps.len() as u64 + u64::from(self.times.is_some()))
    }
}
