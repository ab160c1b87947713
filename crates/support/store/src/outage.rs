//! Tells an outage from an answer, and decides how long a start waits for a store that is silent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::address::Place;
use crate::threads;

const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// For a store that has just timed out, so that a start does not wait again for each of its URLs.
const REPEAT_TIMEOUT: Duration = Duration::from_millis(200);
const TIMEOUT_REMEMBERED: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// False for a refusal or a missing object, for which the cache must not be used.
pub fn is_outage(error: &Error) -> bool {
    error.code() == Code::Unavailable
}

pub fn timed_out() -> Error {
    Error::new(Code::Unavailable, "the store does not answer")
}

/// The delay before the next try, after `failures` in a row.
pub fn pause(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures.saturating_sub(1))).min(LONGEST_PAUSE)
}

/// When each store last timed out.
#[derive(Default)]
pub struct Timeouts(Mutex<HashMap<String, Instant>>);

impl Timeouts {
    /// Waits for `request` for as long as `progress` is signalled. `None` leaves it running.
    pub async fn wait<T>(
        &self,
        place: &Place,
        request: &mut JoinHandle<Result<T>>,
        progress: &Notify,
    ) -> Option<Result<T>> {
        let place = place.to_string();
        self.0.lock().retain(|_, found| found.elapsed() < TIMEOUT_REMEMBERED);
        let mut limit =
            if self.0.lock().contains_key(&place) { REPEAT_TIMEOUT } else { FIRST_ANSWER_TIMEOUT };
        loop {
            tokio::select! {
                biased;
                ended = &mut *request => return Some(ended.unwrap_or_else(|_| Err(threads::crashed()))),
                () = progress.notified() => limit = FIRST_ANSWER_TIMEOUT,
                () = tokio::time::sleep(limit) => break,
            }
        }
        self.0.lock().entry(place).or_insert_with(Instant::now);
        None
    }
}
