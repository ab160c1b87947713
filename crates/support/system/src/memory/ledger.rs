//! How much memory runs may hold together, and how much they do. It is told what was measured, and
//! touches nothing.
//!
//! A measurement sees only pages that have been written, so it may have missed any part of what runs
//! hold. It therefore only bounds the capacity, which stays as it was while it is within those bounds.

use infermux_model::{Code, Error};

use super::Room;

/// Left for connections, queues and whatever else is not counted.
fn margin(free: u64) -> u64 {
    (free / 10).max(16 << 20)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Ledger {
    /// For runs and spare blocks together.
    capacity: u64,
    /// The most that the capacity has been since the set of models changed.
    best: u64,
    held: u64,
    /// The least that was held since the last measurement.
    least_held: u64,
    /// What has outlived its reservation, as outputs do, and has not been measured yet.
    unmeasured: u64,
    /// The most that was held since allocators last gave memory back, and how much they may be keeping.
    peak: u64,
    retained: u64,
    room: Room,
}

/// A reservation that was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shortage {
    /// The caller's total, had the reservation been granted.
    pub need: u64,
    pub was_alone: bool,
    best: u64,
    room: Room,
}

impl Ledger {
    pub const NEW: Self = Self {
        capacity: 0,
        best: 0,
        held: 0,
        least_held: 0,
        unmeasured: 0,
        peak: 0,
        retained: 0,
        room: Room::UNLIMITED,
    };

    pub fn best(&self) -> u64 {
        self.best
    }

    pub fn held(&self) -> u64 {
        self.held
    }

    pub fn limit(&self) -> u64 {
        self.room.limit
    }

    pub fn has_drifted(&self) -> bool {
        self.unmeasured > self.capacity / 8
    }

    /// Whether `bytes` would add more than the margin to what runs have taken since the last measurement. What
    /// is not counted, such as requests' bodies, may have taken that room meanwhile.
    pub fn outgrows_margin(&self, bytes: u64) -> bool {
        (self.held - self.least_held).saturating_add(bytes) > margin(self.capacity)
    }

    /// `spare` is the size of the blocks that are kept for reuse.
    pub fn fits(&self, bytes: u64, spare: u64) -> bool {
        (self.held + self.unmeasured + spare).saturating_add(bytes) <= self.capacity
    }

    pub fn grant(&mut self, bytes: u64, spare: u64) -> bool {
        let fits = self.fits(bytes, spare);
        if fits {
            self.held += bytes;
            self.peak = self.peak.max(self.held);
        }
        fits
    }

    /// `lasting` of the bytes that were used have not been freed.
    pub fn release(&mut self, bytes: u64, lasting: u64) {
        self.held -= bytes;
        self.least_held = self.least_held.min(self.held);
        self.unmeasured += lasting;
        self.retained = self.retained.max(self.peak - self.held);
    }

    /// Whether allocators may be keeping freed memory that runs now need. The caller has them return it.
    pub fn must_trim(&mut self, spare: u64) -> bool {
        let must = self.retained > 0 && !self.fits(self.retained, spare);
        if must {
            (self.peak, self.retained) = (self.held, 0);
        }
        must
    }

    /// `before` is this ledger as it was when the measurement began.
    pub fn measured(&mut self, before: &Self, room: Room, spare: u64) {
        let least = room.free.saturating_sub(margin(room.free)) + spare;
        let most = least + self.held.max(before.held);
        self.capacity = self.capacity.saturating_sub(before.unmeasured).clamp(least, most);
        self.unmeasured -= before.unmeasured;
        self.best = self.best.max(self.capacity);
        (self.room, self.least_held) = (room, self.held);
    }

    pub fn forget_best(&mut self) {
        self.best = 0;
    }

    /// Whether all but one who holds `own` hold next to nothing.
    pub fn is_alone(&self, own: u64) -> bool {
        self.held <= own + self.best / 16
    }

    /// As good as all the room there has been.
    pub fn nearly_all(&self) -> u64 {
        self.best - self.best / 8
    }

    /// For one who holds `own`, and was refused `bytes` more.
    pub fn shortage(&self, own: u64, bytes: u64) -> Shortage {
        let (need, best) = (own.saturating_add(bytes), self.best.max(self.capacity));
        Shortage { need, was_alone: self.is_alone(own), best, room: self.room }
    }
}

impl Shortage {
    /// Adds what the request holds outside its reservation.
    #[must_use]
    pub fn beside(self, bytes: u64) -> Self {
        Self { need: self.need.saturating_add(bytes), ..self }
    }

