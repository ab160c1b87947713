//! Counts of requests by API and status. Counting takes no lock, and allocates only for a new pair.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// The `api` label of `infermux_requests_total`. Each front end names its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKind(pub &'static str);

impl ApiKind {
    /// An ensemble's step or a call from Python, whose client's request is counted elsewhere.
    pub const INTERNAL: Self = Self("internal");
}

/// By API and HTTP status. A gRPC code counts as its usual HTTP status.
pub type RequestCounts = BTreeMap<(ApiKind, u16), u64>;

/// A list that only grows. It stays short, since a model gives few statuses.
#[derive(Default)]
pub(crate) struct Counters(OnceLock<Box<Counter>>);

struct Counter {
    key: (ApiKind, u16),
    count: AtomicU64,
    next: Counters,
}

impl Counters {
    pub fn add(&self, api: ApiKind, status: u16) {
        let key = (api, status);
        let new = || Box::new(Counter { key, count: AtomicU64::new(0), next: Self::default() });
        let mut counter = self.0.get_or_init(new);
        while counter.key != key {
            counter = counter.next.0.get_or_init(new);
        }
        counter.count.fetch_add(1, Ordering::Relaxed);
    }

    pub fn snapshot(&self) -> RequestCounts {
        let counters = std::iter::successors(self.0.get(), |counter| counter.next.0.get());
        counters.map(|counter| (counter.key, counter.count.load(Ordering::Relaxed))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_add_new_statuses_at_once_lose_no_count() {
        let counters = Counters::default();
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let counters = &counters;
                scope.spawn(move || {
                    let mut statuses: Vec<u16> = (200..600).collect();
                    fastrand::Rng::with_seed(seed).shuffle(&mut statuses);
                    statuses.into_iter().for_each(|status| counters.add(ApiKind("service"), status));
                });
            }
        });
        assert_eq!(counters.snapshot(), (200..600).map(|status| ((ApiKind("service"), status), 4)).collect());
    }
}
