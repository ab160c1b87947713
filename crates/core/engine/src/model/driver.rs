//! Carries out a scheduler's steps: the locks, clocks and threads around the pure state machines.
//!
//! There is no scheduler thread. Whoever changes the state (a request arriving, a batch ending, the
//! timer) takes the steps that follow. No job is dropped, answered or run under the lock, since
//! each of those may come back here.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::scheduling::Scheduling;
use infermux_model::{Error, Requeue, Response, Result, SequenceKey, SequenceStep};
use infermux_system::watchdog::fail_liveness;
use infermux_tensor::NamedTensor;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::live_sequences::Pin;
use super::slot::Slot;
use super::timer::Alarm;
use super::{Job, Model, run};
use crate::schedule::{
    Arrival, Batcher, Coalescing, CostCurve, Grant, InlineGate, Instances, Measure, Refusal, ReorderBuffer,
    Sequencer, Step, Sweeps, Ticket,
};

/// How many cheap batches one thread runs in a row before it goes back to its own work.
const INLINE_BURST: usize = 64;

type Answer = (oneshot::Sender<Result<Response>>, Result<Response>);

pub(super) struct Scheduler {
    signature: usize,
    state: Mutex<State>,
    reorder: Option<Mutex<ReorderBuffer<Answer>>>,
}

struct State {
    policy: Policy,
    /// `None` unless the model's cost is fixed by its shapes.
    gate: Option<InlineGate>,
    coalescing: Coalescing,
    /// A thread is taking steps, and will see any change before it stops.
    stepping: bool,
    alarm: Option<Alarm>,
    sweeps: Sweeps,
    /// Taken out of a batcher's queue by a sweep, and not yet ended.
    withdrawn: Vec<Job>,
}

enum Policy {
    Batcher(Box<Batcher<Job>>),
    Sequencer(Box<Sequencer<Job, SequenceState>>),
}

struct SequenceState {
    state: Vec<NamedTensor>,
    _pin: Pin,
}

impl Scheduler {
    /// `first_runs` were measured while the model loaded.
    pub fn new(
        signature: usize,
        scheduling: Scheduling,
        instances: Instances,
        first_runs: &[(Measure, Duration)],
        fixed_cost: bool,
    ) -> Self {
        let (policy, reorder) = match scheduling {
            Scheduling::Batches(rules) => {
                let reorder = rules.preserve_ordering.then(|| Mutex::new(ReorderBuffer::new()));
                let mut batcher = Box::new(Batcher::new(rules, instances));
                first_runs.iter().for_each(|(batch, took)| batcher.observe(batch, *took));
                (Policy::Batcher(batcher), reorder)
            }
            Scheduling::Sequences(rules) => {
                (Policy::Sequencer(Box::new(Sequencer::new(rules, instances))), None)
            }
        };
        let state = State {
            policy,
            gate: fixed_cost.then(InlineGate::default),
            coalescing: Coalescing::default(),
            stepping: false,
            alarm: None,
            sweeps: Sweeps::default(),
            withdrawn: Vec::new(),
        };
        Self { signature, state: Mutex::new(state), reorder }
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().waiting()
    }

    pub fn continues(&self, key: &SequenceKey) -> bool {
        match &mut self.state.lock().policy {
            Policy::Batcher(_) => false,
            Policy::Sequencer(sequencer) => sequencer.data(key).is_some(),
        }
    }

    pub fn cost_curves(&self) -> Vec<CostCurve> {
        match &self.state.lock().policy {
            Policy::Batcher(batcher) => batcher.cost_curves(),
            Policy::Sequencer(_) => Vec::new(),
        }
    }

