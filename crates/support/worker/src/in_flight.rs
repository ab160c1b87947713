//! The jobs that one worker holds. Each leaves exactly once: answered, failed with the worker, or
//! handed to its replacement because it was never begun.

use std::collections::HashSet;
use std::sync::Arc;

use foldhash::HashMap;
use infermux_gpu::SharedBuffer;
use infermux_model::{
    Code, Error, Job, Owner, Request, Responder, Response, Result, SequenceId, Slot, Trace,
};
use infermux_tensor::{Name, NamedTensor};
use tokio::sync::mpsc::UnboundedSender;

use crate::frame::{self, Frame, Header, Outbox, WINDOW, flag, kind};
use crate::sharing::{self, Sharing};
use crate::stream::{self, Item};
use crate::worker::Event;
use crate::{deadlock, payload};

/// Tracking stops once a replacement has this many sequences, since its predecessor's have then expired.
const MAX_TRACKED_SEQUENCES: usize = 65_536;

pub struct Batch {
    /// `None` if the batch is pipelined: its slot was freed so that the next can follow at once.
    pub slot: Option<Arc<Slot>>,
    pub jobs: Vec<Job>,
}

impl Batch {
    pub fn fail(self, error: &Error) {
        self.jobs.into_iter().for_each(|job| job.responder.finish(Err(error.clone())));
    }
}

struct InFlightJob {
    request: Request,
    caller: Caller,
    /// Shared by a batch's jobs, and freed once all of them are answered or released.
    slot: Option<Arc<Slot>>,
    /// Whether the worker has detached it from its batch. The hang timeout then no longer applies.
    released: bool,
    cancelled: bool,
    /// Where on the GPU the worker puts its outputs, if it has asked for room there.
    buffer: Option<SharedBuffer>,
}

enum Caller {
    Waiting(Responder),
    Reading { items: UnboundedSender<Item>, undelivered: usize },
}

impl Caller {
    fn finish(self, response: Result<Response>) {
        match self {
            Self::Waiting(responder) => responder.finish(response),
            Self::Reading { items, .. } => drop(items.send(Item::Last(response))),
        }
    }
}

pub struct InFlightJobs {
    instance: usize,
    held: HashMap<u64, InFlightJob>,
    last_id: u64,
    events: UnboundedSender<Event>,
    /// In a replacement, the sequences begun on it. Any other's state was lost with the previous worker.
    sequences: Option<HashSet<(Owner, SequenceId)>>,
    pub has_answered: bool,
}

impl InFlightJobs {
    pub fn new(instance: usize, events: UnboundedSender<Event>, is_replacement: bool) -> Self {
        let sequences = is_replacement.then(HashSet::new);
        Self { instance, held: HashMap::default(), last_id: 0, events, sequences, has_answered: false }
    }

