//! Ends the requests of a batch that failed as a whole.
//!
//! A runtime's error may quote any request of the batch, so a client sees it only if the batch held no other
//! client's. Request executors must keep the same rule themselves.

use infermux_model::{Code, Error};

use crate::model::pending::RunMarks;
use crate::model::{Job, Model};

/// `is_repeatable` says that the run left the model as it was, and that one request may be at fault.
/// The steps of sequences then run again one by one. Otherwise their state is unknown, and they end.
#[cold]
pub(super) fn fail_batch(model: &Model, jobs: Vec<Job>, error: &Error, marks: RunMarks, is_repeatable: bool) {
    let clients = jobs.iter().filter(|job| job.responder.has_client()).count();
    let are_steps = jobs.iter().any(|job| job.responder.is_step());
    if clients > 1 && are_steps && is_repeatable {
        return jobs.into_iter().for_each(|job| job.responder.retry_alone(job.request));
    }
    let shown = if clients > 1 { withheld(model, error, are_steps) } else { error.clone() };
    for mut job in jobs {
        job.responder.pending.iter_mut().for_each(|pending| pending.mark(marks));
        job.responder.finish(Err(shown.clone()));
    }
}

fn withheld(model: &Model, error: &Error, are_steps: bool) -> Error {
    tracing::warn!(model = %model.name(), cause = ?error.to_string(), "a batch of several requests failed");
    let what = match error.code() {
        Code::DeadlineExceeded => "ran out of time",
        Code::ResourceExhausted => "ran out of memory",
        _ => "failed",
    };
    let message = format!("model '{}' {what} on a batch that this request shared with others", model.name());
    if are_steps {
        return Error::new(Code::Aborted, format!("{message}, so its sequence has ended"))
            .with_hint("start the sequence again; the server's log has the cause");
    }
    Error::new(error.code(), message).with_hint("send it again; the server's log has the cause")
}
