//! Decides when a fast model's next batch waits for the event loop to read the connections that are ready.
//!
//! A model that runs in microseconds is never busy when a request comes, so no queue forms and each request
//! would run alone. Yielding to the event loop once collects the requests that have already arrived into one
//! batch. If that finds no other request, it is skipped for a while, so a lone client pays nothing.

use std::time::Duration;

/// A slower model forms a queue by itself, and its requests are better spread over idle instances.
const QUICK: Duration = Duration::from_micros(500);
const SKIPPED_AFTER_A_MISS: u32 = 64;

#[derive(Debug, Default)]
pub(crate) struct Coalescing {
    is_quick: bool,
    /// The requests collected since the window opened; 0 while it is closed.
    coalesced: usize,
    /// How many more requests start at once, without a window.
    to_skip: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    Proceed,
    /// The caller must call [`Coalescing::close`] afterwards.
    Opens,
    Joins,
}

impl Coalescing {
    pub fn observe(&mut self, batch_took: Duration) {
        self.is_quick = batch_took < QUICK;
    }

    pub fn arrive(&mut self, could_share_a_batch: impl FnOnce() -> bool) -> Arrival {
        if self.coalesced > 0 {
            self.coalesced += 1;
            return Arrival::Joins;
        }
        self.to_skip = self.to_skip.saturating_sub(1);
        if self.to_skip > 0 || !self.is_quick || !could_share_a_batch() {
            return Arrival::Proceed;
        }
        self.coalesced = 1;
        Arrival::Opens
    }

    pub fn close(&mut self) {
        if std::mem::take(&mut self.coalesced) == 1 {
            self.to_skip = SKIPPED_AFTER_A_MISS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_quick_model_that_batches_gathers() {
        let mut coalescing = Coalescing::default();
        coalescing.observe(QUICK);
        assert_eq!(coalescing.arrive(|| true), Arrival::Proceed);
        coalescing.observe(QUICK / 2);
        assert_eq!(coalescing.arrive(|| false), Arrival::Proceed);
        assert_eq!([(); 2].map(|()| coalescing.arrive(|| true)), [Arrival::Opens, Arrival::Joins]);
        coalescing.close();
        assert_eq!(coalescing.arrive(|| true), Arrival::Opens);
    }

    #[test]
    fn a_lone_client_is_seldom_kept_waiting() {
        let mut coalescing = Coalescing::default();
        coalescing.observe(Duration::ZERO);
        let waits = (0..3 * SKIPPED_AFTER_A_MISS).filter(|_| {
            let arrival = coalescing.arrive(|| true);
            coalescing.close();
            arrival == Arrival::Opens
        });
        assert_eq!(waits.count(), 3);
    }
}
