//! Runs the batches that the schedulers form.

mod context;
mod controls;
mod failure;
mod native;
mod padding;
mod ragged;
mod sized;
mod threads;

use std::sync::Arc;
use std::time::Instant;

pub(crate) use context::{GPU_START_LIMIT, call_guarded};
pub use context::{RunContext, call_while_loading};
pub(crate) use controls::{Controls, sequence_config};
use native::Native;
pub(crate) use padding::{Axes, Padder};
pub use sized::call_in_sizes;
pub(crate) use threads::spawn;

use crate::reply::deadline_exceeded;
use crate::responder::{RunMarks, cancelled};
use crate::{BatchExecutor, Executor, Job, RequestExecutor, Slot};

pub(crate) enum Runner {
    Batch(Native),
    Requests(Arc<dyn RequestExecutor>),
}

impl From<Executor> for Runner {
    fn from(executor: Executor) -> Self {
        match executor {
            Executor::Batch(model) => Self::Batch(Native::new(model.into())),
            Executor::Requests(worker) => Self::Requests(worker),
        }
    }
}

impl Runner {
    pub fn native(&self) -> Option<&Arc<dyn BatchExecutor>> {
        match self {
            Self::Batch(native) => Some(&native.model),
            Self::Requests(_) => None,
        }
    }
}

/// Starts a batch. A native one runs on a pool thread, or with `here` on this one.
///
/// The pool grows to a thread for each busy instance, so the operating system shares the cores
/// among models, and a light model never waits for a heavy one's batch to end.
pub(crate) fn start(slot: Slot, jobs: Vec<Job>, here: bool) {
    if here || matches!(slot.model.runner, Runner::Requests(_)) {
        // Only a warm-up sample runs here without having measured brief.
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

/// Gives the slot back, unless a worker has taken it.
fn execute(mut slot: Slot, mut jobs: Vec<Job>, is_brief: bool) -> Option<Slot> {
    let now = Instant::now();
    if withdraw_unwanted(&mut jobs, now) {
        slot.started = Some(now);
    }
    if jobs.iter().all(|job| job.responder.0.is_none()) {
        return Some(slot);
    }
    match &slot.model.runner {
        Runner::Batch(native) => {
            if !native.run(&slot, jobs, now, is_brief) {
                slot.started = None;
            }
            Some(slot)
        }
        Runner::Requests(worker) => {
            mark(
                &mut jobs,
                RunMarks { dispatched: now, inputs_joined: now, computed: None, batch_rows: None },
            );
            Arc::clone(worker).execute(slot, jobs);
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
        let error = if is_late(&job) { deadline_exceeded() } else { cancelled() };
        jobs.extend(job.withdraw(error));
    }
    false
}

fn mark(jobs: &mut [Job], marks: RunMarks) {
    let mut batch_rows = Some(jobs.iter().map(|job| job.responder.rows()).sum());
    for job in jobs.iter_mut().filter(|job| job.responder.0.is_some()) {
        job.responder.mark(RunMarks { batch_rows: batch_rows.take(), ..marks });
    }
}
