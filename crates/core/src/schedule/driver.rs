//! Carries out a scheduler's steps: the locks, clocks and threads around the pure state machines.
//!
//! There is no scheduler thread. Whoever changes the state (a request arriving, a batch ending, the
//! timer) takes the steps that follow. No job is dropped, answered or run under the lock, since
//! each of those may come back here.

use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_tensor::NamedTensor;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::batcher::Batcher;
use super::gathering::{Arrival, Gathering};
use super::inline::InlineGate;
use super::instances::Instances;
use super::live_sequences::Pin;
use super::ordering::Turns;
use super::refusal::refuse;
use super::sequencer::Sequencer;
use super::timer::Alarm;
use super::{BatchRules, CostCurve, Grant, Refusal, SequenceRules, Slot, Step, Ticket};
use crate::model::Measure;
use crate::{Error, Job, Model, Response, Result, SequenceId, run};

/// How many cheap batches one thread runs in a row before it goes back to its own work.
const INLINE_BURST: usize = 64;

type Answer = (oneshot::Sender<Result<Response>>, Result<Response>);

pub(crate) struct Scheduler {
    signature: usize,
    state: Mutex<State>,
    turns: Option<Mutex<Turns<Answer>>>,
}

struct State {
    policy: Policy,
    /// `None` unless the model's cost is fixed by its shapes.
    gate: Option<InlineGate>,
    gathering: Gathering,
    /// A thread is taking steps, and will see any change before it stops.
    stepping: bool,
    alarm: Option<Alarm>,
}

enum Policy {
    Batcher(Box<Batcher<Job>>),
    Sequencer(Box<Sequencer<Job, Live>>),
}

struct Live {
    state: Vec<NamedTensor>,
    _pin: Pin,
}

impl Scheduler {
    /// `capacity` is the number of instances, and of batches that each takes at a time.
    pub fn batching(signature: usize, rules: BatchRules, capacity: (usize, usize), fixed_cost: bool) -> Self {
        let turns = rules.preserve_ordering.then(|| Mutex::new(Turns::new()));
        let batcher = Batcher::new(rules, Instances::new(capacity.0, capacity.1));
        Self { turns, ..Self::new(signature, Policy::Batcher(Box::new(batcher)), fixed_cost) }
    }

    pub fn sequencing(rules: SequenceRules, capacity: (usize, usize), fixed_cost: bool) -> Self {
        let sequencer = Sequencer::new(rules, Instances::new(capacity.0, capacity.1));
        Self::new(0, Policy::Sequencer(Box::new(sequencer)), fixed_cost)
    }

    fn new(signature: usize, policy: Policy, fixed_cost: bool) -> Self {
        let state = State {
            policy,
            gate: fixed_cost.then(InlineGate::default),
            gathering: Gathering::default(),
            stepping: false,
            alarm: None,
        };
        Self { signature, state: Mutex::new(state), turns: None }
    }

    pub fn waiting(&self) -> usize {
        match &self.state.lock().policy {
            Policy::Batcher(batcher) => batcher.waiting(),
            Policy::Sequencer(sequencer) => sequencer.waiting(),
        }
    }

    pub fn continues(&self, id: &SequenceId) -> bool {
        match &mut self.state.lock().policy {
            Policy::Batcher(_) => false,
            Policy::Sequencer(sequencer) => sequencer.kept(id).is_some(),
        }
    }

    pub fn cost_curves(&self) -> Vec<CostCurve> {
        match &self.state.lock().policy {
            Policy::Batcher(batcher) => batcher.cost_curves(),
            Policy::Sequencer(_) => Vec::new(),
        }
    }

    pub fn submit(&self, model: &Arc<Model>, mut job: Job, measure: Measure, now: Instant) {
        let mut state = self.state.lock();
        if let (Some(turns), Some(pending)) = (&self.turns, &mut job.responder.0) {
            pending.turn = Some(turns.lock().issue());
        }
        let (stepping, arrival) = (state.stepping, state.arrive(&measure));
        if arrival == Arrival::Opens {
            self.close_gathering_later(model);
        }
        match &mut state.policy {
            Policy::Batcher(batcher) => {
                // A batch that another thread is starting must not be overtaken.
                if !stepping
                    && arrival == Arrival::GoAhead
                    && let Some(grant) = batcher.pass_straight(now, &measure, model.readiness())
                {
                    let cheap = state.is_cheap(&grant);
                    drop(state);
                    return self.start(model, grant, vec![job], cheap);
                }
                let ticket = ticket(job, measure, now);
                if let Some(refusal) = batcher.refusal(&ticket) {
                    drop(state);
                    return refuse(model, ticket.item, refusal);
                }
                batcher.push(ticket);
            }
            Policy::Sequencer(sequencer) => {
                let Some(step) = job.request.sequence.clone() else {
                    drop(state);
                    return refuse(model, job, Refusal::SequenceNotStarted);
                };
                let live = || Live { state: Vec::new(), _pin: model.serving.sequences.pin(model, &step) };
                sequencer.push(&step, ticket(job, measure, now), live);
            }
        }
        if arrival == Arrival::GoAhead {
            self.take_steps(model, state, false);
        }
    }

    fn close_gathering_later(&self, model: &Arc<Model>) {
        let (owned, signature) = (Arc::clone(model), self.signature);
        model.serving.runtime.spawn(async move {
            tokio::task::yield_now().await;
            let scheduler = &owned.entries[signature].scheduler;
            let mut state = scheduler.state.lock();
            state.gathering.close();
            scheduler.take_steps(&owned, state, false);
        });
    }

