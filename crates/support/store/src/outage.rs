//! Tells an outage from an answer, and decides how long a start waits for a store that is silent.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use crate::address::Place;
use crate::threads;

const PATIENCE: Duration = Duration::from_secs(5);
/// For a store that has just been silent, so that a start does not wait again for each of its URLs.
const PATIENCE_AGAIN: Duration = Duration::from_millis(200);
const SILENCE_REMEMBERED: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A refusal, or the news that something is not there, is an answer, and no cache may overrule it.
pub fn is_outage(error: &Error) -> bool {
    error.code() == Code::Unavailable
}

pub fn silence() -> Error {
    Error::new(Code::Unavailable, "the store does not answer")
}

/// Before the next try, after `failures` in a row.
pub fn pause(failures: u32) -> Duration {
    Duration::from_secs(2u64.saturating_pow(failures.saturating_sub(1))).min(LONGEST_PAUSE)
}

/// When each store was last found silent.
#[derive(Default)]
pub struct Silences(Mutex<HashMap<String, Instant>>);

impl Silences {
    /// Waits for `request` for as long as `progress` is signalled. `None` leaves it running.
    pub async fn wait<T>(
        &self,
        place: &Place,
        request: &mut JoinHandle<Result<T>>,
        progress: &Notify,
    ) -> Option<Result<T>> {
        let place = place.to_string();
        self.0.lock().retain(|_, found| found.elapsed() < SILENCE_REMEMBERED);
        let mut patience = if self.0.lock().contains_key(&place) { PATIENCE_AGAIN } else { PATIENCE };
        loop {
            tokio::select! {
                biased;
                ended = &mut *request => return Some(ended.unwrap_or_else(|_| Err(threads::crashed()))),
                () = progress.notified() => patience = PATIENCE,
                () = tokio::time::sleep(patience) => break,
            }
        }
        self.0.lock().entry(place).or_insert_with(Instant::now);
        None
    }
}
