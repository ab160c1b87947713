//! Decides which batches are so cheap that handing them to another thread would cost more than
//! running them where they are, on an I/O thread.
//!
//! A size qualifies after several cheap runs in a row. An overrun disqualifies it and doubles the runs
//! needed, but not permanently, because the usual cause is the operating system pausing the thread.

use std::time::Duration;

use foldhash::HashMap;

use super::Measure;

/// Runs are measured after a hand-off, often with cold caches. One that takes this long cold takes about as
/// long as the hand-off itself when warm.
const CHEAP: Duration = Duration::from_micros(100);
const OVERRUN: Duration = Duration::from_millis(1);
const FIRST_EVIDENCE: u32 = 2;
const MOST_EVIDENCE: u32 = 256;
/// The number of cheap runs needed falls again after this many runs with no overrun.
const GOOD_RECORD: u32 = 256;
const MAX_SHAPES: usize = 1024;

#[derive(Debug, Default)]
pub(crate) struct InlineGate {
    shapes: HashMap<u64, Record>,
}

#[derive(Debug)]
struct Record {
    rows: usize,
    bytes: usize,
    streak: u32,
    needed: u32,
}

impl Record {
    fn allows(&self, batch: &Measure) -> bool {
        self.streak >= self.needed && batch.rows <= self.rows && batch.bytes <= self.bytes
    }
}

impl InlineGate {
    pub fn allows(&self, batch: &Measure) -> bool {
        self.shapes.get(&batch.shape).is_some_and(|record| record.allows(batch))
    }

    pub fn observe(&mut self, batch: &Measure, took: Duration) {
        let Some(record) = self.shapes.get_mut(&batch.shape) else {
            if took <= CHEAP && !batch.runs_alone() {
                if self.shapes.len() == MAX_SHAPES {
                    self.shapes.clear();
                }
                let first =
                    Record { rows: batch.rows, bytes: batch.bytes, streak: 1, needed: FIRST_EVIDENCE };
                self.shapes.insert(batch.shape, first);
            }
            return;
        };
        if took <= CHEAP {
            (record.rows, record.bytes) = (record.rows.max(batch.rows), record.bytes.max(batch.bytes));
            record.streak = record.streak.saturating_add(1);
            if record.streak == record.needed + GOOD_RECORD {
                record.needed = FIRST_EVIDENCE;
            }
        } else if took > OVERRUN && record.allows(batch) {
            *record = Record { rows: 0, bytes: 0, streak: 0, needed: (record.needed * 2).min(MOST_EVIDENCE) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: Measure = Measure { shape: 7, rows: 2, bytes: 32 };

    #[test]
    fn only_sizes_that_measured_cheap_run_inline() {
        let mut gate = InlineGate::default();
        gate.observe(&SMALL, CHEAP);
        assert!(!gate.allows(&SMALL));
        gate.observe(&SMALL, CHEAP);
        assert!(gate.allows(&SMALL) && gate.allows(&Measure { rows: 1, bytes: 16, ..SMALL }));
        assert!(!gate.allows(&Measure { rows: 3, ..SMALL }));
        assert!(!gate.allows(&Measure { bytes: 33, ..SMALL }));
        assert!(!gate.allows(&Measure { shape: 8, ..SMALL }));
    }

    #[test]
    fn one_overrun_ends_it_until_there_is_more_evidence() {
        let mut gate = InlineGate::default();
        [CHEAP, CHEAP, 2 * OVERRUN, CHEAP, CHEAP, CHEAP]
            .into_iter()
            .for_each(|took| gate.observe(&SMALL, took));
        assert!(!gate.allows(&SMALL));
        gate.observe(&SMALL, CHEAP);
        assert!(gate.allows(&SMALL));
    }
}
