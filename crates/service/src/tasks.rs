//! Requests that are answered later, and their results.
//!
//! They are kept in the server, so that any worker can run one and a worker's death loses no
//! result. The oldest finished ones make room for new ones.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use http::StatusCode;
use infermux_core::Message;
use serde_json::json;
use tokio::task::AbortHandle;

use crate::errors::error;
use crate::message::Answer;

const MAX_TASKS: usize = 100_000;
const MAX_BYTES: usize = 1 << 30;
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

enum State {
    Running(AbortHandle),
    Finished(Answer, SystemTime),
    Cancelled,
}

struct Task {
    route: String,
    request: Message,
    created: SystemTime,
    state: State,
}

#[derive(Default)]
pub struct Tasks {
    by_id: HashMap<String, Task>,
    /// Those that no longer run, oldest first.
    ended: VecDeque<(String, SystemTime)>,
    bytes: usize,
}

impl Task {
    fn bytes(&self) -> usize {
        let result = if let State::Finished(answer, _) = &self.state { answer.body.len() } else { 0 };
        self.request.head.len() + self.request.body.len() + result
    }
}

/// An id is all that guards a result, so it comes from the system's generator.
pub fn new_id() -> Option<String> {
    let mut bytes = [0; 16];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom").ok()?, &mut bytes).ok()?;
    Some(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Tasks {
    /// Whether a request of `bytes` can be kept, once old results have left.
    pub fn make_room(&mut self, bytes: usize, now: SystemTime) -> bool {
        loop {
            let is_full = self.by_id.len() >= MAX_TASKS || self.bytes + bytes > MAX_BYTES;
            let Some((id, _)) = self.ended.pop_front_if(|(_, at)| is_full || *at + KEPT_FOR < now) else {
                return !is_full;
            };
            self.bytes -= self.by_id.remove(&id).map_or(0, |task| task.bytes());
        }
    }

    pub fn begin(&mut self, id: String, route: String, request: Message, run: AbortHandle, now: SystemTime) {
        let task = Task { route, request, created: now, state: State::Running(run) };
        self.bytes += task.bytes();
        self.by_id.insert(id, task);
    }

    pub fn finish(&mut self, id: &str, answer: Answer, now: SystemTime) {
        self.end(id, State::Finished(answer, now), now);
    }

    pub fn cancel(&mut self, id: &str, now: SystemTime) {
        if let Some(run) = self.end(id, State::Cancelled, now) {
            run.abort();
        }
    }

    fn end(&mut self, id: &str, state: State, now: SystemTime) -> Option<AbortHandle> {
        let task = self.by_id.get_mut(id)?;
        let State::Running(run) = &task.state else { return None };
        let (run, before) = (run.clone(), task.bytes());
        task.state = state;
        self.bytes += task.bytes() - before;
        self.ended.push_back((id.to_owned(), now));
        Some(run)
    }

    fn find(&self, id: &str) -> Result<&Task, Box<Answer>> {
        self.by_id.get(id).ok_or_else(|| error(StatusCode::NOT_FOUND, "task_id not found").into())
    }

    pub fn status(&self, id: &str) -> Result<Answer, Box<Answer>> {
        let task = self.find(id)?;
        let (status, executed) = match &task.state {
            State::Running(_) => ("in_progress", None),
            State::Cancelled => ("canceled", None),
            State::Finished(answer, at) => {
                (if answer.status.as_u16() < 400 { "completed" } else { "failed" }, Some(*at))
            }
        };
        let (created, executed) = (timestamp(task.created), executed.map(timestamp));
        let body = json!({ "task_id": id, "status": status, "created_at": created, "executed_at": executed });
        Ok(Answer::json(StatusCode::OK, &body))
    }

    pub fn result(&self, id: &str) -> Result<Answer, Box<Answer>> {
        match &self.find(id)?.state {
            State::Finished(answer, _) => Ok(answer.clone()),
            State::Running(_) => Err(refusal(id, "is not completed yet")),
            State::Cancelled => Err(refusal(id, "was canceled")),
        }
    }

    /// The route and request of a task that no longer runs.
    pub fn to_retry(&self, id: &str) -> Result<(String, Message), Box<Answer>> {
        match self.find(id)? {
            Task { state: State::Running(_), .. } => Err(refusal(id, "is not completed yet")),
            task => Ok((task.route.clone(), task.request.clone())),
        }
    }

    pub fn check_cancellable(&self, id: &str) -> Result<(), Box<Answer>> {
        match self.find(id)?.state {
            State::Finished(..) => Err(refusal(id, "has finished, and cannot be canceled")),
            _ => Ok(()),
        }
    }
}

fn refusal(id: &str, why: &str) -> Box<Answer> {
    error(StatusCode::BAD_REQUEST, &format!("task {id} {why}")).into()
}

/// ISO 8601, in UTC.
fn timestamp(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let (days, seconds) = (since.as_secs() / 86_400, since.as_secs() % 86_400);
    // Years are counted from March, so that a leap day is the last, in eras of 400 years.
    let (era, day_of_era) = ((days + 719_468) / 146_097, (days + 719_468) % 146_097);
    let year = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year + year / 4 - year / 100);
    let from_march = (5 * day_of_year + 2) / 153;
    let (month, day) = ((from_march + 2) % 12 + 1, day_of_year - (153 * from_march + 2) / 5 + 1);
    let year = era * 400 + year + u64::from(month <= 2);
    let (hour, minute, second, micros) =
        (seconds / 3600, seconds / 60 % 60, seconds % 60, since.subsec_micros());
    format!("{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{micros:06}+00:00")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_know_leap_days() {
        let at = |seconds| timestamp(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        assert_eq!(at(0), "1970-01-01T00:00:00.000000+00:00");
        assert_eq!(at(1_709_251_199), "2024-02-29T23:59:59.000000+00:00");
    }

    #[tokio::test]
    async fn only_ended_tasks_make_room() {
        let (mut tasks, now) = (Tasks::default(), SystemTime::UNIX_EPOCH);
        for id in ["ended", "running"] {
            let request = Message { body: vec![0; 10].into(), ..Default::default() };
            tasks.begin(id.into(), "/".into(), request, tokio::spawn(async {}).abort_handle(), now);
        }
        tasks.finish("ended", Answer::text(StatusCode::OK, "result"), now);
        assert!(tasks.make_room(0, now + KEPT_FOR) && tasks.result("ended").is_ok());
        assert!(!tasks.make_room(MAX_BYTES - 9, now));
        assert!(tasks.status("ended").is_err() && tasks.status("running").is_ok());
        assert_eq!(tasks.bytes, 10);
    }
}