    /// For a run that is known to have had all the room there was.
    #[must_use]
    pub fn made_final(self) -> Self {
        Self { best: self.best.min(self.need.saturating_sub(1)), ..self }
    }

    /// Whether a retry cannot help. A run that grows by steps is refused just past the current capacity,
    /// which is a little below the highest seen. If no other run holds memory, that is final too.
    pub fn is_final(&self) -> bool {
        self.need > self.best || (self.was_alone && self.need > self.best - self.best / 8)
    }

    pub fn error(&self) -> Error {
        let (need, Room { limit, source, .. }) = (self.need.div_ceil(1 << 20), self.room);
        let limit = format!("the {} MiB that {source} allows", limit >> 20);
        if self.is_final() {
            let room = self.best >> 20;
            let message = format!(
                "the request needs at least {need} MiB of memory, and about {room} MiB are left for \
                 requests of {limit}"
            );
            return Error::invalid(message).with_hint("ask for less, or give the server more memory");
        }
        let message =
            format!("the request needs at least {need} MiB of memory, and too much of {limit} is in use");
        Error::new(Code::Overloaded, message).with_hint("try again shortly")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const LIMIT: u64 = 1000 * MIB;

    fn measure(ledger: &mut Ledger, resident: u64) {
        let room = Room { free: LIMIT.saturating_sub(resident), limit: LIMIT, source: "the test" };
        ledger.measured(&{ *ledger }, room, 0);
    }

    #[test]
    fn what_is_granted_and_what_lasts_never_pass_the_limit_whatever_has_been_written() {
        for seed in 0..200 {
            let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::NEW);
            // Each run's size, and how much of that it has written.
            let (mut runs, mut outputs) = (Vec::<(u64, u64)>::new(), 0);
            for _ in 0..300 {
                match random.u8(..5) {
                    0 => measure(&mut ledger, outputs + runs.iter().map(|run| run.1).sum::<u64>()),
                    1 => runs.iter_mut().for_each(|run| run.1 = random.u64(run.1..=run.0)),
                    2 if !runs.is_empty() => {
                        let (size, _) = runs.swap_remove(random.usize(..runs.len()));
                        let lasting = random.u64(..=size);
                        ledger.release(size, lasting);
                        outputs += lasting;
                    }
                    3 => outputs = random.u64(..=outputs),
                    _ => {
                        let size = random.u64(1..LIMIT / 2);
                        runs.extend(ledger.grant(size, 0).then_some((size, 0)));
                    }
                }
                assert!(outputs + runs.iter().map(|run| run.0).sum::<u64>() <= LIMIT, "seed {seed}");
            }
        }
    }

    #[test]
    fn a_run_is_not_charged_twice_for_what_it_has_written() {
        let mut ledger = Ledger::NEW;
        measure(&mut ledger, 0);
        assert!(ledger.grant(600 * MIB, 0));
        measure(&mut ledger, 600 * MIB);
        assert!(ledger.grant(250 * MIB, 0));
    }

    #[test]
    fn a_measurement_covers_no_more_growth_than_the_margin() {
        let mut ledger = Ledger::NEW;
        measure(&mut ledger, 0);
        assert!(!ledger.outgrows_margin(60 * MIB) && ledger.grant(60 * MIB, 0));
        assert!(ledger.outgrows_margin(60 * MIB));
        measure(&mut ledger, 60 * MIB);
        assert!(!ledger.outgrows_margin(60 * MIB));
        ledger.release(60 * MIB, 0);
        assert!(!ledger.outgrows_margin(60 * MIB) && ledger.outgrows_margin(120 * MIB));
    }

    #[test]
    fn only_what_could_never_fit_is_the_clients_fault() {
        let mut ledger = Ledger::NEW;
        measure(&mut ledger, 0);
        assert!(ledger.grant(600 * MIB, 0));
        assert_eq!(ledger.shortage(0, 850 * MIB).error().code(), Code::Overloaded);
        assert_eq!(ledger.shortage(0, 950 * MIB).error().code(), Code::InvalidArgument);
        assert_eq!(ledger.shortage(600 * MIB, 301 * MIB).error().code(), Code::InvalidArgument);
    }

    #[test]
    fn allocators_are_trimmed_only_when_what_they_keep_is_needed() {
        let mut ledger = Ledger::NEW;
        measure(&mut ledger, 0);
        assert!(ledger.grant(600 * MIB, 0) && !ledger.must_trim(0));
        ledger.release(600 * MIB, 0);
        assert!(ledger.grant(200 * MIB, 0) && !ledger.must_trim(0));
        assert!(ledger.grant(200 * MIB, 0) && ledger.must_trim(0) && !ledger.must_trim(0));
    }
}
