//! Notices memory that long runs take where no meter sees it, as in a loop that keeps a small value
//! from each turn.

use crate::memory::{self, Shortage, proc_bytes};

/// Less than this is noise, and the room is measured again for each further such amount.
const STEP: u64 = 16 << 20;

/// Of the process, since the oldest of the runs began.
pub(super) struct Growth {
    first: u64,
    measured_at: u64,
}

fn resident() -> u64 {
    proc_bytes("self/status", "RssAnon:").unwrap_or(0)
}

impl Growth {
    pub fn from_now() -> Self {
        let first = resident();
        Self { first, measured_at: first }
    }

    /// Once another quarter of the unreserved growth would exhaust the room.
    pub fn shortage(&mut self, is_one_run: bool) -> Option<Shortage> {
        // A run may release its reservation while the process is being measured.
        let (held, resident) = (memory::held(), resident());
        let grown = resident.saturating_sub(self.first);
        let unreserved = grown.saturating_sub(held.max(memory::held()));
        if unreserved < STEP || resident < self.measured_at + STEP {
            return None;
        }
        self.measured_at = resident;
        let margin = (unreserved / 4).max(2 * STEP);
        let is_short = || memory::measure().free < margin;
        // The first measurement may only show what allocators are keeping.
        if !is_short() || memory::make_room(margin) || !is_short() {
            return None;
        }
        let shortage = memory::shortage(0, grown + margin);
        Some(if is_one_run { shortage.made_final() } else { shortage })
    }
}
