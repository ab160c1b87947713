//! The engine's record of an admitted request. Every one ends here, exactly once, so this is also where it
//! is counted, cached and released from its queue's bounds.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use infermux_model::{
    Code, Error, ModelSpan, Outcome, Payload, Reply, Request, Requeue, Respond, Response, Result, Senders,
    SequenceKey, Timing,
};
use infermux_tensor::Name;

use super::{Job, Model};
use crate::schedule::Measure;
use crate::statistics::ApiKind;

pub(super) struct Pending {
    pub model: Arc<Model>,
    pub signature: usize,
    pub wanted: Vec<Name>,
    pub measure: Measure,
    pub senders: Senders,
    pub queued: Instant,
    pub run: Option<RunMarks>,
    pub cache_key: Option<Vec<u8>>,
    /// Its position in the response order, under `preserve_ordering`.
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
pub(super) struct RunMarks {
    pub dispatched: Instant,
    pub inputs_joined: Instant,
    /// `None` under a request executor, whose run lasts until it answers.
    pub computed: Option<Instant>,
    /// Set on one request of each batch, so that the batch is counted before any caller has its answer.
    pub batch_rows: Option<usize>,
}

impl Respond for Pending {
    fn senders(&self) -> &Senders {
        &self.senders
    }

    fn senders_mut(&mut self) -> &mut Senders {
        &mut self.senders
    }

    fn prepare_part(&self, part: &mut Result<Response>) {
        if let Some(code) = failure_in(part) {
            self.failed_part.get_or_init(|| code);
        }
        match part {
            Ok(response) => self.present(response),
            Err(error) => self.redact(error),
        }
    }

    fn start(&mut self, batch_rows: Option<usize>) {
        let now = Instant::now();
        self.mark(RunMarks { dispatched: now, inputs_joined: now, computed: None, batch_rows });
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
            span.end(
                &self.model.spec,
                Outcome::Ended { timing: timing.as_ref(), error: last.as_ref().err() },
            );
        }
        self.model.backlog.release(self.measure.bytes);
        drop(self.senders.parts);
        scheduler.deliver(self.turn, self.senders.last, last);
    }

    fn requeue(self: Box<Self>, request: Request, purpose: Requeue) {
        let (model, signature) = (Arc::clone(&self.model), self.signature);
        model.entries[signature].scheduler.requeue(&model, Job::new(request, Some(self)), purpose);
    }

    fn filler(&self, request: &Request) -> Option<Request> {
        self.model.controls.as_ref().filter(|it| it.spec.keeps_rows).map(|it| it.filler(request))
    }

    fn has_client(&self) -> bool {
        !self.model.is_warming_up()
    }

    fn is_step(&self) -> bool {
        self.running_step.is_some()
    }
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
    pub fn new(model: &Arc<Model>, request: &Request, measure: Measure, now: Instant) -> (Box<Self>, Reply) {
        let streams = model.signatures()[request.signature].streams;
        let (senders, reply) = Reply::channel(streams, request.deadline);
        model.backlog.hold(measure.bytes);
        let pending = Self {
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
        (Box::new(pending), reply)
    }

    pub fn mark(&mut self, marks: RunMarks) {
        self.run = Some(marks);
        if let Some(span) = &mut self.span {
            span.dispatch(marks.dispatched);
        }
    }

    fn count(&self, last: &Result<Response>, timing: Option<&Timing>, finished: Instant) {
        let recorder = &self.model.recorder;
        // A failure after the caller has left counts as a cancellation, which may be its cause.
        let left = self.senders.last.is_closed().then_some(Code::Cancelled);
        let failure = self.failed_part.get().copied().or(left).or_else(|| failure_in(last));
        // The member that failed has already counted the failure's reason and the execution.
        let is_members_failure =
            failure.is_some_and(|code| code != Code::Cancelled) && self.model.spec.is_ensemble();
        match (failure, timing) {
            (Some(_), _) if is_members_failure => recorder.fail(Code::Unknown, false, finished - self.queued),
            (Some(code), _) => recorder.fail(code, timing.is_some(), finished - self.queued),
            (None, Some(timing)) => recorder.success(self.measure.rows, timing),
            (None, None) => {}
        }
        if let (Some(rows), Some(timing)) = (self.run.and_then(|run| run.batch_rows), timing)
            && !is_members_failure
        {
            recorder.batch(rows, timing);
        }
        if self.is_internal {
            recorder.requests.add(ApiKind::INTERNAL, failure.map_or(200, Code::http_status));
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
}
