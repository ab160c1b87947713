//! Runs a batch on a batch executor: joins the requests' tensors, and splits the outputs among them.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Context;
use std::time::Instant;

use infermux_model::scheduling::RowRule;
use infermux_model::{
    BatchExecutor, Batching, Call, Code, Error, FixedBatching, ModelOptions, ModelSpec, Payload, Result,
    Signature, call_in_sizes,
};
use infermux_system::memory::Reservation;
use infermux_system::watchdog::{Cause, RunPolicy, Watched, call_guarded, time_limit};
use infermux_tensor::{Name, NamedTensor, Tensor, rows};

use super::failure::fail_batch;
use super::pieces::Cutter;
use super::{mark, ragged, rows_of, withdraw_unwanted};
use crate::contract::Contract;
use crate::model::Job;
use crate::model::pending::RunMarks;
use crate::model::slot::Slot;
use crate::padding::Padder;
use crate::plan::{DeferredProbe, Plan};

/// The most extra runs spent on finding the requests that make a batch fail.
const BISECT_BUDGET: usize = 128;

pub(in crate::model) struct BatchRunner {
    pub executor: Arc<dyn BatchExecutor>,
    pub deferred_probe: Option<DeferredProbe>,
    /// For each signature, all that it gives: its outputs, and a sequence's state.
    all_outputs: Vec<Vec<Name>>,
    state_outputs: Vec<Name>,
    fixed: Option<FixedBatching>,
    /// For each signature.
    cutters: Vec<Option<Cutter>>,
}

/// One batch being run.
struct Run<'a> {
    runner: &'a BatchRunner,
    slot: &'a Slot,
    contract: &'a Contract,
    dispatched: Instant,
    may_retry: bool,
    retries: usize,
    /// The run is expected to be so short that the watchdog does not track it.
    is_brief: bool,
}

impl BatchRunner {
    pub fn new(executor: Arc<dyn BatchExecutor>) -> Self {
        Self {
            executor,
            deferred_probe: None,
            all_outputs: Vec::new(),
            state_outputs: Vec::new(),
            fixed: None,
            cutters: Vec::new(),
        }
    }

    pub fn configure(&mut self, spec: &ModelSpec, plans: &[Plan], options: &ModelOptions) {
        let states = spec.controls.iter().flat_map(|controls| &controls.states);
        self.state_outputs = states.map(|(_, output)| output.clone()).collect();
        let all = |signature: &Signature| self.with_state(signature.outputs.iter().map(|spec| &spec.name));
        self.all_outputs = spec.signatures.iter().map(all).collect();
        let cutter = |(signature, plan)| Cutter::new(spec, signature, plan, &*self.executor);
        self.cutters = plans.iter().enumerate().map(cutter).collect();
        if let Batching::Fixed(fixed) = &options.batching {
            self.fixed = Some(fixed.clone());
        }
    }

    /// Answers every job. True if that took one successful run.
    pub fn run(&self, slot: &Slot, jobs: Vec<Job>, dispatched: Instant, is_brief: bool) -> bool {
        let may_retry = slot.model.controls.is_none() && self.executor.is_stateless(slot.signature);
        let retries = if may_retry { BISECT_BUDGET } else { 0 };
        let contract = &slot.model.entries[slot.signature].contract;
        let mut run = Run { runner: self, slot, contract, dispatched, may_retry, retries, is_brief };
        let Some(probe) = self.deferred_probe.as_ref().filter(|probe| !probe.has_agreed()) else {
            return run.answer(jobs);
        };
        let mut has_loaded = false;
        for job in jobs {
            has_loaded |= run.answer(vec![job]);
        }
        if has_loaded {
            probe.run(&self.executor);
        }
        false
    }

    fn with_state<'a>(&'a self, outputs: impl Iterator<Item = &'a Name>) -> Vec<Name> {
        let mut names = Vec::new();
        for name in outputs.chain(&self.state_outputs) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }
}

