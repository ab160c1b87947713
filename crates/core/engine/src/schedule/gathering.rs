//! Decides when a quick model's next step goes behind the connections that are already readable.
//!
//! A model that runs in microseconds is never busy when a request comes, so no queue forms, and
//! each request would pay for a run of its own. Letting the event loop finish its turn waits for no
//! new arrival, and makes one run of many. When that finds no company it is not tried again for a
//! while, so a lone client pays nothing.

use std::time::Duration;

/// A slower model forms a queue by itself, and its requests are better spread over idle instances.
const QUICK: Duration = Duration::from_micros(500);
const LONELY_REQUESTS: u32 = 64;

#[derive(Debug, Default)]
pub(crate) struct Gathering {
    is_quick: bool,
    /// Requests since it opened; 0 while it is closed.
    gathered: usize,
    /// How many more requests go ahead at once.
    lonely: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    GoAhead,
    /// The caller must see to it that [`Gathering::close`] follows.
    Opens,
    Joins,
}

impl Gathering {
    pub fn observe(&mut self, batch_took: Duration) {
        self.is_quick = batch_took < QUICK;
    }

    pub fn arrive(&mut self, could_share_a_batch: impl FnOnce() -> bool) -> Arrival {
        if self.gathered > 0 {
            self.gathered += 1;
            return Arrival::Joins;
        }
        self.lonely = self.lonely.saturating_sub(1);
        if self.lonely > 0 || !self.is_quick || !could_share_a_batch() {
            return Arrival::GoAhead;
        }
        self.gathered = 1;
        Arrival::Opens
    }

    pub fn close(&mut self) {
        if std::mem::take(&mut self.gathered) == 1 {
            self.lonely = LONELY_REQUESTS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quick_model_that_batches_gathers() {
        let mut gathering = Gathering::default();
        gathering.observe(QUICK);
        assert_eq!(gathering.arrive(|| true), Arrival::GoAhead);
        gathering.observe(QUICK / 2);
        assert_eq!(gathering.arrive(|| false), Arrival::GoAhead);
        assert_eq!([(); 2].map(|()| gathering.arrive(|| true)), [Arrival::Opens, Arrival::Joins]);
        gathering.close();
        assert_eq!(gathering.arrive(|| true), Arrival::Opens);
    }

    #[test]
    fn a_lone_client_is_seldom_kept_waiting() {
        let mut gathering = Gathering::default();
        gathering.observe(Duration::ZERO);
        let waits = (0..3 * LONELY_REQUESTS).filter(|_| {
            let arrival = gathering.arrive(|| true);
            gathering.close();
            arrival == Arrival::Opens
        });
        assert_eq!(waits.count(), 3);
    }
}
