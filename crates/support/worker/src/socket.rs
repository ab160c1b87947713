//! One socket to a worker.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::frame::{Frame, Inbox, Outbox};

pub struct Socket {
    socket: UnixStream,
    pub inbox: Inbox,
    pub outbox: Outbox,
}

impl Socket {
    pub fn new(socket: std::os::unix::net::UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixStream::from_std(socket)?, inbox: Inbox::default(), outbox: Outbox::default() })
    }

    /// Writes the outbox while it waits for a frame, so neither end can block the other. `None`
    /// means that the worker's end has closed. It may be cancelled at any point.
    pub async fn next(&mut self) -> io::Result<Option<Frame>> {
        poll_fn(|context| {
            self.write(context);
            loop {
                if let Some(frame) = self.inbox.next()? {
                    return Poll::Ready(Ok(Some(frame)));
                }
                let read = ready!(pin!(self.socket.read_buf(&mut self.inbox.room())).poll(context));
                if !matches!(read, Ok(1..)) {
                    return Poll::Ready(Ok(None));
                }
            }
        })
        .await
    }

    fn write(&mut self, context: &mut Context<'_>) {
        while !self.outbox.is_empty() {
            let mut slices = [IoSlice::new(&[]); 32];
            let count = self.outbox.slices(&mut slices);
            match Pin::new(&mut self.socket).poll_write_vectored(context, &slices[..count]) {
                Poll::Ready(Ok(written @ 1..)) => self.outbox.advance(written),
                // The worker has gone, which reading will show once its last answers are in.
                Poll::Ready(_) => self.outbox = Outbox::default(),
                Poll::Pending => return,
            }
        }
    }

    /// Tells the worker that nothing more will come.
    pub async fn close(&mut self) {
        self.outbox = Outbox::default();
        self.socket.shutdown().await.ok();
    }
}
