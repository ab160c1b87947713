//! The model's end of a request. Every admitted request ends here, exactly once, whatever became
//! of it, so this is also where it is counted, cached and released from its queue's bounds.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Instant;

use infermux_tensor::Name;

use crate::model::Measure;
use crate::reply::{Senders, abandoned};
use crate::request::SequenceKey;
use crate::{
    ApiKind, Code, Error, Job, Model, ModelSpan, Outcome, Payload, Reply, Request, Response, Result, Timing,
};

/// Dropped unfinished, it fails the request.
pub struct Responder(pub(crate) Option<Box<Pending>>);

pub(crate) struct Pending {
    pub model: Arc<Model>,
    pub signature: usize,
    pub wanted: Vec<Name>,
    pub measure: Measure,
    pub senders: Senders,
    pub queued: Instant,
    pub run: Option<RunMarks>,
    pub cache_key: Option<Vec<u8>>,
    /// Its place in line, under `preserve_ordering`.
    pub turn: Option<u64>,
    /// The sequence whose next step waits for this one.
    pub running_step: Option<SequenceKey>,
    pub span: Option<Box<ModelSpan>>,
    is_uncounted: bool,
    /// Whether another model made it. A client's request is counted by its front end.
    is_internal: bool,
    /// The first failure among the parts of a stream.
    failed_part: OnceLock<Code>,
}

#[derive(Clone, Copy)]
pub(crate) struct RunMarks {
    pub dispatched: Instant,
    pub inputs_joined: Instant,
    /// Unknown for a worker, whose run lasts until it answers.
    pub computed: Option<Instant>,
    /// On one request of each batch, which counts the batch before its caller can ask.
    pub batch_rows: Option<usize>,
}

impl Responder {
    pub(crate) fn new(
        model: &Arc<Model>,
        request: &Request,
        measure: Measure,
        now: Instant,
    ) -> (Self, Reply) {
        let streams = model.signatures()[request.signature].streams;
        let (senders, reply) = Reply::channel(streams, request.deadline);
        model.backlog.hold(measure.bytes);
        let pending = Pending {
            model: Arc::clone(model),
            signature: request.signature,
            wanted: request.outputs.clone(),
            measure,
            senders,
            queued: now,
            run: None,
            cache_key: None,
            turn: None,
            running_step: None,
            span: None,
            is_uncounted: request.is_uncounted,
            is_internal: !request.callers.is_empty(),
            failed_part: OnceLock::new(),
        };
        (Self(Some(Box::new(pending))), reply)
    }

    /// For the filler rows of a batch, whose answers nobody reads.
    pub(crate) fn nobody() -> Self {
        Self(None)
    }

    pub(crate) fn rows(&self) -> usize {
        self.0.as_ref().map_or(1, |pending| pending.measure.rows)
    }

    pub(crate) fn mark(&mut self, marks: RunMarks) {
        if let Some(pending) = &mut self.0 {
            pending.run = Some(marks);
            if let Some(span) = &mut pending.span {
                span.dispatch(marks.dispatched);
            }
        }
    }

    /// Sends a response that is not the last, once there is room. False if the caller has left, or
    /// if the signature does not stream.
    pub async fn send(&self, mut part: Result<Response>) -> bool {
        let Some(pending) = &self.0 else { return false };
        let Some(parts) = &pending.senders.parts else { return false };
        if let Some(code) = failure_in(&part) {
            pending.failed_part.get_or_init(|| code);
        }
        match &mut part {
            Ok(response) => pending.present(response),
            Err(error) => pending.redact(error),
        }
        parts.send(part).await.is_ok()
    }

    pub fn finish(mut self, last: Result<Response>) {
        if let Some(pending) = self.0.take() {
            pending.finish(last);
        }
    }

    /// Puts a request of an iterative sequence back in the queue, to go on with the same reply.
    pub fn reschedule(self, request: Request) {
        let Some(pending) = &self.0 else { return };
        let model = Arc::clone(&pending.model);
        model.entries[pending.signature].scheduler.reschedule(&model, Job { request, responder: self });
    }

    /// Has a step whose batch failed run again, in a batch of its own. The failed run must have left
    /// the model as it was.
    pub fn retry_alone(self, request: Request) {
        let Some(pending) = &self.0 else { return };
        let model = Arc::clone(&pending.model);
        model.entries[pending.signature].scheduler.retry_alone(&model, Job { request, responder: self });
    }

    /// False for a filler row and a warm-up sample.
    pub fn has_client(&self) -> bool {
        self.0.as_ref().is_some_and(|pending| !pending.model.is_warming_up())
    }