    pub(super) fn end_batch(
        &self,
        model: &Arc<Model>,
        grant: &Grant,
        took: Option<Duration>,
        take_next: bool,
    ) -> Option<(Slot, Vec<Job>)> {
        let mut state = self.state.lock();
        if let Some(took) = took {
            state.gathering.observe(took);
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

    /// A step of a sequence has ended, with `response` unless it failed.
    pub fn end_step(&self, model: &Arc<Model>, id: &SequenceId, response: Option<&Response>) {
        let mut state = self.state.lock();
        if let (Policy::Sequencer(sequencer), Some(controls)) = (&mut state.policy, &model.controls)
            && let Some(live) = sequencer.kept(id)
        {
            let outputs = response.map_or(&[][..], |response| response.payload.tensors());
            let shape = controls.carry_state(&mut live.state, outputs);
            sequencer.end_step(Instant::now(), id, shape);
        }
        self.take_steps(model, state, false);
    }

    /// A step of a sequence will not run, so the state that later steps need will never exist.
    pub fn cut_short(&self, id: &SequenceId) {
        if let Policy::Sequencer(sequencer) = &mut self.state.lock().policy {
            sequencer.cut_short(id);
        }
    }

    pub fn reschedule(&self, model: &Arc<Model>, mut job: Job) {
        let mut state = self.state.lock();
        if let (Policy::Sequencer(sequencer), Some(controls)) = (&mut state.policy, &model.controls)
            && let Some(pending) = job.responder.0.as_mut().filter(|_| controls.is_iterative)
            && let Some(id) = pending.running_step.take()
        {
            let measure = pending.measure;
            controls.prepare_repeat(&mut job.request, &id);
            sequencer.repeat(&id, ticket(job, measure, Instant::now()));
            self.take_steps(model, state, false);
        } else {
            drop(state);
            let error = Error::internal(format!("model '{}' put a request back in its queue", model.name()));
            job.responder.finish(Err(error.with_hint("that needs `iterative_sequence: true`")));
        }
    }

    pub(super) fn ring(&self, model: &Arc<Model>, moment: Instant) {
        let mut state = self.state.lock();
        state.alarm.take_if(|alarm| alarm.0 == moment);
        self.take_steps(model, state, false);
    }

    /// Sends a request's last response, in its turn if it has one. Errors do not wait.
    pub fn deliver(&self, turn: Option<u64>, to: oneshot::Sender<Result<Response>>, last: Result<Response>) {
        let send = |(to, last): Answer| drop(to.send(last));
        let (Some(turn), Some(turns)) = (turn, &self.turns) else { return send((to, last)) };
        let mut answer = Some((to, last));
        answer.take_if(|(_, last)| last.is_err()).into_iter().for_each(send);
        turns.lock().end(turn, answer).for_each(send);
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
        let (mut next, mut started) = (None, 0);
        loop {
            match state.step(model) {
                Step::Run(grant, jobs) if take_next && next.is_none() && model.claims.is_empty() => {
                    next = Some((Slot::granted(model, self.signature, grant), jobs));
                }
                Step::Run(grant, jobs) => {
                    started += 1;
                    let cheap = started <= INLINE_BURST && state.is_cheap(&grant);
                    MutexGuard::unlocked(&mut state, || self.start(model, grant, jobs, cheap));
                }
                Step::Refuse(job, refusal) => {
                    MutexGuard::unlocked(&mut state, || refuse(model, job, refusal))
                }
                Step::WaitUntil(moment) if state.alarm.is_none_or(|alarm| moment < alarm.0) => {
                    let timer = &model.serving.timer;
                    state.alarm =
                        Some(timer.wake_at(moment, Arc::downgrade(model), self.signature, state.alarm));
                    break;
                }
                Step::WaitUntil(_) | Step::Idle => break,
            }
        }
        state.stepping = false;
        next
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

impl State {
    fn arrive(&mut self, request: &Measure) -> Arrival {
        self.gathering.arrive(|| match &self.policy {
            Policy::Batcher(batcher) => {
                batcher.may_gather(request, self.gate.as_ref().is_some_and(|gate| gate.allows(request)))
            }
            Policy::Sequencer(sequencer) => sequencer.may_gather(),
        })
    }

    fn is_cheap(&self, grant: &Grant) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.allows(&grant.measure))
    }

    fn step(&mut self, model: &Model) -> Step<Vec<Job>, Job> {
        let sequencer = match &mut self.policy {
            Policy::Batcher(batcher) => return batcher.step(Instant::now(), model.readiness()),
            Policy::Sequencer(sequencer) => sequencer,
        };
        match (sequencer.step(Instant::now()), &model.controls) {
            (Step::Run(grant, mut rows), Some(controls)) => {
                for job in rows.iter_mut().flatten() {
                    if let Some(live) =
                        job.request.sequence.as_ref().and_then(|step| sequencer.kept(&step.id))
                    {
                        controls.prepare(job, &mut live.state);
                    }
                }
                Step::Run(grant, controls.fill_gaps(rows))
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
        inner: !request.callers.is_empty(),
        item: job,
        measure,
        arrived,
        priority,
        queue_timeout,
        deadline,
    }
}
