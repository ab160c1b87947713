//! Why a scheduler ends a request without running it, and what the caller is told.

use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Request};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Refusal {
    QueueFull(usize),
    /// TensorFlow Serving's bound, which counts batches.
    BatchQueueFull,
    QueueTimeout,
    DeadlinePassed,
    CallerLeft,
    /// The work ahead of it and its own would take this long.
    WouldMissDeadline(Duration),
    WouldMissTarget(Duration),
    SequenceNotStarted,
    SequenceBroken,
    /// Its sequence found no place in time.
    SequenceTimeout,
}

impl Refusal {
    /// For a `request` to the model called `name`.
    pub fn error(self, name: &str, request: &Request) -> Error {
        let sequence = request.sequence.as_ref().map_or_else(String::new, |step| step.id.to_string());
        let overloaded =
            |message: String| Error::new(Code::Overloaded, message).with_hint("retry later, or add replicas");
        match self {
            Self::QueueFull(limit) => overloaded(format!(
                "Exceeds maximum queue size: {limit} requests are waiting for model '{name}'"
            )),
            Self::BatchQueueFull => overloaded(format!(
                "The batch scheduling queue to which this task was submitted is full, for model '{name}'"
            )),
            Self::QueueTimeout => {
                overloaded(format!("Request timeout expired in the queue of model '{name}'"))
            }
            Self::SequenceTimeout => overloaded(format!(
                "timeout of the corresponding sequence has been expired: model '{name}' had no free place \
                 for sequence {sequence}"
            )),
            Self::WouldMissTarget(expected) => overloaded(format!(
                "model '{name}' is too busy to meet its latency target: this request would take \
                 {expected:.1?}"
            )),
            Self::DeadlinePassed => Error::deadline_exceeded(),
            Self::CallerLeft if request.deadline.is_some_and(|deadline| deadline <= Instant::now()) => {
                Error::deadline_exceeded()
            }
            Self::CallerLeft => Error::cancelled(),
            Self::WouldMissDeadline(expected) => Error::new(
                Code::DeadlineExceeded,
                format!(
                    "model '{name}' is too busy to meet the request's deadline: it would take \
                     {expected:.1?}"
                ),
            )
            .with_hint("retry later, or allow more time"),
            Self::SequenceNotStarted => Error::invalid(format!(
                "inference request for sequence {sequence} to model '{name}' must specify the START flag on \
                 the first request of the sequence"
            ))
            .with_hint(
                "set `sequence_start`; a sequence also ends when it loses a step, or is idle for \
             `max_sequence_idle_microseconds`",
            ),
            Self::SequenceBroken => Error::new(
                Code::Aborted,
                format!(
                    "sequence {sequence} of model '{name}' ended, because an earlier step was cancelled or \
                     failed"
                ),
            )
            .with_hint("start the sequence again"),
        }
    }
}