    /// True if the job entered the queue.
    pub fn submit(&self, model: &Arc<Model>, mut job: Job, measure: Measure, now: Instant) -> bool {
        let mut state = self.state.lock();
        if let (Some(reorder), Some(pending)) = (&self.reorder, &mut job.responder.pending) {
            pending.turn = Some(reorder.lock().issue());
        }
        let (stepping, arrival) = (state.stepping, state.arrive(&measure));
        if arrival == Arrival::Opens {
            self.close_coalescing_later(model);
        }
        match &mut state.policy {
            Policy::Batcher(batcher) => {
                // A batch that another thread is starting must not be overtaken.
                if !stepping
                    && arrival == Arrival::Proceed
                    && let Some(grant) = batcher.bypass_queue(now, &measure, model.readiness())
                {
                    let cheap = state.is_cheap(&grant);
                    drop(state);
                    self.start(model, grant, vec![job], cheap);
                    return false;
                }
                let ticket = ticket(job, measure, now);
                if let Some(refusal) = batcher.refusal(&ticket) {
                    drop(state);
                    refuse(model, ticket.item, refusal);
                    return false;
                }
                batcher.push(ticket);
            }
            Policy::Sequencer(sequencer) => {
                let Some((key, step)) = job.request.sequence_key().zip(job.request.sequence.clone()) else {
                    drop(state);
                    refuse(model, job, Refusal::SequenceNotStarted);
                    return false;
                };
                let live = || SequenceState {
                    state: Vec::new(),
                    _pin: model.serving.sequences.pin(model, &key, &step),
                };
                sequencer.push(&key, &step, ticket(job, measure, now), live);
            }
        }
        if arrival == Arrival::Proceed {
            self.take_steps(model, state, false);
        }
        true
    }

    /// The caller of a request that may still be queued has left.
    #[cold]
    pub fn caller_left(&self, model: &Arc<Model>) {
        let mut state = self.state.lock();
        state.sweeps.request();
        self.take_steps(model, state, false);
    }

    fn close_coalescing_later(&self, model: &Arc<Model>) {
        let (owned, signature) = (Arc::clone(model), self.signature);
        model.serving.runtime.spawn(async move {
            tokio::task::yield_now().await;
            let scheduler = &owned.entries[signature].scheduler;
            let mut state = scheduler.state.lock();
            state.coalescing.close();
            scheduler.take_steps(&owned, state, false);
        });
    }

    pub fn end_batch(
        &self,
        model: &Arc<Model>,
        grant: &Grant,
        took: Option<Duration>,
        take_next: bool,
    ) -> Option<(Slot, Vec<Job>)> {
        let mut state = self.state.lock();
        if let Some(took) = took {
            state.coalescing.observe(took);
            state.gate.iter_mut().for_each(|gate| gate.observe(&grant.measure, took));
        }
        match &mut state.policy {
            Policy::Batcher(batcher) => {
                batcher.finish(grant, took);
                if batcher.waiting() == 0 {
                    return None;
                }
            }
            Policy::Sequencer(sequencer) => sequencer.finish(grant),
        }
        self.take_steps(model, state, take_next)
    }

