//! Counts a request to a service as the status that its client got, or as what broke its stream.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{Method, StatusCode};
use infermux_engine::{Reply, RequestCount, Result};
use tokio::runtime::Handle;

use crate::message::Answer;
use crate::service::into_message;

/// How long the service may take to end a stream whose last byte has been sent.
const ENDING_TIMEOUT: Duration = Duration::from_secs(1);

/// The rest of an answer that has begun.
pub struct CountedStream {
    reply: Option<Reply>,
    count: RequestCount<'static>,
    status: StatusCode,
    /// Of a body with a declared length, which the HTTP layer drops as soon as it has that much.
    unsent: Option<usize>,
}

impl CountedStream {
    pub fn new(reply: Reply, mut count: RequestCount<'static>, method: &Method, answer: &Answer) -> Self {
        let status = answer.status;
        if method == Method::HEAD || matches!(status.as_u16(), 204 | 304 | 400..) {
            count.finish(status.as_u16());
        }
        let unsent = answer.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let mut stream = Self { reply: Some(reply), count, status, unsent };
        stream.sent(answer.body.len(), false);
        stream
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes>>> {
        let Some(reply) = &mut self.reply else { return Poll::Ready(None) };
        let part = ready!(reply.poll_next(cx)).map(|part| part.map(|part| into_message(part.payload).body));
        let is_last = reply.is_finished();
        match &part {
            Some(Ok(body)) => self.sent(body.len(), is_last),
            Some(Err(error)) => self.count.fail(error),
            None => {}
        }
        Poll::Ready(part)
    }

    fn sent(&mut self, bytes: usize, is_last: bool) {
        self.unsent = self.unsent.map(|unsent| unsent.saturating_sub(bytes));
        if is_last || self.unsent == Some(0) {
            self.count.finish(self.status.as_u16());
        }
    }
}

/// Dropping the reply would cancel a request whose client has had its whole answer.
impl Drop for CountedStream {
    fn drop(&mut self) {
        if let Some(mut reply) = self.reply.take().filter(|it| self.unsent == Some(0) && !it.is_finished())
            && let Ok(runtime) = Handle::try_current()
        {
            let end = async move { while reply.next().await.is_some() {} };
            runtime.spawn(async { tokio::time::timeout(ENDING_TIMEOUT, end).await });
        }
    }
}
