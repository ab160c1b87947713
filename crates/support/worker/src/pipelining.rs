//! Decides when a worker may be sent batches ahead of their turn.
//!
//! A model that takes one request at a time pays for two process switches with each, which is far
//! more than a quick one's own work. Sent ahead, requests share those switches. They run in the
//! same order, but their wait then counts as compute time, so only a model that has shown itself
//! quick is treated so.

use std::time::Duration;

const QUICK: Duration = Duration::from_millis(1);
const MIN_QUICK_ANSWERS: usize = 32;
const MAX_AHEAD: usize = 64;

#[derive(Debug, Default)]
pub struct Pipelining {
    quick_in_a_row: usize,
}

impl Pipelining {
    /// Notes that `answers` came together, after a silence of `took`.
    pub fn observe(&mut self, answers: usize, took: Duration) {
        let was_quick = took <= QUICK.saturating_mul(answers as u32);
        self.quick_in_a_row = if was_quick { self.quick_in_a_row.saturating_add(answers) } else { 0 };
    }

    /// Whether a worker that holds `held` jobs may be sent another batch without waiting for them.
    pub fn has_room(&self, held: usize) -> bool {
        self.quick_in_a_row >= MIN_QUICK_ANSWERS && held < MAX_AHEAD
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bounded_number_is_sent_ahead_only_after_a_run_of_quick_answers() {
        let mut pipelining = Pipelining::default();
        pipelining.observe(MIN_QUICK_ANSWERS - 1, QUICK);
        assert!(!pipelining.has_room(0));
        pipelining.observe(1, QUICK);
        assert!(pipelining.has_room(MAX_AHEAD - 1) && !pipelining.has_room(MAX_AHEAD));
        pipelining.observe(2, QUICK * 3);
        assert!(!pipelining.has_room(0));
    }
}
