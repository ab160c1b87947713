//! Lets an observer follow one client's request through every model that works on it.
//!
//! The HTTP layer polls a traced request inside [`Trace::enter`], so no front end has to pass the trace on.
//! From there it travels in `Request::trace`. An untraced request costs one read of a thread-local.

use std::sync::Arc;
use std::time::Instant;

use infermux_tensor::Name;

use crate::{Error, ModelSpec};

tokio::task_local! {
    static CURRENT: Trace;
}

/// Is told about the work done for one client's request, from any thread. It must not block.
pub trait Observer: Send + Sync + std::fmt::Debug {
    fn entered(&self, model: &ModelSpec, span: &ModelSpan);

    fn dispatched(&self, span: &ModelSpan, at: Instant);

    fn left(&self, model: &ModelSpec, span: &ModelSpan, outcome: Outcome<'_>);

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

    /// The one that this thread has entered, if any.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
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

/// The span of one request in one model.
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
    /// Opens a span for a request that is traced, and points `trace` at it. `None` for any other request.
    #[inline]
    pub fn begin(
        model: &ModelSpec,
        trace: &mut Option<Trace>,
        id: &Name,
        signature: usize,
    ) -> Option<Box<Self>> {
        let outer = trace.take()?;
        let ((observer, parent), run) = ((*outer.0).clone(), Trace::new_span());
        *trace = Some(outer.under(run));
        let (began, id) = (Instant::now(), id.clone());
        let span = Box::new(Self { observer, parent, run, began, dispatched: None, id, signature });
        span.observer.entered(model, &span);
        Some(span)
    }

    pub fn dispatch(&mut self, at: Instant) {
        if self.dispatched.is_none() {
            self.dispatched = Some(at);
            self.observer.dispatched(self, at);
        }
    }

    pub fn end(&self, model: &ModelSpec, outcome: Outcome<'_>) {
        self.observer.left(model, self, outcome);
    }
}

/// The moments that divide a request's time in the core.
#[derive(Debug, Clone, Copy)]
pub struct Timing {
    pub queued: Instant,
    pub dispatched: Instant,
    pub inputs_joined: Instant,
    pub computed: Instant,
    pub finished: Instant,
}
