//! HTTP requests and answers as the messages that travel to and from a worker.
//!
//! A request's head is its content type, a newline, and the rest as JSON: most requests need only
//! the first line, so Python parses no more. An answer's head is empty for a 200 of the API's
//! usual type, and otherwise JSON.

use std::io::Write;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use infermux_engine::{Error, Message, Result};
use infermux_web::Client;

/// A whole answer, or the start of a stream.
#[derive(Debug, Clone, Default)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the request got past the service's middleware; of a WebSocket, whether it was accepted.
    pub passed_middleware: bool,
}

impl Answer {
    pub fn new(status: StatusCode, content_type: HeaderValue, body: impl Into<Bytes>) -> Self {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(CONTENT_TYPE, content_type);
        Self { status, headers, body: body.into(), passed_middleware: false }
    }

    pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Self {
        Self::new(status, const { HeaderValue::from_static("text/plain; charset=utf-8") }, body)
    }

    pub fn json(status: StatusCode, body: &serde_json::Value) -> Self {
        Self::new(status, JSON, body.to_string())
    }

    pub fn from_worker(message: Message, usual_type: &HeaderValue, is_whole: bool) -> Result<Self> {
        if message.head.is_empty() {
            return Ok(Self::new(StatusCode::OK, usual_type.clone(), message.body));
        }
        let (status, pairs, passed_middleware): (u16, Vec<(String, String)>, bool) =
            serde_json::from_slice(&message.head).map_err(|error| {
                Error::internal(format!("the response's status or headers are not valid: {error}"))
            })?;
        let status = StatusCode::from_u16(status)
            .ok()
            .filter(|status| !status.is_informational())
            .ok_or_else(|| Error::internal(format!("{status} is not the status of a response")))?;
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            let bytes: Option<Vec<u8>> = value.chars().map(|each| u8::try_from(each).ok()).collect();
            let value = HeaderValue::from_bytes(bytes.as_deref().unwrap_or(value.as_bytes())).ok();
            let added = HeaderName::try_from(&name)
                .ok()
                .zip(value)
                .map(|(name, value)| headers.try_append(name, value));
            if !matches!(added, Some(Ok(_))) {
                return Err(Error::internal(format!(
                    "the response's header {name:?} has an illegal name or value"
                )));
            }
        }
        // How a body is framed is for the connection to say. An answer to HEAD has a length and no body.
        headers.remove(TRANSFER_ENCODING);
        headers.remove(CONNECTION);
        if is_whole && !message.body.is_empty() {
            headers.remove(CONTENT_LENGTH);
        }
        Ok(Self { status, headers, body: message.body, passed_middleware })
    }
}

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// A request, less its body.
pub struct Incoming {
    pub parts: Parts,
    pub client: Client,
    pub id: u64,
}

/// A request's head, still open for more fields.
pub struct Head(Vec<u8>);

impl Head {
    pub fn new(Incoming { parts: request, client, id }: &Incoming) -> Self {
        let mut out = Vec::with_capacity(512);
        out.extend_from_slice(request.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes));
        out.extend_from_slice(b"\n{\"method\":");
        quote(&mut out, request.method.as_str().as_bytes());
        out.extend_from_slice(b",\"target\":");
        quote(&mut out, request.uri.path_and_query().map_or("/", |target| target.as_str()).as_bytes());
        out.extend_from_slice(b",\"headers\":[");
        // The body has been inflated. HTTP/2 has its host in the URI.
        let given = request.headers.iter().filter(|(name, _)| *name != CONTENT_ENCODING);
        let host = request.uri.authority().filter(|_| !request.headers.contains_key(HOST));
        let pairs = given.map(|(name, value)| (name.as_str(), value.as_bytes()));
        for (index, (name, value)) in
            pairs.chain(host.map(|host| ("host", host.as_str().as_bytes()))).enumerate()
        {
            out.extend_from_slice(if index == 0 { b"[" } else { b",[" });
            quote(&mut out, name.as_bytes());
            out.push(b',');
            quote(&mut out, value);
            out.push(b']');
        }
        out.extend_from_slice(b"],\"id\":");
        out.extend_from_slice(itoa::Buffer::new().format(*id).as_bytes());
        if request.version == Version::HTTP_2 {
            out.extend_from_slice(b",\"version\":\"2\"");
        }
        if client.uses_tls {
            out.extend_from_slice(b",\"scheme\":\"https\"");
        }
        if let Some(client) = client.address {
            let _ = write!(out, ",\"client\":[\"{}\",{}]", client.ip(), client.port());
        }
        Self(out)
    }

    pub fn with(mut self, field: &str, value: impl Into<serde_json::Value>) -> Self {
        let _ = write!(self.0, ",\"{field}\":{}", value.into());
        self
    }

    pub fn message(mut self, body: Bytes) -> Message {
        self.0.push(b'}');
        Message { head: self.0.into(), body }
    }

    /// For a route that the server has answered: the worker gives `answer` if the middleware lets the request by.
    pub fn with_prepared(self, body: &[u8], answer: &Answer) -> Message {
        let latin1 =
            |value: &HeaderValue| value.as_bytes().iter().map(|&byte| char::from(byte)).collect::<String>();
        let headers: Vec<_> =
            answer.headers.iter().map(|(name, value)| (name.as_str(), latin1(value))).collect();
        let prepared =
            serde_json::json!({ "status": answer.status.as_u16(), "headers": headers, "at": body.len() });
        self.with("prepared", prepared).message([body, &answer.body].concat().into())
    }
}

/// The same request, as the task `id`.
pub fn as_task(request: &Message, id: &str) -> Message {
    let open = request.head.strip_suffix(b"}").unwrap_or(&request.head);
    let head = [open, format!(",\"task\":\"{id}\"}}").as_bytes()].concat();
    Message { head: head.into(), body: request.body.clone() }
}

/// A JSON string with one character for each byte, which is how ASGI reads headers.
fn quote(out: &mut Vec<u8>, bytes: &[u8]) {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
    out.push(b'"');
    if bytes.iter().all(is_plain) {
        out.extend_from_slice(bytes);
    } else {
        for byte in bytes {
            let _ = if is_plain(byte) { out.write_all(&[*byte]) } else { write!(out, "\\u{byte:04x}") };
        }
    }
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_header_value_stays_one_json_string() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let bytes: Vec<u8> =
                (0..random.usize(..24)).map(|_| random.u8(32..)).filter(|&byte| byte != 127).collect();
            let request = http::Request::post("/a?b=%22").header("x", &bytes[..]).body(()).unwrap();
            let message = as_task(
                &Head::new(&Incoming { parts: request.into_parts().0, client: Client::default(), id: 1 })
                    .message(Bytes::new()),
                "t",
            );
            let head: serde_json::Value = serde_json::from_slice(&message.head[1..]).unwrap();
            let value: Vec<u8> =
                head["headers"][0][1].as_str().unwrap().chars().map(|each| each as u8).collect();
            assert_eq!((value, &head["task"]), (bytes, &serde_json::json!("t")));
        }
    }

    #[test]
    fn a_head_that_http_cannot_carry_is_an_error() {
        let answer = |head: &'static str| {
            Answer::from_worker(Message { head: head.into(), body: Bytes::new() }, &JSON, true)
                .map(|it| it.status)
        };
        assert_eq!(answer(r#"[201,[["x","y"]],false]"#), Ok(StatusCode::CREATED));
        for head in
            [r#"[200,[["x","a\r\nb: c"]],false]"#, r#"[200,[["a b",""]],false]"#, "[101,[],false]", "[7"]
        {
            assert!(answer(head).is_err(), "{head}");
        }
    }
}
