//! Moves large HTTP/2 messages in few system calls.
//!
//! The HTTP/2 layer reads and writes one frame at a time, and many clients keep frames at 16 kB, so
//! a tensor would take a call, and a wake-up of the peer, for each. While such frames flow, this
//! reads ahead and holds writes back. Its buffers exist only then, so idle connections cost nothing.

use std::io::{ErrorKind, IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// Reads and writes of these sizes are taken for frames of a larger message.
const FRAME_SIZES: std::ops::RangeInclusive<usize> = (4 << 10)..=(32 << 10);
const BUFFER_BYTES: usize = 256 << 10;

pub struct Http2Buffer<S> {
    stream: S,
    /// Unknown until the first bytes come.
    is_http2: Option<bool>,
    unread: BytesMut,
    expects_more: bool,
    unwritten: BytesMut,
    wrote_since_flush: bool,
}

impl<S> Http2Buffer<S> {
    pub fn new(stream: S) -> Self {
        let (unread, unwritten) = (BytesMut::new(), BytesMut::new());
        Self { stream, is_http2: None, unread, expects_more: false, unwritten, wrote_since_flush: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Http2Buffer<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        // A reader with room for more than a small frame needs few calls, and reading ahead would only add a copy.
        if this.unread.is_empty() && out.remaining() > *FRAME_SIZES.end() {
            (this.unread, this.expects_more) = (BytesMut::new(), false);
        }
        if this.unread.is_empty() && std::mem::take(&mut this.expects_more) {
            this.unread.reserve(BUFFER_BYTES);
            let read = std::pin::pin!(this.stream.read_buf(&mut this.unread)).poll(cx)?;
            this.expects_more = matches!(read, Poll::Ready(count) if count >= *FRAME_SIZES.start());
            if read.is_pending() {
                this.unread = BytesMut::new();
                return Poll::Pending;
            }
        }
        if !this.unread.is_empty() {
            let count = this.unread.len().min(out.remaining());
            out.put_slice(&this.unread[..count]);
            this.unread.advance(count);
            if this.unread.is_empty() && !this.expects_more {
                this.unread = BytesMut::new();
            }
            return Poll::Ready(Ok(()));
        }
        let room = out.remaining();
        ready!(Pin::new(&mut this.stream).poll_read(cx, out))?;
        let is_http2 = *this.is_http2.get_or_insert_with(|| out.filled().starts_with(b"PRI"));
        this.expects_more = is_http2 && out.remaining() == 0 && FRAME_SIZES.contains(&room);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> Http2Buffer<S> {
    fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while !self.unwritten.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.unwritten))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => self.unwritten.advance(count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Http2Buffer<S> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let this = self.get_mut();
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        let is_held = this.is_http2 == Some(true)
            && (FRAME_SIZES.contains(&length)
                || (!this.unwritten.is_empty() && length < *FRAME_SIZES.start()));
        if !is_held || this.unwritten.len() + length > BUFFER_BYTES {
            ready!(this.poll_drain(cx))?;
        }
        if !is_held {
            return Pin::new(&mut this.stream).poll_write_vectored(cx, slices);
        }
        this.unwritten.reserve(BUFFER_BYTES - this.unwritten.len());
        slices.iter().for_each(|slice| this.unwritten.extend_from_slice(slice));
        this.wrote_since_flush = true;
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// The layer above flushes after every frame, and again whenever it is polled. So a flush that
    /// follows a held write only asks for another poll, and the one that follows no write is real.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        if std::mem::take(&mut this.wrote_since_flush) {
            cx.waker().wake_by_ref();
            return Poll::Ready(Ok(()));
        }
        ready!(this.poll_drain(cx))?;
        this.unwritten = BytesMut::new();
        Pin::new(&mut this.stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        ready!(this.poll_drain(cx))?;
        Pin::new(&mut this.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn small_frames_are_read_ahead_and_large_ones_are_not() {
        let message = [&b"PRI"[..], &[0; 1 << 20]].concat();
        for (room, is_read_ahead) in [(16_393, true), (400_000, false)] {
            let mut buffered = Http2Buffer::new(&message[..]);
            buffered.read_exact(&mut [0; 8192]).await.unwrap();
            buffered.read_exact(&mut vec![0; room]).await.unwrap();
            let expected = 8192 + if is_read_ahead { BUFFER_BYTES } else { room };
            assert_eq!(message.len() - buffered.stream.len(), expected);
            assert_eq!(buffered.unread.is_empty(), !is_read_ahead);
        }
    }

    #[tokio::test]
    async fn bytes_pass_unchanged_both_ways_whatever_their_sizes() {
        let mut random = fastrand::Rng::with_seed(4);
        let message: Vec<u8> = b"PRI".iter().copied().chain((0..1_000_000).map(|_| random.u8(..))).collect();
        let (near, far) = tokio::io::duplex(100_000);
        let (mut far_reader, mut far_writer) = tokio::io::split(far);
        let echo = async {
            let mut buffered = Http2Buffer::new(near);
            let mut buffer = vec![0; 70_000];
            let mut left = message.len();
            while left > 0 {
                let room = random.choice([9, 5000, 16_393, 70_000]).unwrap();
                let count = buffered.read(&mut buffer[..room]).await.unwrap();
                buffered.write_all(&buffer[..count]).await.unwrap();
                buffered.flush().await.unwrap();
                left -= count;
            }
            buffered.shutdown().await.unwrap();
        };
        let mut echoed = Vec::new();
        let (sent, (), received) =
            tokio::join!(far_writer.write_all(&message), echo, far_reader.read_to_end(&mut echoed));
        assert!(sent.is_ok() && received.is_ok() && echoed == message);
    }
}
