//! What an engine has been asked and has generated, from which `hang` judges it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

#[derive(Default)]
pub struct Activity {
    outputs: AtomicU64,
    /// A caller has left since the last output.
    was_abandoned: AtomicBool,
    /// Requests are numbered as they come.
    next_number: AtomicU64,
    open: Mutex<BTreeSet<u64>>,
}

/// A request that the engine has, until this is dropped.
pub struct OpenRequest<'a> {
    activity: &'a Activity,
    number: u64,
}

impl Activity {
    pub fn open(&self) -> OpenRequest<'_> {
        let number = self.next_number.fetch_add(1, Relaxed);
        self.open.lock().insert(number);
        OpenRequest { activity: self, number }
    }

    /// For a token, or a whole answer.
    pub fn add_output(&self) {
        self.outputs.fetch_add(1, Relaxed);
        self.was_abandoned.store(false, Relaxed);
    }

    pub fn outputs(&self) -> u64 {
        self.outputs.load(Relaxed)
    }

    /// Whether a caller waits for output, or gave up on it.
    pub fn owes_output(&self) -> bool {
        self.was_abandoned.load(Relaxed) || !self.open.lock().is_empty()
    }

    pub fn next_number(&self) -> u64 {
        self.next_number.load(Relaxed)
    }

    pub fn has_open_before(&self, number: u64) -> bool {
        self.open.lock().first().is_some_and(|&first| first < number)
    }
}

impl OpenRequest<'_> {
    /// Its caller has left.
    pub fn abandon(self) {
        self.activity.was_abandoned.store(true, Relaxed);
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.activity.open.lock().remove(&self.number);
    }
}
