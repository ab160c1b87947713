//! gRPC's framing and statuses, for calls that are served without tonic's generated services.
//!
//! Those copy each message into a buffer of their own, in both directions. Here a message is
//! borrowed from the connection where it can be, and an answer is sent as the pieces it is made of.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::Frame;
use infermux_engine::{Error, Result};

use crate::body::ok_trailers;
use crate::compression::Encoding;
use crate::read::{Assembly, StallTimer, next_chunk, too_large};
use crate::{Body, Response, respond};

/// The length of what comes before each message: a flag for compression, and the message's length.
pub const PREFIX: usize = 5;

const ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub fn status(error: &Error) -> tonic::Status {
    // Clients drop a call whose trailers pass 8 kB, and a byte may take three once it is escaped.
    const LONGEST: usize = 2048;
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(LONGEST));
    tonic::Status::new(error.code().grpc_number().into(), message)
}

/// When the caller stops waiting, from `grpc-timeout`.
pub fn deadline(headers: &HeaderMap) -> Option<Instant> {
    let (unit, digits) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    let count = str::from_utf8(digits).ok()?.parse::<u32>().ok()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    Instant::now().checked_add(unit.checked_mul(count)?)
}

/// The best compression that the caller can read.
pub fn accepted_encoding(headers: &HeaderMap) -> Option<Encoding> {
    Encoding::best_of(headers.get(ACCEPT_ENCODING)?.to_str().ok()?)
}

/// The messages of one call, inflated, each of at most `limit` bytes.
pub struct Messages<B> {
    body: B,
    unread: Bytes,
    encoding: Option<Encoding>,
    limit: usize,
    timer: StallTimer,
}

impl<B: http_body::Body<Data = Bytes> + Unpin> Messages<B> {
    pub fn new(headers: &HeaderMap, body: B, limit: usize) -> Result<Self> {
        let encoding = headers.get(ENCODING).map_or(Ok(None), |name| Encoding::from_name(name.as_bytes()))?;
        Ok(Self { body, unread: Bytes::new(), encoding, limit, timer: StallTimer::default() })
    }

    /// The message of a unary call.
    pub async fn single(mut self) -> Result<Bytes> {
        let message =
            self.read(true).await?.ok_or_else(|| Error::invalid("the call has no request message"))?;
        // Answering before the caller's end of stream would reset the stream.
        if !self.unread.is_empty() || next_chunk(&mut self.body, Some(&mut self.timer)).await?.is_some() {
            return Err(Error::invalid("the call takes one request message, but more came"));
        }
        Ok(message)
    }

    /// A stream may be idle between its messages. Dropping the future may lose a part of one.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        self.timer = StallTimer::default();
        self.read(false).await
    }

    async fn read(&mut self, is_due: bool) -> Result<Option<Bytes>> {
        if self.unread.is_empty() {
            let timer = is_due.then_some(&mut self.timer);
            let Some(chunk) = next_chunk(&mut self.body, timer).await? else { return Ok(None) };
            self.unread = chunk;
        }
        let mut prefix = self.take(PREFIX).await?;
        let (compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
        if length > self.limit {
            return Err(too_large("the request message", self.limit));
        }
        let message = self.take(length).await?;
        match (compressed, self.encoding) {
            (false, _) => Ok(Some(message)),
            (true, Some(encoding)) => encoding.inflate(message, self.limit).await.map(Some),
            (true, None) => Err(Error::invalid("a message is compressed, but the call has no grpc-encoding")),
        }
    }

    async fn take(&mut self, length: usize) -> Result<Bytes> {
        if length <= self.unread.len() {
            return Ok(self.unread.split_to(length));
        }
        let mut buffer = Assembly::default();
        loop {
            let wanted = self.unread.len().min(length - buffer.len());
            buffer.push(self.unread.split_to(wanted), Some(length))?;
            if buffer.len() == length {
                return Ok(buffer.finish());
            }
            let chunk = next_chunk(&mut self.body, Some(&mut self.timer)).await?;
            self.unread = chunk.ok_or_else(|| Error::invalid("the request message was cut short"))?;
        }
    }
}

