//! Sends copies of clients' requests to the other version, one at a time, from a thread of their own.
//!
//! A copy that finds the queue full is dropped. While that happens, or while clients' requests wait for the
//! stable version, the thread rests for most of the time, so clients lose little to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use infermux_engine::{Model, ModelHandle, Server};
use infermux_model::{Code, Error, Owner, Payload, Request, Response, Result};
use infermux_tensor::Name;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::capture::{Sample, tensors_as_json};
use crate::compare::largest;
use crate::evidence::Side;
use crate::tap::StageTap;
use crate::trial::Answer;

const MAX_QUEUED: usize = 256;
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// Time for the client's answer to be written, in case the two share a core.
const HEAD_START: Duration = Duration::from_millis(1);
/// Under load, copies run for one part of the time and rest for this many.
const REST: u32 = 3;
const LONGEST_REST: Duration = Duration::from_secs(5);
/// A copy fails if it takes this many times as long as the client's request, within the next two bounds.
const PATIENCE: u32 = 50;
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// A larger request on which the versions differ is counted, and not kept.
const LARGEST_KEPT_BYTES: usize = 256 << 10;

/// What copies are submitted through.
#[derive(Clone)]
pub(crate) struct Host {
    pub server: Server,
    pub tokio: Handle,
}

/// A request that one version has ended.
pub(crate) struct Original {
    pub request: Request,
    pub signature: Name,
    /// Its `X-Request-Id`, if differences are kept.
    pub request_id: Name,
    pub began: Instant,
}

pub(crate) enum Purpose {
    /// To the candidate, with the stable version's answer if there is one to compare.
    Shadow(Option<Response>),
    /// To the stable version, to learn whether the candidate's refusal is the client's fault.
    Confirm(Error),
}

struct QueuedCopy {
    tap: Arc<StageTap>,
    original: Original,
    purpose: Purpose,
    ended: Instant,
    bytes: usize,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

/// The thread ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Copies {
    queue: SyncSender<QueuedCopy>,
    backlog: Arc<Backlog>,
}

impl Copies {
    pub fn start(host: Host) -> Self {
        let ((queue, copies), backlog) = (sync_channel::<QueuedCopy>(MAX_QUEUED), Arc::<Backlog>::default());
        let shared = backlog.clone();
        let work = move || {
            for copy in copies {
                let (bytes, had_to_wait) = (copy.bytes, copy.purpose.had_to_wait());
                std::thread::sleep(HEAD_START.saturating_sub(copy.ended.elapsed()));
                let run_time = copy.run(&host);
                shared.bytes.fetch_sub(bytes, Relaxed);
                if shared.has_overflowed.swap(false, Relaxed) || had_to_wait {
                    std::thread::sleep(LONGEST_REST.min(run_time.unwrap_or_default() * REST));
                }
            }
        };
        if let Err(error) = std::thread::Builder::new().name("shadow".into()).spawn(work) {
            tracing::error!(%error, "rollout: cannot start a thread, so every copy will be dropped");
        }
        Self { queue, backlog }
    }

    pub fn send(&self, tap: &Arc<StageTap>, original: Original, purpose: Purpose) {
        let bytes =
            original.request.payload.byte_size() + purpose.answer().map_or(0, |it| it.payload.byte_size());
        let queued = self.backlog.bytes.fetch_add(bytes, Relaxed);
        let copy = QueuedCopy { tap: tap.clone(), original, purpose, ended: Instant::now(), bytes };
        let has_room = queued == 0 || queued + bytes <= MAX_QUEUED_BYTES;
        if !has_room || self.queue.try_send(copy).is_err() {
            self.backlog.bytes.fetch_sub(bytes, Relaxed);
            self.backlog.has_overflowed.store(true, Relaxed);
            tap.trial.add_dropped_copy(tap.index);
        }
    }
}

impl Purpose {
    fn answer(&self) -> Option<&Response> {
        if let Self::Shadow(answer) = self { answer.as_ref() } else { None }
    }