    /// Whether it is the running step of a sequence that this model keeps.
    pub fn is_step(&self) -> bool {
        self.0.as_ref().is_some_and(|pending| pending.running_step.is_some())
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_some_and(|pending| pending.senders.last.is_closed())
    }

    pub async fn cancelled(&mut self) {
        poll_fn(|cx| self.poll_cancelled(cx)).await;
    }

    pub fn poll_cancelled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.0.as_mut().map_or(Poll::Pending, |pending| pending.senders.last.poll_closed(cx))
    }
}

impl Job {
    /// Fails a job of a batch that has not run yet. Gives the filler that must take its place, if the
    /// other rows have to keep theirs.
    pub fn withdraw(self, error: Error) -> Option<Self> {
        let controls = self.responder.0.as_ref().and_then(|pending| pending.model.controls.as_ref());
        let filler = controls.filter(|it| it.keeps_rows).map(|it| it.filler(&self.request));
        self.responder.finish(Err(error));
        filler
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let error = if self.is_cancelled() { cancelled } else { abandoned };
        if let Some(pending) = self.0.take() {
            pending.finish(Err(error()));
        }
    }
}

pub(crate) fn cancelled() -> Error {
    Error::new(Code::Cancelled, "the caller cancelled the request")
}

fn failure_in(part: &Result<Response>) -> Option<Code> {
    match part {
        Ok(Response { payload: Payload::Opaque(message), .. }) if message.is_failure() => {
            Some(Code::Internal)
        }
        Ok(_) => None,
        Err(error) => Some(error.code()),
    }
}

impl Pending {
    fn count(&self, last: &Result<Response>, timing: Option<&Timing>, finished: Instant) {
        let recorder = &self.model.recorder;
        // What goes wrong once the caller has left may come of its leaving.
        let left = self.senders.last.is_closed().then_some(Code::Cancelled);
        let failure = self.failed_part.get().copied().or(left).or_else(|| failure_in(last));
        // The member that failed has counted the reason and the execution.
        let is_a_members =
            failure.is_some_and(|code| code != Code::Cancelled) && self.model.platform() == "ensemble";
        match (failure, timing) {
            (Some(_), _) if is_a_members => recorder.fail(Code::Unknown, false, finished - self.queued),
            (Some(code), _) => recorder.fail(code, timing.is_some(), finished - self.queued),
            (None, Some(timing)) => recorder.success(self.measure.rows, timing),
            (None, None) => {}
        }
        if let (Some(rows), Some(timing)) = (self.run.and_then(|run| run.batch_rows), timing)
            && !is_a_members
        {
            recorder.batch(rows, timing);
        }
        if self.is_internal {
            recorder.requests.add(ApiKind::Internal, failure.map_or(200, Code::http_status));
        }
    }

    fn present(&self, response: &mut Response) {
        let signature = &self.model.signatures()[self.signature];
        self.model.entries[self.signature].contract.present(signature, &self.wanted, &mut response.payload);
    }

    #[cold]
    fn redact(&self, error: &mut Error) {
        if error.has_traceback() {
            tracing::error!(model = %self.model.name(), "{error}");
        }
        *error = error.redacted();
    }

    fn finish(mut self: Box<Self>, mut last: Result<Response>) {
        let finished = Instant::now();
        let scheduler = &self.model.entries[self.signature].scheduler;
        if let Some(key) = &self.running_step {
            scheduler.end_step(&self.model, key, &last, self.senders.last.is_closed());
        }
        let timing = self.run.map(|run| Timing {
            queued: self.queued,
            dispatched: run.dispatched,
            inputs_joined: run.inputs_joined,
            computed: run.computed.unwrap_or(finished),
            finished,
        });
        match (&mut last, &timing) {
            (Ok(response), Some(timing)) => {
                self.present(response);
                response.is_final = true;
                if let (Some(key), Some(cache)) = (self.cache_key.take(), &self.model.serving.cache) {
                    cache.insert(key, response);
                }
                response.timing = Some(*timing);
            }
            (Ok(_), None) => {}
            (Err(error), _) => self.redact(error),
        }
        if !self.is_uncounted {
            self.count(&last, timing.as_ref(), finished);
        }
        if let Some(span) = &self.span {
            span.end(&self.model, Outcome::Ended { timing: timing.as_ref(), error: last.as_ref().err() });
        }
        self.model.backlog.release(self.measure.bytes);
        drop(self.senders.parts);
        scheduler.deliver(self.turn, self.senders.last, last);
    }
}