/// What goes before an uncompressed message of `length` bytes.
pub fn prefix(length: usize) -> Result<[u8; PREFIX]> {
    let length = i32::try_from(length).map_err(|_| too_large("the answer", i32::MAX as usize))?;
    let [a, b, c, d] = length.to_be_bytes();
    Ok([0, a, b, c, d])
}

/// One whole uncompressed message, with its [`prefix`].
pub fn encode(message: &impl prost::Message) -> Result<Vec<u8>> {
    let length = message.encoded_len();
    let prefix = prefix(length)?;
    let mut out = Vec::with_capacity(PREFIX + length);
    out.extend(prefix);
    message.encode_raw(&mut out);
    Ok(out)
}

/// Compresses one message, whose first piece starts with its [`prefix`]. The answer that carries
/// it must be marked with [`set_encoding`].
pub async fn compress(mut message: Vec<Bytes>, encoding: Encoding) -> Result<Vec<Bytes>> {
    if let Some(first) = message.first_mut() {
        first.advance(PREFIX);
    }
    let packed = encoding.compress(message).await?;
    let mut prefix = prefix(packed.len())?;
    prefix[0] = 1;
    Ok(vec![Bytes::copy_from_slice(&prefix), packed])
}

pub fn set_encoding(response: &mut Response, encoding: Encoding) {
    response.headers_mut().insert(ENCODING, HeaderValue::from_static(encoding.name()));
}

/// The answer to a unary call that succeeded: one message, with its [`prefix`].
pub fn unary_response(message: impl Into<Body>) -> Response {
    start(message.into().with_grpc_ok())
}

/// Sends the pieces of prefixed messages as they come. The first error ends the call with its status.
pub fn streaming_response(pieces: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response {
    start(Body::frames(stream::unfold(Some(Box::pin(pieces)), |pieces| async {
        let mut pieces = pieces?;
        let trailers = match pieces.next().await {
            Some(Ok(piece)) => return Some((Ok(Frame::data(piece)), Some(pieces))),
            Some(Err(error)) => {
                let mut trailers = HeaderMap::new();
                // It fails only on a message that is no header value, and messages are escaped.
                let _ = status(&error).add_header(&mut trailers);
                trailers
            }
            None => ok_trailers(),
        };
        Some((Ok(Frame::trailers(trailers)), None))
    })))
}

pub fn error_response(error: &Error) -> Response {
    with_accepted_encodings(status(error).into_http())
}

/// Tells the caller which compressions its messages may have.
pub fn with_accepted_encodings(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(ACCEPT_ENCODING, const { HeaderValue::from_static("identity,deflate,gzip") });
    response
}

fn start(body: Body) -> Response {
    with_accepted_encodings(respond(
        StatusCode::OK,
        const { HeaderValue::from_static("application/grpc") },
        body,
    ))
}

#[cfg(test)]
mod tests {
    use infermux_engine::Code;

    use super::*;

    fn messages(wire: &[u8], piece: usize) -> Messages<Body> {
        let body = Body::chunks(wire.chunks(piece).map(Bytes::copy_from_slice).collect());
        Messages::new(&HeaderMap::new(), body, 8).unwrap()
    }

    #[tokio::test]
    async fn messages_are_found_however_the_body_is_cut() {
        let wire = b"\0\0\0\0\x03abc\0\0\0\0\0\0\0\0\0\x08abcdefgh";
        for piece in 1..=wire.len() {
            let mut messages = messages(wire, piece);
            for expected in ["abc", "", "abcdefgh"] {
                assert_eq!(messages.next().await.unwrap().unwrap(), expected);
            }
            assert_eq!(messages.next().await.unwrap(), None);
        }
    }

    #[tokio::test]
    async fn long_and_cut_messages_are_refused() {
        assert_eq!(messages(b"\0\0\0\0\x09", 5).single().await.unwrap_err().code(), Code::TooLarge);
        assert_eq!(messages(b"\0\0\0\0\x03a", 5).single().await.unwrap_err().code(), Code::InvalidArgument);
    }
}
