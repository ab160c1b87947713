//! The model's end of a request. Every request is finished exactly once, even if its job is dropped.

use std::future::poll_fn;
use std::task::{Context, Poll};

use tokio::sync::mpsc;

use crate::{Error, Request, Response, Result, Senders};

/// `P` lets the engine see its own record of the request. Runtimes get the default.
pub struct Job<P: Respond + ?Sized = dyn Respond> {
    pub request: Request,
    pub responder: Responder<P>,
}

/// Dropped unfinished, it fails the request.
pub struct Responder<P: Respond + ?Sized = dyn Respond> {
    /// `None` for the filler rows of a batch, whose answers nobody reads.
    pub pending: Option<Box<P>>,
}

/// An unanswered request, as its admitter records it. Runtimes use [`Responder`] and not this.
pub trait Respond: Send + Sync {
    fn senders(&self) -> &Senders;

    fn senders_mut(&mut self) -> &mut Senders;

    /// Makes a part of a stream fit for its client.
    fn prepare_part(&self, part: &mut Result<Response>);

    fn start(&mut self, _batch_size: Option<usize>) {}

    fn finish(self: Box<Self>, last: Result<Response>);

    fn requeue(self: Box<Self>, request: Request, purpose: Requeue);

    /// What takes the place of `request` in its batch, if the other rows have to keep theirs.
    fn filler(&self, request: &Request) -> Option<Request>;

    fn has_client(&self) -> bool;

    fn is_step(&self) -> bool;
}

/// Why a step goes back in its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Requeue {
    NextIteration,
    RetryAlone,
}

impl<P: Respond + ?Sized> Responder<P> {
    /// Sends a response that is not the last, once there is room. False if the caller has left, or
    /// if the signature does not stream.
    pub async fn send(&self, mut part: Result<Response>) -> bool {
        let Some(pending) = &self.pending else { return false };
        let Some(parts) = &pending.senders().parts else { return false };
        pending.prepare_part(&mut part);
        parts.send(part).await.is_ok()
    }

    /// For passing on, unchanged, the parts that other models have sent. The stream cannot end until
    /// the sender is dropped. `None` if the signature does not stream.
    pub fn relay(&self) -> Option<mpsc::Sender<Result<Response>>> {
        self.pending.as_ref()?.senders().parts.clone()
    }

    /// For an executor with a queue of its own: the time until now counts as waiting, and not as running.
    /// One request of each batch is given the count of requests in it.
    pub fn start(&mut self, batch_size: Option<usize>) {
        if let Some(pending) = &mut self.pending {
            pending.start(batch_size);
        }
    }

    pub fn finish(mut self, last: Result<Response>) {
        if let Some(pending) = self.pending.take() {
            pending.finish(last);
        }
    }

    /// Puts a request of an iterative sequence back in the queue, to go on with the same reply.
    pub fn reschedule(self, request: Request) {
        self.requeue(request, Requeue::NextIteration);
    }

    /// Has a step whose batch failed run again, in a batch of its own. The failed run must have left
    /// the model as it was.
    pub fn retry_alone(self, request: Request) {
        self.requeue(request, Requeue::RetryAlone);
    }

    fn requeue(mut self, request: Request, purpose: Requeue) {
        if let Some(pending) = self.pending.take() {
            pending.requeue(request, purpose);
        }
    }

    /// False for a filler row and a warm-up sample.
    pub fn has_client(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.has_client())
    }

    /// Whether it is the running step of a sequence that this model keeps.
    pub fn is_step(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.is_step())
    }

    pub fn is_cancelled(&self) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.senders().last.is_closed())
    }

    pub async fn cancelled(&mut self) {
        poll_fn(|cx| self.poll_cancelled(cx)).await;
    }

    pub fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.pending.as_mut().map_or(Poll::Pending, |pending| pending.senders_mut().last.poll_closed(cx))
    }
}

impl<P: Respond + ?Sized> Drop for Responder<P> {
    fn drop(&mut self) {
        let error = if self.is_cancelled() { Error::cancelled } else { Error::unanswered };
        if let Some(pending) = self.pending.take() {
            pending.finish(Err(error()));
        }
    }
}

impl<P: Respond + ?Sized> Job<P> {
    /// `None` makes a filler row.
    pub fn new(request: Request, pending: Option<Box<P>>) -> Self {
        Self { request, responder: Responder { pending } }
    }

    /// Fails a job of a batch that has not run yet. Gives the filler that must take its place, if the
    /// other rows have to keep theirs.
    pub fn withdraw(self, error: Error) -> Option<Self> {
        let filler = self.responder.pending.as_ref().and_then(|pending| pending.filler(&self.request));
        self.responder.finish(Err(error));
        filler.map(|request| Self::new(request, None))
    }
}