    /// A failed step leaves the sequence's state unchanged. A failed start does not begin the sequence, or a
    /// model that keeps state by row would continue from the row's previous sequence.
    pub fn end_step(
        &self,
        model: &Arc<Model>,
        key: &SequenceKey,
        last: &Result<Response>,
        caller_left: bool,
    ) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        if let (Policy::Sequencer(sequencer), Some(controls)) = (&mut state.policy, &model.controls)
            && let Some(live) = sequencer.data(key)
        {
            let outputs = last.as_ref().map_or(&[][..], |response| response.payload.tensors());
            let shape = controls.carry_state(&mut live.state, outputs);
            if last
                .as_ref()
                .is_err_and(|error| caller_left || error.ends_sequence() || sequencer.is_starting(key))
            {
                sequencer.abort(now, key);
            }
            sequencer.end_step(now, key, shape);
        }
        self.take_steps(model, state, false);
    }

    /// A step of a sequence was lost on its way here, so the state that later steps need will never exist.
    pub fn abort(&self, model: &Arc<Model>, key: &SequenceKey) {
        let mut state = self.state.lock();
        if let Policy::Sequencer(sequencer) = &mut state.policy {
            sequencer.abort(Instant::now(), key);
        }
        self.take_steps(model, state, false);
    }

    /// Puts a running step back in the queue: for its next iteration, or as it was.
    pub fn requeue(&self, model: &Arc<Model>, mut job: Job, purpose: Requeue) {
        let (mut state, is_retry) = (self.state.lock(), purpose == Requeue::RetryAlone);
        if let (Policy::Sequencer(sequencer), Some(controls)) = (&mut state.policy, &model.controls)
            && (is_retry || controls.spec.is_iterative)
            && let Some(pending) = &mut job.responder.pending
            && let Some(key) = pending.running_step.take()
        {
            let shape = if is_retry { Measure::ALONE } else { pending.measure.shape };
            let measure = Measure { shape, ..pending.measure };
            let failed = job.request.sequence.as_ref().filter(|_| is_retry);
            let (start, end) = failed.map_or((false, false), |step| (step.start, step.end));
            controls.prepare_repeat(&mut job.request, SequenceStep { id: key.id.clone(), start, end });
            sequencer.repeat(&key, ticket(job, measure, Instant::now()), start);
            self.take_steps(model, state, false);
        } else {
            drop(state);
            let error = Error::internal(format!("model '{}' put a request back in its queue", model.name()));
            job.responder.finish(Err(error.with_hint("that needs `iterative_sequence: true`")));
        }
    }

    pub fn on_timer(&self, model: &Arc<Model>, moment: Instant) {
        let mut state = self.state.lock();
        state.alarm.take_if(|alarm| alarm.0 == moment);
        self.take_steps(model, state, false);
    }

    /// Sends a request's last response, in order if `turn` is set. Errors are sent at once.
    pub fn deliver(&self, turn: Option<u64>, to: oneshot::Sender<Result<Response>>, last: Result<Response>) {
        let send = |(to, last): Answer| drop(to.send(last));
        let (Some(turn), Some(reorder)) = (turn, &self.reorder) else { return send((to, last)) };
        let mut answer = Some((to, last));
        answer.take_if(|(_, last)| last.is_err()).into_iter().for_each(send);
        reorder.lock().end(turn, answer).for_each(send);
    }

    /// With `take_next`, the first batch is returned and not started.
    fn take_steps(
        &self,
        model: &Arc<Model>,
        mut state: MutexGuard<'_, State>,
        take_next: bool,
    ) -> Option<(Slot, Vec<Job>)> {
        if std::mem::replace(&mut state.stepping, true) {
            return None;
        }
        let mut next = None;
        let steps =
            AssertUnwindSafe(|| self.step_until_idle(model, &mut state, take_next.then_some(&mut next)));
        if catch_unwind(steps).is_err() {
            // After a panic the scheduler still takes requests, but may have lost an instance or a sequence.
            fail_liveness(format_args!("the scheduler of model '{}' crashed", model.name()));
        }
        state.stepping = false;
        next
    }

    fn step_until_idle(
        &self,
        model: &Arc<Model>,
        state: &mut MutexGuard<'_, State>,
        mut next: Option<&mut Option<(Slot, Vec<Job>)>>,
    ) {
        let mut started = 0;
        loop {
            match state.step(model) {
                Step::Run(grant, jobs) => match next.take().filter(|_| model.claims.is_empty()) {
                    Some(next) => *next = Some((Slot::granted(model, self.signature, grant), jobs)),
                    None => {
                        started += 1;
                        let cheap = started <= INLINE_BURST && state.is_cheap(&grant);
                        unlocked(state, || self.start(model, grant, jobs, cheap));
                    }
                },
                Step::Refuse(job, refusal) => unlocked(state, || refuse(model, job, refusal)),
                Step::WaitUntil(moment) if state.alarm.is_none_or(|alarm| moment < alarm.0) => {
                    let timer = &model.serving.timer;
                    state.alarm =
                        Some(timer.wake_at(moment, Arc::downgrade(model), self.signature, state.alarm));
                    return;
                }
                Step::WaitUntil(_) | Step::Idle => return,
            }
        }
    }

    fn start(&self, model: &Arc<Model>, grant: Grant, jobs: Vec<Job>, cheap: bool) {
        let mut slot = Slot::granted(model, self.signature, grant);
        let (Some(Some(claim)), Some(limiter)) = (model.claims.get(grant.instance), &model.serving.limiter)
        else {
            return run::start(slot, jobs, cheap);
        };
        slot.claim = Some(Arc::clone(claim));
        // A task of its own, so that a chain of releases does not grow the stack.
        let runtime = model.serving.runtime.clone();
        limiter
            .acquire(claim, Box::new(move || drop(runtime.spawn(async { run::start(slot, jobs, false) }))));
    }
}

