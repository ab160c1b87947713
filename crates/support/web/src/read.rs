//! Reads a request's body under a limit.
//!
//! A body that arrives in one piece is borrowed. Any other is copied once, into a buffer placed so
//! that its end is aligned: tensors come last in every protocol, so they then are too.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::EXPECT;
use infermux_engine::{Code, Error, Result};
use tokio::time::{Sleep, sleep};

use crate::compression::Encoding;
use crate::limits::{LEAST_PROGRESS, Limits, Share};

pub const DEFAULT_BODY_LIMIT: usize = 64 << 20;

/// How long a refused body is read and dropped. Most clients see no answer until they have sent it all.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// The declared length is allocated only once one part in this many has arrived.
const PREALLOCATION_RATIO: usize = 128;
const ALIGNMENT: usize = 16;

/// The whole body, inflated as its `Content-Encoding` says. It may have `limit` bytes, before and after.
pub async fn read_body<B>(headers: &HeaderMap, body: B, limit: usize) -> Result<Bytes>
where
    B: http_body::Body<Data = Bytes> + Unpin,
{
    let bytes = read_encoded_body(headers, body, limit).await?;
    match Encoding::of_request(headers)? {
        None => Ok(bytes),
        Some(encoding) => encoding.inflate(bytes, limit).await,
    }
}

/// The whole body, as it was sent.
pub async fn read_encoded_body<B>(headers: &HeaderMap, mut body: B, limit: usize) -> Result<Bytes>
where
    B: http_body::Body<Data = Bytes> + Unpin,
{
    let declared = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    if declared.is_some_and(|length| length > limit) {
        if !headers.contains_key(EXPECT) {
            drain(&mut body).await;
        }
        return Err(too_large("the request's body", limit));
    }
    let (mut buffer, mut timer) = (Assembly::default(), StallTimer::default());
    while let Some(chunk) = next_chunk(&mut body, Some(&mut timer)).await? {
        let pushed = match buffer.len() + chunk.len() > limit {
            true => Err(too_large("the request's body", limit)),
            false => buffer.push(chunk, declared),
        };
        if let Err(error) = pushed {
            drop(buffer);
            drain(&mut body).await;
            return Err(error);
        }
        if Some(buffer.len()) == declared {
            break;
        }
    }
    Ok(buffer.finish())
}

/// Reads and drops the body of a request that is refused, so that its client sees the answer.
pub async fn discard_body(mut request: crate::Request) {
    if !request.headers().contains_key(EXPECT) {
        drain(request.body_mut()).await;
    }
}

/// Text as UTF-8 with no byte order mark. Only a mark makes it be read as UTF-16.
pub fn to_utf8(mut text: Bytes) -> Bytes {
    match encoding_rs::Encoding::for_bom(&text) {
        None => text,
        Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => text.split_off(mark),
        Some((encoding, _)) => encoding.decode_with_bom_removal(&text).0.into_owned().into(),
    }
}

pub(crate) fn too_large(what: &str, limit: usize) -> Error {
    Error::new(Code::TooLarge, format!("{what} exceeds the maximum allowed size of {limit} bytes"))
        .with_hint("send less in one request, or raise the server's limit on request size")
}

/// Fails a sender that delivers less than [`LEAST_PROGRESS`] in a period.
#[derive(Default)]
pub(crate) struct StallTimer {
    /// Started only on a wait, since most bodies have already arrived.
    timer: Option<Pin<Box<Sleep>>>,
    received: usize,
}

impl StallTimer {
    fn count(&mut self, bytes: usize) {
        self.received += bytes;
        if self.received >= LEAST_PROGRESS {
            *self = Self::default();
        }
    }
}