    pub fn len(&self) -> usize {
        self.held.len()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn send(&mut self, mut batch: Batch, mut sharing: Option<&mut Sharing>, outbox: &mut Outbox) {
        if self.sequences.is_some() {
            let message = "the sequence's state was lost when its worker was replaced";
            let lost = || Error::new(Code::Aborted, message).with_hint("start it again");
            let kept =
                |job: Job| if self.has_lost_its_state(&job) { job.withdraw(lost()) } else { Some(job) };
            batch.jobs = batch.jobs.into_iter().filter_map(kept).collect();
        }
        let last = self.last_id + batch.jobs.len() as u64;
        for Job { request, responder } in batch.jobs {
            self.last_id += 1;
            let flags = (flag::LAST * u8::from(self.last_id == last))
                | (flag::NO_CLIENT * u8::from(!responder.has_client()))
                | (flag::STEP * u8::from(responder.is_step()));
            let header =
                Header { kind: kind::JOB, flags, signature: request.signature as u16, id: self.last_id };
            let gpu = sharing.as_mut().map(|sharing| sharing.describe(&request));
            payload::write_request(outbox, header, &request, gpu.unwrap_or_default());
            deadlock::note_sent(&request, self.instance, self.last_id);
            let (caller, slot) = (Caller::Waiting(responder), batch.slot.clone());
            let held = InFlightJob { request, caller, slot, released: false, cancelled: false, buffer: None };
            self.held.insert(self.last_id, held);
        }
    }

    /// True for a later step of a sequence that an earlier worker began. A model without
    /// `sequence_batching` is exempt: it keeps no state, and may never see a sequence's start.
    fn has_lost_its_state(&mut self, Job { request, responder }: &Job) -> bool {
        let step = request.sequence.as_ref().filter(|_| responder.is_step());
        let (Some(begun), Some(step)) = (&mut self.sequences, step) else { return false };
        let key = (request.owner.clone(), step.id.clone());
        if step.start {
            begun.insert(key.clone());
        }
        let known = begun.contains(&key);
        if begun.len() > MAX_TRACKED_SEQUENCES {
            self.sequences = None;
        }
        !known
    }

    /// Takes a frame from the jobs socket.
    pub fn receive(&mut self, frame: Frame, control: &mut Outbox) {
        let Header { kind, id, .. } = frame.header;
        let Some(mut held) = self.held.remove(&id) else { return };
        if kind == kind::RELEASE {
            self.held.insert(id, InFlightJob { slot: None, released: true, ..held });
            return;
        }
        if kind == kind::RESULT && !frame.header.has(flag::LAST) {
            let cost = frame::cost(frame.body.len());
            let (items, undelivered) = match held.caller {
                Caller::Waiting(responder) => (stream::forward(id, responder, self.events.clone()), 0),
                Caller::Reading { items, undelivered } => (items, undelivered),
            };
            items.send(Item::Part { response: payload::read_response(frame), cost }).ok();
            held.caller = Caller::Reading { items, undelivered: undelivered + cost };
            self.held.insert(id, held);
            return;
        }
        self.has_answered = true;
        // A sequence is forgotten only at its last answer, since a step whose batch failed is sent again.
        if let (Some(begun), Some(step)) = (&mut self.sequences, &held.request.sequence)
            && step.end
            && kind != kind::RESCHEDULE
        {
            begun.remove(&(held.request.owner.clone(), step.id.clone()));
        }
        if held.cancelled {
            control.signal(kind::FORGET, id);
        }
        match (kind, held.caller) {
            (kind::RESCHEDULE, Caller::Waiting(responder)) if frame.header.has(flag::ERROR) => {
                responder.retry_alone(held.request);
            }
            (kind::RESCHEDULE, Caller::Waiting(responder)) => responder.reschedule(held.request),
            (kind::RESCHEDULE, Caller::Reading { items, .. }) => {
                items.send(Item::Reschedule(Box::new(held.request))).ok();
            }
            (_, caller) => caller.finish(match held.buffer {
                None => payload::read_response(frame),
                Some(buffer) => {
                    let meta = frame.meta.clone();
                    payload::read_response(frame).and_then(|it| sharing::add_outputs(it, &meta, &buffer))
                }
            }),
        }
    }

    /// Keeps `buffer` for these jobs' outputs, in place of any before it. False if all have ended.
    pub fn set_output_memory(&mut self, ids: &[u64], buffer: &SharedBuffer) -> bool {
        let mut is_kept = false;
        for id in ids {
            if let Some(held) = self.held.get_mut(id) {
                (held.buffer, is_kept) = (Some(buffer.clone()), true);
            }
        }
        is_kept
    }

    pub fn credit(&mut self, id: u64, cost: usize, control: &mut Outbox) {
        if let Some(InFlightJob { caller: Caller::Reading { undelivered, .. }, .. }) = self.held.get_mut(&id)
        {
            *undelivered = undelivered.saturating_sub(cost);
            control.json(Header::new(kind::CREDIT, id), &cost.into());
        }
    }

    pub fn cancel(&mut self, id: u64, control: &mut Outbox) {
        if let Some(held) = self.held.get_mut(&id).filter(|held| !held.cancelled) {
            held.cancelled = true;
            control.signal(kind::CANCEL, id);
        }
    }

    /// Tells the worker of callers that have left. Streams report their own.
    pub fn cancel_abandoned(&mut self, control: &mut Outbox) {
        for (&id, held) in &mut self.held {
            if !held.cancelled
                && matches!(&held.caller, Caller::Waiting(responder) if responder.is_cancelled())
            {
                held.cancelled = true;
                control.signal(kind::CANCEL, id);
            }
        }
    }

    /// Whether the hang timeout applies. A stream that has begun is exempt while it has a reader, and
    /// a stream blocked by a slow reader exempts every job, since it may block the worker.
    pub fn has_answers_due(&self) -> bool {
        let is_waiting = |held: &InFlightJob| matches!(held.caller, Caller::Waiting(_));
        let is_stalled = |held: &InFlightJob| {
            !held.cancelled && matches!(held.caller, Caller::Reading { undelivered: WINDOW.., .. })
        };
        self.held.values().any(|held| !held.released && (held.cancelled || is_waiting(held)))
            && !self.held.values().any(is_stalled)
    }

    pub fn requests<'a>(&'a self, ids: &'a [u64]) -> impl Iterator<Item = &'a Request> {
        ids.iter().filter_map(|id| self.held.get(id)).map(|held| &held.request)
    }

    /// The models that are waiting for these jobs.
    pub fn callers_of(&self, ids: &[u64]) -> Vec<Name> {
        let mut callers = Vec::new();
        for name in self.requests(ids).flat_map(|request| &request.callers) {
            if !callers.contains(name) {
                callers.push(name.clone());
            }
        }
        callers
    }

    /// The owner of a nested call made for these jobs, or for all jobs if `ids` is empty. If they have
    /// several owners, the job with the same `sequence` id decides.
    pub fn owner_of(&self, ids: &[u64], sequence: Option<&SequenceId>) -> Owner {
        let unnamed = self.held.values().take(if ids.is_empty() { usize::MAX } else { 0 });
        let jobs = ids.iter().filter_map(|id| self.held.get(id)).chain(unnamed).map(|held| &held.request);
        let has_id =
            |request: &&Request| request.sequence.as_ref().is_some_and(|it| Some(&it.id) == sequence);
        match (common_owner(jobs.clone()), common_owner(jobs.filter(has_id))) {
            (Owner::Several, owner @ Owner::Key(_)) | (owner, _) => owner,
        }
    }

    pub fn inputs_of(&self, id: u64) -> Vec<NamedTensor> {
        self.held.get(&id).map(|held| held.request.payload.tensors().to_vec()).unwrap_or_default()
    }

    pub fn trace_of(&self, id: u64) -> Option<&Trace> {
        self.held.get(&id)?.request.trace.as_ref()
    }

    /// Fails the jobs up to `last_begun`, and returns the rest, in their batches and their order.
    pub fn fail_begun(self, last_begun: u64, error: &Error) -> Vec<Batch> {
        let mut held: Vec<_> = self.held.into_iter().collect();
        held.sort_unstable_by_key(|(id, _)| *id);
        let mut not_begun: Vec<Batch> = Vec::new();
        for (id, InFlightJob { request, caller, slot, .. }) in held {
            match (caller, slot) {
                (Caller::Waiting(responder), slot) if id > last_begun => {
                    let job = Job { request, responder };
                    let place = slot.as_ref().map(Arc::as_ptr);
                    let is_its_own =
                        |batch: &&mut Batch| place.is_some() && batch.slot.as_ref().map(Arc::as_ptr) == place;
                    match not_begun.last_mut().filter(is_its_own) {
                        Some(batch) => batch.jobs.push(job),
                        None => not_begun.push(Batch { slot, jobs: vec![job] }),
                    }
                }
                (caller, _slot) => caller.finish(Err(error.clone())),
            }
        }
        not_begun
    }
}

/// Filler rows belong to nobody, and do not count.
fn common_owner<'a>(requests: impl Iterator<Item = &'a Request>) -> Owner {
    let mut owners = requests.map(|request| &request.owner).filter(|owner| **owner != Owner::Nobody);
    let Some(first) = owners.next() else { return Owner::Nobody };
    if owners.all(|owner| owner == first) { first.clone() } else { Owner::Several }
}
