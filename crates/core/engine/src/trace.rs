//! Lets an observer follow one client's request through every model that works on it.
//!
//! The edge polls an observed request inside [`Trace::enter`], so no front end has to pass it on.
//! From there it travels in [`Request::trace`]. Any other request pays one look at a thread-local.

use std::sync::Arc;
use std::time::Instant;

use infermux_tensor::Name;

use crate::{Error, Model, Request, Timing};

tokio::task_local! {
    static CURRENT: Trace;
}

/// Is told about the work done for one client's request, from any thread. It must not block.
pub trait Observer: Send + Sync + std::fmt::Debug {
    fn entered(&self, model: &Model, span: &ModelSpan);

    fn dispatched(&self, span: &ModelSpan, at: Instant);

    fn left(&self, model: &Model, span: &ModelSpan, outcome: Outcome<'_>);

    /// What code in another process needs to name the request, and to put its spans under `span`.
    fn carrier(&self, span: u64) -> Vec<(String, String)>;
}

/// An observer, and the span that further work belongs under.
#[derive(Debug, Clone)]
pub struct Trace(Arc<(Arc<dyn Observer>, u64)>);

impl Trace {
    pub fn new(observer: Arc<dyn Observer>, span: u64) -> Self {
        Self(Arc::new((observer, span)))
    }

    /// Any number but 0, which stands for none.
    pub fn new_span() -> u64 {
        fastrand::u64(1..)
    }

    #[must_use]
    pub fn under(&self, span: u64) -> Self {
        Self::new(Arc::clone(&self.0.0), span)
    }

    pub fn carrier(&self) -> Vec<(String, String)> {
        self.0.0.carrier(self.0.1)
    }

    /// Requests that `work` submits for a client become part of this trace.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), work)
    }
}

/// One request's way through one model.
pub struct ModelSpan {
    observer: Arc<dyn Observer>,
    pub parent: u64,
    /// The span of the model's run, under which its own calls belong.
    pub run: u64,
    pub began: Instant,
    /// When it first left the queue to run.
    pub dispatched: Option<Instant>,
    pub id: Name,
    pub signature: usize,
}

#[derive(Clone, Copy)]
pub enum Outcome<'a> {
    Cached,
    /// By the model's checks or its backlog, before any queue.
    Refused(&'a Error),
    /// With no timing, it ended in the queue.
    Ended {
        timing: Option<&'a Timing>,
        error: Option<&'a Error>,
    },
}

impl ModelSpan {
    #[inline]
    pub(crate) fn begin(model: &Model, request: &mut Request) -> Option<Box<Self>> {
        // Another client's ensemble may get to run on this thread, and its steps are not ours.
        if request.callers.is_empty() && request.trace.is_none() {
            request.trace = CURRENT.try_with(Trace::clone).ok();
        }
        let trace = request.trace.take()?;
        let ((observer, parent), run) = ((*trace.0).clone(), Trace::new_span());
        request.trace = Some(trace.under(run));
        let (id, signature) = (request.id.clone(), request.signature);
        let began = Instant::now();
        let span = Box::new(Self { observer, parent, run, began, dispatched: None, id, signature });
        span.observer.entered(model, &span);
        Some(span)
    }

    pub(crate) fn dispatch(&mut self, at: Instant) {
        if self.dispatched.is_none() {
            self.dispatched = Some(at);
            self.observer.dispatched(self, at);
        }
    }

    pub(crate) fn end(&self, model: &Model, outcome: Outcome<'_>) {
        self.observer.left(model, self, outcome);
    }
}
