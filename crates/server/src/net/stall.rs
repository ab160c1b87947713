//! Finds clients that do not read their answers, which would hold memory and models for ever.
//!
//! An HTTP/2 client can stall by keeping its flow-control window shut while its socket stays writable,
//! so the socket tells nothing. Instead, each piece of an answer counts itself as the HTTP layer uses it up.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use hyper::body::{Body, Frame, SizeHint};
use infermux_web::limits::{LEAST_PROGRESS, Limits};

/// Counts how much of one connection's answers its client has read.
#[derive(Clone, Default)]
pub struct StallDetector(Arc<Counts>);

/// In bytes, which wrap.
#[derive(Default)]
struct Counts {
    offered: AtomicUsize,
    taken: AtomicUsize,
}

impl StallDetector {
    pub fn watch(self, body: infermux_web::Body) -> CountedBody {
        CountedBody { body, detector: self }
    }

    /// Returns once a whole period has passed in which too little was taken of what was waiting.
    pub async fn stalled(&self) {
        loop {
            let taken = self.0.taken.load(Relaxed);
            let waiting = self.0.offered.load(Relaxed).wrapping_sub(taken);
            tokio::time::sleep(Limits::get().stall_timeout).await;
            if self.0.taken.load(Relaxed).wrapping_sub(taken) < waiting.min(LEAST_PROGRESS) {
                return tracing::debug!("closing a connection whose client does not read");
            }
        }
    }
}

pub struct CountedBody {
    body: infermux_web::Body,
    detector: StallDetector,
}

impl Body for CountedBody {
    type Data = CountedChunk;
    type Error = infermux_engine::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<CountedChunk>, Self::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx).map_ok(|frame| {
            frame.map_data(|bytes| {
                self.detector.0.offered.fetch_add(bytes.len(), Relaxed);
                CountedChunk { bytes, detector: self.detector.clone() }
            })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub struct CountedChunk {
    bytes: Bytes,
    detector: StallDetector,
}

impl Buf for CountedChunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.detector.0.taken.fetch_add(count, Relaxed);
    }
}

/// The unsent part of a cancelled call's answer no longer counts as waiting.
impl Drop for CountedChunk {
    fn drop(&mut self) {
        if !self.bytes.is_empty() {
            self.detector.0.taken.fetch_add(self.bytes.len(), Relaxed);
        }
    }
}
