//! The body of every answer. Only a streamed one is boxed.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use infermux_engine::{Error, Result};

#[derive(Default)]
pub struct Body {
    data: Data,
    /// Ends with the trailers of a gRPC call that succeeded.
    grpc_ok: bool,
}

enum Data {
    Whole(Bytes),
    Chunks(std::vec::IntoIter<Bytes>),
    Frames(Pin<Box<dyn Stream<Item = Result<Frame<Bytes>>> + Send>>),
    Tonic(tonic::body::Body),
}

impl Default for Data {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    pub fn empty() -> Self {
        Self::default()
    }

    /// Pieces that are sent one after another, without being joined.
    pub fn chunks(mut chunks: Vec<Bytes>) -> Self {
        chunks.retain(|chunk| !chunk.is_empty());
        Self::of(Data::Chunks(chunks.into_iter()))
    }

    /// Sends each item as it comes. An error cuts the answer short, so that the client sees that it
    /// is not whole. The stream is dropped when the client leaves.
    pub fn stream(items: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Self {
        Self::frames(items.then(|item| async {
            if item.is_err() {
                // Lets the connection write what came before, which an error would have it drop.
                tokio::task::yield_now().await;
            }
            item.map(Frame::data)
        }))
    }

    /// A stream that may end with trailers.
    pub fn frames(frames: impl Stream<Item = Result<Frame<Bytes>>> + Send + 'static) -> Self {
        Self::of(Data::Frames(Box::pin(frames)))
    }

    /// Whether it is made while it is read.
    pub fn is_streamed(&self) -> bool {
        matches!(self.data, Data::Frames(_) | Data::Tonic(_))
    }

    pub(crate) fn with_grpc_ok(self) -> Self {
        Self { grpc_ok: true, ..self }
    }

    fn of(data: Data) -> Self {
        Self { data, grpc_ok: false }
    }

    fn remaining(&self) -> Option<usize> {
        match &self.data {
            Data::Whole(bytes) => Some(bytes.len()),
            Data::Chunks(chunks) => Some(chunks.as_slice().iter().map(Bytes::len).sum()),
            Data::Frames(_) | Data::Tonic(_) => None,
        }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self::of(Data::Whole(bytes))
    }
}

impl From<Vec<u8>> for Body {
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl From<&'static str> for Body {
    fn from(text: &'static str) -> Self {
        Bytes::from(text).into()
    }
}

impl From<tonic::body::Body> for Body {
    fn from(body: tonic::body::Body) -> Self {
        Self::of(Data::Tonic(body))
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        let next = match &mut self.data {
            Data::Whole(bytes) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            Data::Chunks(chunks) => chunks.next(),
            Data::Frames(frames) => return frames.as_mut().poll_next(cx),
            Data::Tonic(body) => {
                return Pin::new(body).poll_frame(cx).map_err(|status| Error::internal(status.message()));
            }
        };
        Poll::Ready(match next {
            Some(bytes) => Some(Ok(Frame::data(bytes))),
            None => std::mem::take(&mut self.grpc_ok).then(|| Ok(Frame::trailers(ok_trailers()))),
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.data {
            Data::Whole(bytes) => bytes.is_empty() && !self.grpc_ok,
            Data::Chunks(chunks) => chunks.len() == 0 && !self.grpc_ok,
            Data::Frames(_) => false,
            Data::Tonic(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        // gRPC answers carry no Content-Length.
        let length = self.remaining().filter(|_| !self.grpc_ok);
        length.map_or_else(SizeHint::default, |length| SizeHint::with_exact(length as u64))
    }
}

pub(crate) fn ok_trailers() -> HeaderMap {
    let mut trailers = HeaderMap::with_capacity(1);
    trailers.insert(tonic::Status::GRPC_STATUS, const { http::HeaderValue::from_static("0") });
    trailers
}
