//! Triton's rate limiter: instances of any model hold counted resources while they run.
//!
//! A resource is as plentiful as the operator says, or else as the largest single claim on it.
//! Waiting batches go in order of virtual time, which an instance spends in proportion to its
//! `priority`, so priority 2 gets half the turns of 1. A batch that does not fit holds up later
//! ones that want the same resources, or small claims could starve a large one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use infermux_model::scheduling::Resources;
use infermux_model::{Error, Result};
use parking_lot::Mutex;

/// What one instance holds while it runs.
#[derive(Debug)]
pub(crate) struct Claim {
    resources: Vec<(String, u32)>,
    priority: u64,
    spent: AtomicU64,
}

type Start = Box<dyn FnOnce() + Send>;

pub(crate) struct Limiter(Mutex<Pools<Start>>);

impl Limiter {
    pub fn new(fixed: Vec<(String, u32)>) -> Self {
        Self(Mutex::new(Pools::new(fixed)))
    }

    pub fn register(&self, needs: &Resources) -> Result<Arc<Claim>> {
        self.0.lock().register(needs)
    }

    /// Calls `start`, now or later, with the claim held.
    pub(crate) fn acquire(&self, claim: &Arc<Claim>, start: Start) {
        let due = self.0.lock().acquire(claim, start);
        due.into_iter().for_each(|start| start());
    }

    pub(crate) fn release(&self, claim: &Claim) {
        let due = self.0.lock().release(claim);
        due.into_iter().for_each(|start| start());
    }
}

#[derive(Debug, Default)]
struct Pool {
    size: u32,
    used: u32,
    fixed: bool,
}

struct Pools<T> {
    pools: BTreeMap<String, Pool>,
    /// By virtual time, then by arrival.
    waiting: BTreeMap<(u64, u64), (Arc<Claim>, T)>,
    clock: u64,
    serial: u64,
}

impl<T> Pools<T> {
    fn new(fixed: Vec<(String, u32)>) -> Self {
        let pools = fixed.into_iter().map(|(name, size)| (name, Pool { size, used: 0, fixed: true }));
        Self { pools: pools.collect(), waiting: BTreeMap::new(), clock: 0, serial: 0 }
    }

    fn register(&mut self, needs: &Resources) -> Result<Arc<Claim>> {
        for (name, &count) in &needs.counts {
            let pool = self.pools.entry(name.clone()).or_default();
            if pool.fixed && pool.size < count {
                let message =
                    format!("an instance needs {count} of resource '{name}', but there are {}", pool.size);
                return Err(Error::invalid(message).with_hint("raise its count in --rate-limit-resource"));
            }
            pool.size = pool.size.max(count);
        }
        let (resources, priority) =
            (needs.counts.clone().into_iter().collect(), needs.priority.max(1).into());
        Ok(Arc::new(Claim { resources, priority, spent: AtomicU64::new(0) }))
    }

    fn acquire(&mut self, claim: &Arc<Claim>, item: T) -> Vec<T> {
        // Turns not taken while idle are not saved up.
        let time = claim.spent.load(Relaxed).max(self.clock);
        claim.spent.store(time + claim.priority, Relaxed);
        self.serial += 1;
        self.waiting.insert((time, self.serial), (Arc::clone(claim), item));
        self.start_due()
    }

    fn release(&mut self, claim: &Claim) -> Vec<T> {
        for (name, count) in &claim.resources {
            self.pools.get_mut(name).into_iter().for_each(|pool| pool.used -= count);
        }
        self.start_due()
    }

    fn start_due(&mut self) -> Vec<T> {
        let (mut due, mut reserved) = (Vec::new(), Vec::new());
        for (key, (claim, item)) in std::mem::take(&mut self.waiting) {
            let is_free = |(name, count): &(String, u32)| {
                !reserved.contains(name)
                    && self.pools.get(name).is_none_or(|pool| pool.size - pool.used >= *count)
            };
            if claim.resources.iter().all(is_free) {
                for (name, count) in &claim.resources {
                    self.pools.get_mut(name).into_iter().for_each(|pool| pool.used += count);
                }
                self.clock = self.clock.max(key.0);
                due.push(item);
            } else {
                reserved.extend(claim.resources.iter().map(|(name, _)| name.clone()));
                self.waiting.insert(key, (claim, item));
            }
        }
        due
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    fn config(count: u32, priority: u32) -> Resources {
        Resources { counts: [("R".into(), count)].into(), priority }
    }

    #[test]
    fn priority_two_gets_half_the_turns() {
        let mut pools = Pools::new(Vec::new());
        let claims = [1, 2].map(|priority| pools.register(&config(1, priority)).unwrap());
        let mut running = pools.acquire(&claims[0], 0);
        assert!(pools.acquire(&claims[1], 1).is_empty());
        let mut turns = [0, 0];
        for _ in 0..300 {
            let [which] = running[..] else { panic!("{running:?} hold a resource of which there is one") };
            turns[which] += 1;
            assert!(pools.acquire(&claims[which], which).is_empty());
            running = pools.release(&claims[which]);
        }
        assert_eq!(turns, [200, 100]);
    }

    #[test]
    fn small_claims_do_not_starve_a_large_one() {
        let mut pools = Pools::new(vec![("R".into(), 2)]);
        let [small, large] = [1, 2].map(|count| pools.register(&config(count, 1)).unwrap());
        assert_eq!(pools.acquire(&small, "small"), ["small"]);
        assert!(pools.acquire(&large, "large").is_empty());
        assert!(pools.acquire(&small, "small").is_empty());
        assert_eq!(pools.release(&small), ["large"]);
        assert!(pools.register(&config(3, 1)).unwrap_err().message().contains("needs 3 of resource 'R'"));
    }
}