/// The next data of `body`, or an error if its sender falls behind `timer`.
pub(crate) async fn next_chunk<B>(body: &mut B, mut timer: Option<&mut StallTimer>) -> Result<Option<Bytes>>
where
    B: http_body::Body<Data = Bytes> + Unpin,
{
    poll_fn(|cx| {
        while let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) {
            match frame.map(|frame| frame.map(http_body::Frame::into_data)) {
                None => return Poll::Ready(Ok(None)),
                Some(Ok(Ok(chunk))) if !chunk.is_empty() => {
                    timer.iter_mut().for_each(|timer| timer.count(chunk.len()));
                    return Poll::Ready(Ok(Some(chunk)));
                }
                Some(Ok(_)) => {}
                Some(Err(_)) => return Poll::Ready(Err(Error::invalid("the request's body was cut short"))),
            }
        }
        let Some(timer) = &mut timer else { return Poll::Pending };
        let period = Limits::get().stall_timeout;
        timer.timer.get_or_insert_with(|| Box::pin(sleep(period))).as_mut().poll(cx).map(|()| {
            Err(Error::invalid(format!("the request's body came too slowly: under 16 KiB in {period:?}")))
        })
    })
    .await
}

async fn drain<B: http_body::Body<Data = Bytes> + Unpin>(body: &mut B) {
    let all = async { while let Ok(Some(_)) = next_chunk(body, None).await {} };
    let _ = Box::pin(tokio::time::timeout(DRAIN_LIMIT, all)).await;
}

/// Joins the pieces of one body or message.
#[derive(Default)]
pub(crate) struct Assembly {
    /// The first piece, for as long as it is the only one.
    only: Bytes,
    joined: Vec<u8>,
    padding: usize,
    share: Share,
}

impl Assembly {
    pub fn len(&self) -> usize {
        self.only.len() + self.joined.len() - self.padding
    }

    pub fn push(&mut self, chunk: Bytes, declared: Option<usize>) -> Result<()> {
        let length = self.len() + chunk.len();
        if Some(chunk.len()) != declared {
            self.share.grow_to(length)?;
        }
        if length == chunk.len() {
            self.only = chunk;
            return Ok(());
        }
        if self.joined.is_empty() {
            self.padding = declared.map_or(0, |declared| declared.wrapping_neg() % ALIGNMENT);
        }
        if let Some(declared) = declared.filter(|&declared| declared / PREALLOCATION_RATIO <= length) {
            self.joined.reserve_exact((self.padding + declared).saturating_sub(self.joined.len()));
        }
        if self.joined.is_empty() {
            self.joined.resize(self.padding, 0);
            self.joined.extend_from_slice(&std::mem::take(&mut self.only));
        }
        self.joined.extend_from_slice(&chunk);
        Ok(())
    }

    pub fn finish(self) -> Bytes {
        if self.joined.is_empty() {
            return self.only;
        }
        let mut bytes = self.share.attach(self.joined);
        bytes.advance(self.padding);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Body;

    fn pieces(sizes: &[usize]) -> Vec<Bytes> {
        sizes.iter().map(|&size| vec![size as u8; size].into()).collect()
    }

    #[tokio::test]
    async fn one_piece_is_borrowed_and_several_end_aligned() {
        let piece = Bytes::from(vec![7; 100]);
        let read = read_body(&HeaderMap::new(), Body::from(piece.clone()), 100).await.unwrap();
        assert_eq!(read.as_ptr(), piece.as_ptr());

        let chunks = pieces(&[3, 70, 4000]);
        let read = read_body(&HeaderMap::new(), Body::chunks(chunks.clone()), 5000).await.unwrap();
        assert_eq!(read, chunks.concat());
        assert_eq!(read.as_ptr_range().end.addr() % 8, 0);
    }

    #[tokio::test]
    async fn the_limit_holds_whether_or_not_a_length_is_declared() {
        let streamed = Body::stream(futures_util::stream::iter(pieces(&[60, 41]).into_iter().map(Ok)));
        for body in [Body::chunks(pieces(&[60, 41])), streamed] {
            assert_eq!(read_body(&HeaderMap::new(), body, 100).await.unwrap_err().code(), Code::TooLarge);
        }
    }

    #[test]
    fn a_declared_length_alone_allocates_nothing() {
        let mut buffer = Assembly::default();
        pieces(&[10, 10]).into_iter().for_each(|piece| buffer.push(piece, Some(1 << 30)).unwrap());
        assert!(buffer.joined.capacity() < 1000);
    }

    #[test]
    fn byte_order_marks_are_understood() {
        for text in [&b"\xEF\xBB\xBF{}"[..], b"\xFF\xFE{\0}\0", b"\xFE\xFF\0{\0}", b"{}"] {
            assert_eq!(to_utf8(Bytes::from(text)), "{}");
        }
    }
}
