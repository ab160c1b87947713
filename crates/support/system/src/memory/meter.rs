//! Counts what a run allocates, and reserves room for it as it grows.
//!
//! Allocators are told nothing of runs, so a run's meter belongs to its thread. Runs that allocate on
//! a library's own threads share a [`SharedMeter`].

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

use super::account::{self, ALLOWANCE};
use super::ledger::Shortage;

/// Libraries check their large allocations, and seldom their small ones. So a run that lacks room gets
/// small ones until it is `MOST_UNRESERVED` beyond its reservation.
const SMALL: u64 = 1 << 20;
const MOST_UNRESERVED: u64 = 4 * ALLOWANCE;
const REMEMBERED_REFUSALS: usize = 64;

#[derive(Clone, Copy)]
struct Meter {
    used: u64,
    reserved: u64,
    /// How far `used` may pass `reserved` before the account is asked.
    unreserved: u64,
}

impl Meter {
    const NEW: Self = Self { used: 0, reserved: 0, unreserved: ALLOWANCE };

    #[inline]
    fn make_room(&mut self, bytes: u64) -> Result<(), Shortage> {
        let wanted = self.used.saturating_add(bytes);
        if wanted <= self.reserved + self.unreserved { Ok(()) } else { self.reserve(wanted, bytes) }
    }

