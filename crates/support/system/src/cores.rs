//! Counts the runs that are using a core, over all models.
//!
//! Under load each run keeps to its own thread, which needs no coordination and wastes no time waiting for a
//! thread that has lost its core. A run takes more threads only while this count says that cores are idle.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::environment;

static BUSY: AtomicUsize = AtomicUsize::new(0);

/// Counts one core as busy, until it is dropped.
#[must_use]
pub struct Busy(());

pub fn occupy() -> Busy {
    BUSY.fetch_add(1, Relaxed);
    Busy(())
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, Relaxed);
    }
}

/// It may be above the number of cores.
pub fn busy() -> usize {
    BUSY.load(Relaxed)
}

pub fn idle() -> usize {
    environment::cores().saturating_sub(busy())
}

/// How many threads a run may use at the moment, if all runs take alike.
pub fn share() -> usize {
    (environment::cores() / busy().max(1)).max(1)
}
