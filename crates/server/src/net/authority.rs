//! Lets gRPC's C library (Python, C++, Ruby) call over a Unix socket.
//!
//! It sends the socket's percent-encoded path as `:authority`, and the HTTP/2 layer resets any
//! stream with a `%` there. It never compresses that header, so each `%` can be overwritten on the
//! way in. Lengths stay the same, which keeps both ends' header tables in step.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// The header's name as a literal, behind its length.
const NAME: &[u8] = b"\x0a:authority";
const FRAME_HEAD: usize = 9;
const HEADERS_FRAME: u8 = 1;

pub struct AuthorityRewriter(UnixStream, Frames);

impl AuthorityRewriter {
    pub fn new(stream: UnixStream) -> Self {
        Self(stream, Frames::Preface(0))
    }
}

/// Where in the connection the next byte lies.
enum Frames {
    Preface(usize),
    Head([u8; FRAME_HEAD], usize),
    Headers { left: usize, field: Field },
    Other { left: usize },
    NotHttp2,
}

#[derive(Clone, Copy)]
enum Field {
    /// This much of [`NAME`] has been seen.
    Name(usize),
    /// A length of 127 or more takes a second byte.
    LongLength,
    Value(usize),
}

impl Frames {
    fn rewrite(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            let mut taken = 1;
            match self {
                Self::NotHttp2 => return,
                Self::Preface(seen) if PREFACE[*seen] != bytes[0] => *self = Self::NotHttp2,
                Self::Preface(seen) => *seen += 1,
                Self::Head(head, seen) => (head[*seen], *seen) = (bytes[0], *seen + 1),
                Self::Headers { left, field } => (*left, *field) = (*left - 1, field.step(&mut bytes[0])),
                Self::Other { left } => {
                    taken = bytes.len().min(*left);
                    *left -= taken;
                }
            }
            bytes = &mut bytes[taken..];
            if let Self::Head([a, b, c, kind, ..], FRAME_HEAD) = *self {
                let left = u32::from_be_bytes([0, a, b, c]) as usize;
                let field = Field::Name(0);
                *self =
                    if kind == HEADERS_FRAME { Self::Headers { left, field } } else { Self::Other { left } };
            }
            match *self {
                Self::Preface(seen) if seen < PREFACE.len() => {}
                Self::Preface(_) | Self::Headers { left: 0, .. } | Self::Other { left: 0 } => {
                    *self = Self::Head([0; FRAME_HEAD], 0);
                }
                _ => {}
            }
        }
    }
}

impl Field {
    fn step(self, byte: &mut u8) -> Self {
        match (self, usize::from(*byte)) {
            (Self::Name(seen), _) if NAME.get(seen) == Some(byte) => Self::Name(seen + 1),
            (Self::Name(seen), 127) if seen == NAME.len() => Self::LongLength,
            (Self::Name(seen), length @ 1..127) if seen == NAME.len() => Self::Value(length),
            (Self::LongLength, more @ ..128) => Self::Value(127 + more),
            (Self::Value(left @ 1..), _) => {
                *byte = if *byte == b'%' { b'_' } else { *byte };
                Self::Value(left - 1)
            }
            _ => Self::Name(usize::from(*byte == NAME[0])),
        }
    }
}

impl AsyncRead for AuthorityRewriter {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.rewrite(&mut buffer.filled_mut()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AuthorityRewriter {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_authority_changes_however_the_bytes_are_cut() {
        let connection = |authority: &[u8]| {
            let frame = |kind, body: &[u8]| [&[0, 0, body.len() as u8, kind, 0, 0, 0, 0, 1], body].concat();
            let block = |authority| [NAME, b"\x05", authority, b"%"].concat();
            [PREFACE, &frame(4, b""), &frame(0, &block(b"a%2Fb")), &frame(1, &block(authority))].concat()
        };
        for piece in 1..40 {
            let (mut bytes, mut frames) = (connection(b"a%2Fb"), Frames::Preface(0));
            bytes.chunks_mut(piece).for_each(|chunk| frames.rewrite(chunk));
            assert_eq!(bytes, connection(b"a_2Fb"));
        }
    }
}
