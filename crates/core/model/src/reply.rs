//! The caller's end of a request: a stream of responses, of which there is usually one.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Sleep, sleep_until};

use crate::{Error, Payload, Response, Result};

/// How far a model may run ahead of a slow reader.
const STREAM_WINDOW: usize = 16;

/// Dropping it cancels the request.
pub struct Reply(State);

enum State {
    Ready(Result<Response>),
    Waiting(Waiting),
    Observed(Box<Reply>, Box<dyn ReplyObserver>),
    Finished,
}

/// Sees a reply's items as its caller reads them. It is dropped before the last one if the caller leaves.
pub trait ReplyObserver: Send + Sync {
    fn see(&mut self, item: &Result<Response>, is_last: bool);
}

/// The last response has a channel of its own, so that ending a request never has to wait.
struct Waiting {
    parts: Option<mpsc::Receiver<Result<Response>>>,
    last: oneshot::Receiver<Result<Response>>,
    deadline: Option<Instant>,
    alarm: Option<Pin<Box<Sleep>>>,
    /// The model and signature in whose queue it may still hold a place.
    queue: Option<(Weak<dyn Queue>, usize)>,
}

/// The queues of a model, one for each signature.
pub trait Queue: Send + Sync {
    /// The caller of a request that may still be queued has dropped its reply.
    fn caller_left(self: Arc<Self>, signature: usize);
}

/// The sending ends of a [`Reply`]. `parts` is `None` unless the signature streams.
pub struct Senders {
    pub parts: Option<mpsc::Sender<Result<Response>>>,
    pub last: oneshot::Sender<Result<Response>>,
}

impl Reply {
    pub fn ready(last: Result<Response>) -> Self {
        Self(State::Ready(last))
    }

    pub fn channel(streams: bool, deadline: Option<Instant>) -> (Senders, Self) {
        let (part_sender, parts) = streams.then(|| mpsc::channel(STREAM_WINDOW)).unzip();
        let (last_sender, last) = oneshot::channel();
        let waiting = Waiting { parts, last, deadline, alarm: None, queue: None };
        (Senders { parts: part_sender, last: last_sender }, Self(State::Waiting(waiting)))
    }

    #[must_use]
    pub fn observed(self, observer: Box<dyn ReplyObserver>) -> Self {
        Self(State::Observed(Box::new(self), observer))
    }

    pub fn waits_in(&mut self, model: Weak<dyn Queue>, signature: usize) {
        if let State::Waiting(waiting) = &mut self.0 {
            waiting.queue = Some((model, signature));
        }
    }

    /// The one response with data. It is an error if the model gives more.
    pub async fn single(mut self) -> Result<Response> {
        let rest = match poll_fn(|cx| self.poll_next(cx)).await {
            Some(Ok(first)) if !self.is_finished() => Box::pin(self.merge_rest(first)),
            only => return only.unwrap_or_else(|| Err(Error::unanswered())),
        };
        rest.await
    }

    /// Boxed by its caller, so that the future of every request does not carry a response.
    async fn merge_rest(&mut self, mut only: Response) -> Result<Response> {
        while let Some(next) = self.next().await {
            let next = next?;
            if only.payload == Payload::Empty {
                only = next;
            } else if next.payload == Payload::Empty {
                (only.is_final, only.timing) = (next.is_final, next.timing);
            } else {
                return Err(Error::invalid("this call expects model to produce exactly 1 response")
                    .with_hint("call it through a streaming API"));
            }
        }
        Ok(only)
    }

    pub async fn next(&mut self) -> Option<Result<Response>> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Response>>> {
        let State::Waiting(waiting) = &mut self.0 else {
            if let State::Observed(reply, observer) = &mut self.0 {
                let item = ready!(reply.poll_next(cx));
                let is_last = reply.is_finished();
                if let Some(item) = &item {
                    observer.see(item, is_last);
                }
                if is_last {
                    self.0 = State::Finished;
                }
                return Poll::Ready(item);
            }
            return Poll::Ready(match std::mem::replace(&mut self.0, State::Finished) {
                State::Ready(last) => Some(last),
                _ => None,
            });
        };
        let (item, is_last) = ready!(waiting.poll(cx));
        if is_last {
            self.0 = State::Finished;
        }
        Poll::Ready(Some(item))
    }

    /// Whether the request was refused before it came to a queue. Ask before reading it.
    pub fn is_refusal(&self) -> bool {
        match &self.0 {
            State::Observed(reply, _) => reply.is_refusal(),
            state => matches!(state, State::Ready(Err(_))),
        }
    }

    /// Whether the last item has been given. An error before then does not end the stream.
    pub fn is_finished(&self) -> bool {
        matches!(self.0, State::Finished)
    }
}

impl Waiting {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<(Result<Response>, bool)> {
        if let Some(Poll::Ready(part)) = self.parts.as_mut().map(|parts| parts.poll_recv(cx)) {
            match part {
                // Checked here too, since a model that always has a part ready would keep the timer from
                // being polled.
                Some(_) if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                    return Poll::Ready((Err(Error::deadline_exceeded()), true));
                }
                Some(part) => return Poll::Ready((part, false)),
                None => self.parts = None,
            }
        }
        if self.parts.is_none()
            && let Poll::Ready(last) = Pin::new(&mut self.last).poll(cx)
        {
            self.queue = None;
            return Poll::Ready((last.unwrap_or_else(|_| Err(Error::unanswered())), true));
        }
        let Some(deadline) = self.deadline else { return Poll::Pending };
        ready!(self.alarm.get_or_insert_with(|| Box::pin(sleep_until(deadline.into()))).as_mut().poll(cx));
        Poll::Ready((Err(Error::deadline_exceeded()), true))
    }
}

/// A request that nobody waits for gives up its place at once, and not when its turn comes.
impl Drop for Waiting {
    fn drop(&mut self) {
        if let Some((model, signature)) = self.queue.take()
            && let Some(model) = model.upgrade()
        {
            self.last.close();
            model.caller_left(signature);
        }
    }
}