    #[cold]
    fn reserve(&mut self, wanted: u64, bytes: u64) -> Result<(), Shortage> {
        match account::reserve(self.reserved, wanted - self.reserved) {
            Ok(()) => (self.reserved, self.unreserved) = (wanted, ALLOWANCE),
            Err(shortage) => {
                // Even after a refusal there must be enough to report it with.
                self.unreserved += if bytes < SMALL { ALLOWANCE } else { 0 };
                if bytes >= SMALL || self.unreserved > MOST_UNRESERVED {
                    return Err(shortage);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn charge(&mut self, bytes: u64) -> Result<(), Shortage> {
        self.make_room(bytes).map(|()| self.used += bytes)
    }

    #[inline]
    fn refund(&mut self, bytes: u64) {
        self.used = self.used.saturating_sub(bytes);
        if self.reserved > self.used + ALLOWANCE {
            account::release(self.reserved - self.used, 0);
            self.reserved = self.used;
        }
    }

    fn close(self) {
        if self.reserved > 0 || self.used >= SMALL {
            account::release(self.reserved, self.used);
        }
    }
}

thread_local! {
    /// Empty outside a run, and while it is in use, so that the account's own allocations pass freely.
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
    static REFUSED: Cell<Option<Shortage>> = const { Cell::new(None) };
}

/// Does `work` under a meter of its own, and gives the last refusal that it met. `work` must not panic.
pub fn metered<T>(work: impl FnOnce() -> T) -> (T, Option<Shortage>) {
    METER.set(Some(Meter::NEW));
    let outcome = work();
    if let Some(meter) = METER.take() {
        meter.close();
    }
    (outcome, REFUSED.take())
}

/// True outside a run.
#[inline]
fn with_meter(change: impl FnOnce(&mut Meter) -> Result<(), Shortage>) -> bool {
    let Some(mut meter) = METER.take() else { return true };
    let outcome = change(&mut meter);
    METER.set(Some(meter));
    outcome.map_err(|shortage| REFUSED.set(Some(shortage))).is_ok()
}

#[inline]
pub fn is_in_run() -> bool {
    METER.get().is_some()
}

/// Counts an allocation of this thread's run, if it has one. On false the allocation must not be made,
/// and whatever error ends the run is replaced by one that names the limit.
#[inline]
#[must_use]
pub fn charge(bytes: usize) -> bool {
    with_meter(|meter| meter.charge(bytes as u64))
}

/// Reserves for allocations that are about to be made, and cannot be refused then.
#[inline]
#[must_use]
pub fn expect(bytes: usize) -> bool {
    with_meter(|meter| meter.make_room(bytes as u64))
}

/// Counts an allocation that cannot be refused. A run that lacked the room learns so from
/// [`was_refused`].
#[inline]
pub fn charge_anyway(bytes: usize) {
    with_meter(|meter| {
        let outcome = if was_refused() { Ok(()) } else { meter.make_room(bytes as u64) };
        meter.used = meter.used.saturating_add(bytes as u64);
        outcome
    });
}

#[inline]
pub fn refund(bytes: usize) {
    with_meter(|meter| {
        meter.refund(bytes as u64);
        Ok(())
    });
}

/// Whether this thread's run has lacked room, and so should end.
#[inline]
pub fn was_refused() -> bool {
    REFUSED.get().is_some()
}

/// One meter for all the runs of a library that allocates on threads of its own.
pub struct SharedMeter {
    runs: AtomicUsize,
    /// So that runs with only small tensors take no lock.
    is_used: AtomicBool,
    refusals: AtomicU64,
    state: Mutex<Shared>,
}

struct Shared {
    meter: Meter,
    /// By address: the library's own number for the run, where that is known, and the size.
    charges: BTreeMap<usize, (Option<i64>, u64)>,
    latest_refusals: VecDeque<Shortage>,
}

impl SharedMeter {
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            runs: AtomicUsize::new(0),
            is_used: AtomicBool::new(false),
            refusals: AtomicU64::new(0),
            state: Mutex::new(Shared {
                meter: Meter::NEW,
                charges: BTreeMap::new(),
                latest_refusals: VecDeque::new(),
            }),
        }
    }

    /// The meter counts until its last member is dropped.
    pub fn join(&self) -> Member<'_> {
        self.runs.fetch_add(1, SeqCst);
        Member { meter: self, refusals: self.refusals.load(SeqCst) }
    }

    #[inline]
    pub fn is_counting(&self) -> bool {
        self.runs.load(SeqCst) > 0
    }

    /// Adds to what is charged under `address`. On false the allocation must not be made.
    #[must_use]
    pub fn charge(&self, run: Option<i64>, address: usize, bytes: usize) -> bool {
        let (Shared { meter, charges, latest_refusals }, bytes) = (&mut *self.state.lock(), bytes as u64);
        self.is_used.store(true, SeqCst);
        if !self.is_counting() {
            return true;
        }
        let Err(mut shortage) = meter.charge(bytes) else {
            charges.entry(address).or_insert((run, 0)).1 += bytes;
            return true;
        };
        if self.runs.load(SeqCst) > 1 {
            let own = charges.values().filter(|(owner, _)| run.is_some() && *owner == run);
            shortage = account::shortage(own.map(|(_, size)| size).sum(), bytes);
        }
        latest_refusals.truncate(REMEMBERED_REFUSALS - 1);
        latest_refusals.push_front(shortage);
        self.refusals.fetch_add(1, SeqCst);
        false
    }

    /// `free` is called first, so that no other run is granted memory that is still resident. What `may_last` is
    /// left for a measurement to find, or to find gone.
    pub fn refund(&self, address: usize, may_last: bool, free: impl FnOnce()) {
        let Shared { meter, charges, .. } = &mut *self.state.lock();
        free();
        let Some((_, bytes)) = charges.remove(&address) else { return };
        if may_last {
            account::release(0, bytes);
        }
        meter.refund(bytes);
    }
}

/// One run's share in a [`SharedMeter`].
pub struct Member<'a> {
    meter: &'a SharedMeter,
    refusals: u64,
}

impl Member<'_> {
    /// Attributes the run's failure to a refusal made since it joined, if there was one. Of several it takes
    /// the smallest, so that no client is blamed for another's allocation.
    pub fn failed_to_allocate(&self) {
        let latest = &self.meter.state.lock().latest_refusals;
        let count = (self.meter.refusals.load(SeqCst) - self.refusals) as usize;
        if let Some(&smallest) = latest.iter().take(count).min_by_key(|it| (it.is_final(), it.need)) {
            REFUSED.set(Some(smallest));
        }
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let shared = self.meter;
        if shared.runs.fetch_sub(1, SeqCst) == 1 && shared.is_used.load(SeqCst) {
            let Shared { meter, charges, .. } = &mut *shared.state.lock();
            if !shared.is_counting() {
                shared.is_used.store(false, SeqCst);
                charges.clear();
                std::mem::replace(meter, Meter::NEW).close();
            }
        }
    }
}