impl Run<'_> {
    fn is_on_device(&self) -> bool {
        self.slot.model.takes_device_tensors()
    }

    fn answer(&mut self, mut jobs: Vec<Job>) -> bool {
        let joined = self.join(&mut jobs);
        let inputs_joined = Instant::now();
        let watched = (!self.is_brief).then(|| self.watch(&mut jobs, inputs_joined));
        let outputs = joined.and_then(|inputs| self.call(inputs, &jobs, watched.as_ref()));
        let stopped = watched.and_then(|watched| watched.signal.cause());
        let computed = Some(Instant::now());
        let marks = RunMarks { dispatched: self.dispatched, inputs_joined, computed, batch_rows: None };
        match outputs.and_then(|outputs| self.split(outputs, &jobs)) {
            Ok(answers) => {
                mark(&mut jobs, marks);
                for (job, mut outputs) in jobs.into_iter().zip(answers) {
                    let received =
                        if self.is_on_device() { job.request.receive(&mut outputs) } else { Ok(()) };
                    job.responder.finish(received.map(|()| Payload::Tensors(outputs).into()));
                }
                return true;
            }
            Err(_) if stopped == Some(Cause::CallersLeft) && jobs.len() > 1 && self.may_retry => {
                self.answer_remaining(jobs);
            }
            // No bisecting: each half with the endless request would run to the time limit again.
            Err(_) if matches!(stopped, Some(Cause::TimeLimit(_))) && jobs.len() > 1 && self.may_retry => {
                jobs.into_iter().for_each(|job| self.answer_remaining(vec![job]));
            }
            // One bad request must not fail the others in its batch.
            Err(error) if jobs.len() > 1 && self.retries >= 2 && self.may_be_one_request(&error) => {
                self.retries -= 2;
                let second = jobs.split_off(jobs.len() / 2);
                self.answer(jobs);
                self.answer(second);
            }
            Err(error) => {
                let is_repeatable = self.runner.executor.is_stateless(self.slot.signature)
                    && (stopped.is_some() || self.may_be_one_request(&error));
                fail_batch(&self.slot.model, jobs, &error, marks, is_repeatable);
            }
        }
        false
    }

    fn answer_remaining(&mut self, mut jobs: Vec<Job>) {
        withdraw_unwanted(&mut jobs, Instant::now());
        if !jobs.is_empty() {
            self.answer(jobs);
        }
    }

    fn watch(&self, jobs: &mut [Job], now: Instant) -> Watched {
        let (model, executor) = (&self.slot.model, &self.runner.executor);
        let (is_on_gpu, takes_traffic) = (executor.gpu_instances() > 0, model.takes_traffic.load(Relaxed));
        let policy = RunPolicy {
            limit: time_limit(model.run_limit, is_on_gpu && !takes_traffic),
            callers: jobs.iter().filter(|job| job.responder.pending.is_some()).count(),
            is_restartable: self.may_retry && !is_on_gpu,
            has_fixed_cost: executor.has_fixed_cost(self.slot.signature),
            expected: self.slot.expected(),
            fails_liveness: takes_traffic,
        };
        let watched = Watched::new(model.name(), model.version(), now, policy);
        for job in jobs {
            let waker = watched.signal.for_caller();
            if job.responder.poll_cancelled(&mut Context::from_waker(&waker)).is_ready() {
                waker.wake_by_ref();
            }
        }
        watched
    }

    /// The most that joining the inputs takes on the host.
    fn joined_bytes(&self, jobs: &[Job]) -> usize {
        let bytes =
            |job: &Job| job.request.payload.tensors().iter().map(|it| it.tensor.byte_size()).sum::<usize>();
        if self.is_on_device() {
            return 0;
        }
        if matches!(self.contract.padder, Padder::None) {
            return jobs.iter().map(bytes).sum();
        }
        let widest_row = jobs.iter().map(|job| bytes(job) / rows_of(job).max(1)).max().unwrap_or(0);
        widest_row.saturating_mul(jobs.iter().map(rows_of).sum())
    }

    fn join(&self, jobs: &mut [Job]) -> Result<Vec<NamedTensor>> {
        let layout = &self.contract.layout;
        if let ([only], true) = (&mut *jobs, layout.ragged.is_empty() && !layout.has_batch_tensors()) {
            return Ok(std::mem::take(&mut only.request.payload).into_tensors());
        }
        let _room = Reservation::new(self.joined_bytes(jobs), [])?;
        let mut inputs = ragged::batch_inputs(&layout.batch_inputs, jobs)?;
        for NamedTensor { name, tensor: first } in
            jobs.first().map_or(&[][..], |job| job.request.payload.tensors())
        {
            let parts = column(jobs, name)?;
            let joined = if layout.shape_tensors.contains(name) {
                first.clone()
            } else if layout.ragged.contains(name) {
                ragged::join_flat(&parts)
                    .map_err(|error| Error::invalid(format!("input '{name}': {error}")))?
            } else if self.is_on_device() {
                self.runner.executor.gather(self.slot.instance(), &parts)?
            } else {
                self.contract.padder.join(name, &parts)?
            };
            inputs.push(NamedTensor::new(name.clone(), joined));
        }
        Ok(inputs)
    }

    fn call(
        &self,
        inputs: Vec<NamedTensor>,
        jobs: &[Job],
        watched: Option<&Watched>,
    ) -> Result<Vec<NamedTensor>> {
        let outputs = match jobs.iter().any(|job| job.request.outputs.is_empty()) {
            true => Cow::Borrowed(&self.runner.all_outputs[self.slot.signature][..]),
            false => Cow::Owned(self.runner.with_state(jobs.iter().flat_map(|job| &job.request.outputs))),
        };
        // A batch is worth finishing for as long as any of its callers waits.
        let deadline =
            jobs.iter().try_fold(self.dispatched, |latest, job| Some(latest.max(job.request.deadline?)));
        let deadline = deadline.into_iter().chain(watched.and_then(|watched| watched.deadline)).min();
        let is_kept = |name: &&Name| jobs.iter().any(|job| job.request.may_stay_on_device(name));
        let kept =
            if self.is_on_device() { outputs.iter().filter(is_kept).cloned().collect() } else { Vec::new() };
        let (model, instance, signature) =
            (&*self.runner.executor, self.slot.instance(), self.slot.signature);
        let call = |inputs: Vec<NamedTensor>| {
            let call = Call {
                instance,
                signature,
                inputs: &inputs,
                outputs: &outputs,
                device_outputs: &kept,
                deadline,
                ..Call::default()
            };
            match (&self.runner.cutters[signature], watched) {
                (Some(cutter), Some(watched)) => cutter.call(self.slot, &self.runner.executor, call, watched),
                _ => call_guarded(model, call, watched),
            }
        };
        match &self.runner.fixed {
            Some(fixed) => {
                call_in_sizes(inputs, fixed.max_batch_rows.max(1), &fixed.allowed_sizes, |_| None, call)
            }
            None => call(inputs),
        }
    }

    /// Each job's share of `outputs`.
    fn split(&self, outputs: Vec<NamedTensor>, jobs: &[Job]) -> Result<Vec<Vec<NamedTensor>>> {
        let layout = &self.contract.layout;
        let promises_rows = matches!(self.contract.rows, RowRule::AtMost(_));
        if jobs.len() == 1 && !layout.has_batch_tensors() {
            let count = rows_of(&jobs[0]);
            let is_whole = |output: &NamedTensor| output.tensor.shape().first() == Some(&count);
            if !promises_rows || outputs.iter().all(is_whole) {
                return Ok(vec![outputs]);
            }
        }
        let counts: Vec<usize> = jobs.iter().map(rows_of).collect();
        let mut answers = vec![Vec::new(); jobs.len()];
        for NamedTensor { name, tensor } in outputs {
            let pieces = match layout.batch_outputs.iter().find(|(output, _)| *output == name) {
                Some((_, source)) => ragged::scatter(tensor, &column(jobs, source)?),
                None if layout.shape_tensors.contains(&name) => Ok(vec![tensor; jobs.len()]),
                None => rows::split(&tensor, &counts),
            };
            let pieces = pieces.map_err(|error| {
                let code =
                    if self.runner.fixed.is_some() { Code::FailedPrecondition } else { Code::Internal };
                let model = self.slot.model.name();
                Error::new(
                    code,
                    format!("output '{name}' of model '{model}' does not fit its batch: {error}"),
                )
                .with_hint("a model that batches must give one row of each output for each row of input")
            })?;
            for (answer, piece) in answers.iter_mut().zip(pieces) {
                answer.push(NamedTensor::new(name.clone(), piece));
            }
        }
        if let Padder::AlongAxes(axes) = &self.contract.padder {
            for (answer, job) in answers.iter_mut().zip(jobs) {
                axes.length(job.request.payload.tensors())
                    .map_or(Ok(()), |length| axes.trim(answer, length))?;
            }
        }
        Ok(answers)
    }

    /// A crash, a timeout or a lack of host memory would recur, but half of the batch may fit on a GPU.
    fn may_be_one_request(&self, error: &Error) -> bool {
        match error.code() {
            Code::Aborted | Code::DeadlineExceeded => false,
            Code::ResourceExhausted => self.runner.executor.gpu_instances() > 0,
            _ => true,
        }
    }
}

/// Every job's input called `name`.
pub(super) fn column<'a>(jobs: &'a [Job], name: &str) -> Result<Vec<&'a Tensor>> {
    let find = |job: &'a Job| job.request.payload.tensors().iter().find(|input| input.name == name);
    let parts: Option<Vec<_>> = jobs.iter().map(|job| Some(&find(job)?.tensor)).collect();
    parts.ok_or_else(|| Error::invalid(format!("a request in the batch lacks input '{name}'")))
}