    /// Whether the client's request spent longer in the queue than it took to run.
    fn had_to_wait(&self) -> bool {
        let timing = self.answer().and_then(|answer| answer.timing);
        timing.is_some_and(|it| it.dispatched - it.queued > (it.computed - it.dispatched).max(HEAD_START))
    }
}

impl QueuedCopy {
    /// Returns how long the model ran for it, if it did.
    fn run(self, host: &Host) -> Option<Duration> {
        let Self { tap, original, purpose, ended, .. } = &self;
        let (trial, stage) = (&tap.trial, tap.index);
        let target = if matches!(purpose, Purpose::Shadow(_)) { &tap.candidate } else { &tap.stable };
        let model = target.upgrade().filter(|_| trial.is_in(stage))?;
        let timeout = ((*ended - original.began) * PATIENCE).clamp(SHORTEST_TIMEOUT, LONGEST_TIMEOUT);
        let answer = host.tokio.block_on(original.send_to(&model, &host.server, timeout));
        match (purpose, &answer) {
            (_, Err(error)) if error.code() == Code::Overloaded && model.is_ready() => {
                trial.add_dropped_copy(stage)
            }
            (Purpose::Confirm(refusal), Ok(_)) => trial.add_failure(stage, Side::Candidate, refusal),
            (Purpose::Confirm(_), Err(_)) => {}
            (Purpose::Shadow(_), Err(error)) => trial.add_failure(stage, Side::Candidate, error),
            (Purpose::Shadow(expected), Ok(answer)) => self.compare(expected.as_ref(), answer),
        }
        answer.ok()?.timing.map(|timing| timing.computed - timing.dispatched)
    }

    fn compare(&self, expected: Option<&Response>, actual: &Response) {
        let (tap, comparer) = (&self.tap, &self.tap.settings.comparer);
        let compared = expected.map(|it| comparer.compare(&it.payload, &actual.payload)).unwrap_or_default();
        let size = largest(compared.iter().filter_map(|output| output.difference));
        let is_kept = tap.keeps_differences && self.bytes + actual.payload.byte_size() <= LARGEST_KEPT_BYTES;
        if let (Some(size), Some(expected), Payload::Tensors(_)) =
            (size, expected, &self.original.request.payload)
            && is_kept
        {
            tap.trial.keep_difference(size, || self.describe(size, expected, actual));
        }
        let answer = Answer { timing: actual.timing, scores: comparer.scores(&actual.payload) };
        tap.trial.add_answer(tap.index, Side::Candidate, &answer, size.is_some(), |it| {
            it.comparison.add(&compared)
        });
    }

    fn describe(&self, size: f64, expected: &Response, actual: &Response) -> Value {
        let Original { request, signature, request_id, .. } = &self.original;
        json!({
            "difference": Some(size).filter(|size| size.is_finite()),
            "time": Sample::time_now(),
            "id": &*request.id,
            "request_id": &**request_id,
            "signature": &**signature,
            "inputs": tensors_as_json(request.payload.tensors()),
            "stable": tensors_as_json(expected.payload.tensors()),
            "candidate": tensors_as_json(actual.payload.tensors()),
        })
    }
}

impl Original {
    /// Gives the last response, or the first error.
    async fn send_to(&self, model: &Arc<Model>, server: &Server, timeout: Duration) -> Result<Response> {
        let named = model.spec().signature_named(&self.signature);
        let signature = named.or((self.request.signature == 0).then_some(0));
        let signature =
            signature.ok_or_else(|| Error::invalid(format!("it has no signature '{}'", self.signature)))?;
        let request = Request {
            signature,
            deadline: Some(Instant::now() + timeout),
            queue_timeout: None,
            device_outputs: Default::default(),
            // The client's key must not be charged for a copy's tokens.
            owner: Owner::Nobody,
            callers: Vec::new(),
            waiter: None,
            trace: None,
            client: None,
            ..self.request.clone()
        };
        let (mut reply, mut last) =
            (server.infer(&ModelHandle::untapped(model.clone()), request), Response::default());
        while let Some(response) = reply.next().await {
            last = response?;
        }
        Ok(last)
    }
}