/// A panic in `act` costs only what it held: dropped jobs fail, and a dropped slot frees its instance.
fn unlocked(state: &mut MutexGuard<'_, State>, act: impl FnOnce()) {
    MutexGuard::unlocked(state, || drop(catch_unwind(AssertUnwindSafe(act))));
}

fn refuse(model: &Model, job: Job, refusal: Refusal) {
    job.responder.finish(Err(refusal.error(model.name(), &job.request)));
}

impl State {
    fn waiting(&self) -> usize {
        match &self.policy {
            Policy::Batcher(batcher) => batcher.waiting(),
            Policy::Sequencer(sequencer) => sequencer.waiting(),
        }
    }

    fn arrive(&mut self, request: &Measure) -> Arrival {
        self.coalescing.arrive(|| match &self.policy {
            Policy::Batcher(batcher) => {
                batcher.may_coalesce(request, self.gate.as_ref().is_some_and(|gate| gate.allows(request)))
            }
            Policy::Sequencer(sequencer) => sequencer.may_coalesce(),
        })
    }

    fn is_cheap(&self, grant: &Grant) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.allows(&grant.measure))
    }

    fn step(&mut self, model: &Model) -> Step<Vec<Job>, Job> {
        let (now, waiting) = (Instant::now(), self.waiting());
        if self.sweeps.begin(now, waiting) {
            let has_left = |job: &Job| job.responder.is_cancelled();
            match &mut self.policy {
                Policy::Batcher(batcher) => self.withdrawn.extend(batcher.withdraw(has_left)),
                Policy::Sequencer(sequencer) => sequencer.withdraw(now, has_left),
            }
        }
        if let Some(job) = self.withdrawn.pop() {
            return Step::Refuse(job, Refusal::CallerLeft);
        }
        match self.policy.step(now, model) {
            Step::WaitUntil(moment) => Step::wait([Some(moment), self.sweeps.due()]),
            Step::Idle => Step::wait([self.sweeps.due()]),
            step => step,
        }
    }
}

impl Policy {
    fn step(&mut self, now: Instant, model: &Model) -> Step<Vec<Job>, Job> {
        let sequencer = match self {
            Self::Batcher(batcher) => return batcher.step(now, model.readiness()),
            Self::Sequencer(sequencer) => sequencer,
        };
        match (sequencer.step(now), &model.controls) {
            (Step::Run(grant, mut rows), Some(controls)) => {
                let mut keys = Vec::with_capacity(rows.len());
                for job in rows.iter_mut().flatten() {
                    let key = job.request.sequence_key();
                    if let (Some(key), Some(step)) = (&key, &mut job.request.sequence)
                        && let Some(id) = sequencer.model_id(key).cloned()
                        && let Some(live) = sequencer.data(key)
                    {
                        step.id = id;
                        controls.prepare(&mut job.request, &mut live.state);
                    }
                    keys.push(key);
                }
                let mut jobs = controls.fill_gaps(rows);
                // Done last, because dropping a job from here on takes the lock.
                for (pending, key) in
                    jobs.iter_mut().filter_map(|job| job.responder.pending.as_mut()).zip(keys)
                {
                    pending.running_step = key;
                }
                Step::Run(grant, jobs)
            }
            (Step::Run(grant, rows), None) => Step::Run(grant, rows.into_iter().flatten().collect()),
            (Step::Refuse(job, refusal), _) => Step::Refuse(job, refusal),
            (Step::WaitUntil(moment), _) => Step::WaitUntil(moment),
            (Step::Idle, _) => Step::Idle,
        }
    }
}

fn ticket(job: Job, measure: Measure, arrived: Instant) -> Ticket<Job> {
    let request = &job.request;
    let (priority, queue_timeout, deadline) = (request.priority, request.queue_timeout, request.deadline);
    Ticket {
        is_nested: !request.callers.is_empty(),
        item: job,
        measure,
        arrived,
        priority,
        queue_timeout,
        deadline,
    }
}
