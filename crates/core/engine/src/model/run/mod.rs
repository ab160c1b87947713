//! Runs the batches that the schedulers form.

mod batch;
mod controls;
mod failure;
mod pieces;
mod ragged;

use std::sync::Arc;
use std::time::Instant;

use infermux_model::{
    BatchExecutor, Batching, Error, Executor, Layout, ModelOptions, RequestExecutor, Respond,
};

use self::batch::BatchRunner;
pub(super) use self::controls::Controls;
use super::Job;
use super::pending::RunMarks;
use super::slot::Slot;
use crate::threads::spawn;

/// It has at least one of the two. With both, `batch` runs the default signature alone.
pub(super) struct Runner {
    pub batch: Option<BatchRunner>,
    requests: Option<Arc<dyn RequestExecutor>>,
}

impl From<Executor> for Runner {
    fn from(executor: Executor) -> Self {
        let (batch, requests) = match executor {
            Executor::Batch(executor) => (Some(executor.into()), None),
            Executor::Requests(executor) => (None, Some(executor)),
            Executor::Both { first, others } => (Some(first), Some(others)),
        };
        Self { batch: batch.map(BatchRunner::new), requests }
    }
}

impl Runner {
    fn batch_runner(&self, signature: usize) -> Option<&BatchRunner> {
        self.batch.as_ref().filter(|_| signature == 0 || self.requests.is_none())
    }

    pub fn batch_executor(&self, signature: usize) -> Option<&Arc<dyn BatchExecutor>> {
        self.batch_runner(signature).map(|runner| &runner.executor)
    }

    pub fn request_executor(&self) -> Option<&dyn RequestExecutor> {
        self.requests.as_deref()
    }

    /// Whether its inputs, and its outputs, may be on a GPU. They may not if the engine reads their elements.
    pub fn device_tensors(&self, layout: &Layout, is_padding: bool, options: &ModelOptions) -> (bool, bool) {
        let reads_inputs = is_padding || !layout.shape_tensors.is_empty();
        match (&self.batch, &self.requests) {
            (Some(runner), _) => {
                let regroups = !layout.ragged.is_empty()
                    || layout.has_batch_tensors()
                    || matches!(options.batching, Batching::Fixed(_));
                let passes = runner.executor.takes_device_tensors() && !reads_inputs && !regroups;
                (passes, passes)
            }
            (None, executor) => executor.as_ref().map_or((false, false), |executor| {
                (executor.takes_device_tensors() && !reads_inputs, executor.gives_device_tensors())
            }),
        }
    }
}

/// Starts a batch. A batch executor runs on a pool thread, or with `here` on this one.
///
/// The pool grows to a thread for each busy instance, so the operating system shares the cores
/// among models, and a light model never waits for a heavy one's batch to end.
pub(super) fn start(slot: Slot, jobs: Vec<Job>, here: bool) {
    if here || slot.model.runner.batch_runner(slot.signature).is_none() {
        // Apart from warm-up samples, only batches that were measured to be short run on this thread.
        let is_brief = !slot.model.is_warming_up();
        drop(execute(slot, jobs, is_brief));
        return;
    }
    spawn(slot.model.serving.runtime.clone(), move || {
        let mut next = Some((slot, jobs));
        while let Some((slot, jobs)) = next {
            next = execute(slot, jobs, false).and_then(Slot::exchange);
        }
    });
}

/// Returns the slot, unless a request executor has taken it.
fn execute(mut slot: Slot, mut jobs: Vec<Job>, is_brief: bool) -> Option<Slot> {
    let now = Instant::now();
    if withdraw_unwanted(&mut jobs, now) {
        slot.started = Some(now);
    }
    if jobs.iter().all(|job| job.responder.pending.is_none()) {
        return Some(slot);
    }
    match (slot.model.runner.batch_runner(slot.signature), &slot.model.runner.requests) {
        (Some(runner), _) => {
            if !runner.run(&slot, jobs, now, is_brief) {
                slot.started = None;
            }
            Some(slot)
        }
        (None, None) => Some(slot),
        (None, Some(executor)) => {
            mark(
                &mut jobs,
                RunMarks { dispatched: now, inputs_joined: now, computed: None, batch_rows: None },
            );
            let jobs = jobs.into_iter().map(|Job { request, mut responder }| {
                infermux_model::Job::new(request, responder.pending.take().map(|it| it as Box<dyn Respond>))
            });
            Arc::clone(executor).execute(infermux_model::Slot::new(slot.instance(), slot), jobs.collect());
            None
        }
    }
}

/// Ends the requests whose callers have left or run out of time. True if there were none.
fn withdraw_unwanted(jobs: &mut Vec<Job>, now: Instant) -> bool {
    let is_late = |job: &Job| job.request.deadline.is_some_and(|deadline| deadline <= now);
    let is_unwanted = |job: &Job| job.responder.is_cancelled() || is_late(job);
    if !jobs.iter().any(is_unwanted) {
        return true;
    }
    for job in std::mem::take(jobs) {
        if !is_unwanted(&job) {
            jobs.push(job);
            continue;
        }
        let error = if is_late(&job) { Error::deadline_exceeded() } else { Error::cancelled() };
        jobs.extend(job.withdraw(error));
    }
    false
}

fn mark(jobs: &mut [Job], marks: RunMarks) {
    let mut batch_rows = Some(jobs.iter().map(rows_of).sum());
    for pending in jobs.iter_mut().filter_map(|job| job.responder.pending.as_mut()) {
        pending.mark(RunMarks { batch_rows: batch_rows.take(), ..marks });
    }
}

/// A filler is one row.
fn rows_of(job: &Job) -> usize {
    job.responder.pending.as_ref().map_or(1, |pending| pending.measure.rows)
}
