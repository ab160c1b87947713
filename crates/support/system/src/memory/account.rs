//! The process's one account of memory for runs and their answers: a [`Ledger`], and the locks, clock
//! and measurements around it. Only what needs more than [`ALLOWANCE`] ever comes here.

use std::time::{Duration, Instant};

use infermux_model::Result;
use infermux_tensor::NamedTensor;
use parking_lot::Mutex;

use super::ledger::{Ledger, Shortage};
use super::{Room, blocks, room_for_runs, system_heap};

/// What a run or an answer may use without asking.
pub(super) const ALLOWANCE: u64 = 4 << 20;
/// A measurement is reused for this long, or for a multiple of the time that it took.
const FRESH: Duration = Duration::from_secs(1);
const FRESH_PER_COST: u32 = 200;

struct Account {
    ledger: Ledger,
    fresh_until: Option<Instant>,
    own_limit: Option<u64>,
    trim: Option<fn()>,
}

/// Nothing allocates under this lock, since allocators take it.
static ACCOUNT: Mutex<Account> =
    Mutex::new(Account { ledger: Ledger::NEW, fresh_until: None, own_limit: None, trim: None });
static MEASURING: Mutex<()> = Mutex::new(());

/// `trim` asks the program's allocator to return freed memory to the system.
pub fn configure(own_limit: Option<u64>, trim: Option<fn()>) {
    let mut account = ACCOUNT.lock();
    (account.own_limit, account.trim, account.fresh_until) = (own_limit, trim, None);
}

/// Called when models load or unload. Frees the memory kept for runs, and forgets the highest capacity seen.
pub fn start_afresh() {
    blocks::free_spare();
    trim();
    let mut account = ACCOUNT.lock();
    account.ledger.forget_best();
    account.fresh_until = None;
}

/// Reserves `bytes` more for a caller that already holds `own`.
pub(super) fn reserve(own: u64, bytes: u64) -> Result<(), Shortage> {
    let (is_large, is_stale) = {
        let Account { ledger, fresh_until, .. } = &*ACCOUNT.lock();
        let has_expired = fresh_until.is_none_or(|until| until <= Instant::now());
        (ledger.outgrows_margin(bytes), ledger.has_drifted() || has_expired)
    };
    if is_large || (is_stale && !MEASURING.is_locked()) {
        measure();
    }
    if grant(bytes) {
        return Ok(());
    }
    // A request that could never fit must not cause other runs' spare blocks to be freed.
    if own.saturating_add(bytes) <= ACCOUNT.lock().ledger.limit() {
        reclaim();
        if grant(bytes) {
            return Ok(());
        }
    }
    Err(shortage(own, bytes))
}

fn grant(bytes: u64) -> bool {
    let (mut account, spare) = (ACCOUNT.lock(), blocks::spare_bytes());
    let is_granted = account.ledger.grant(bytes, spare);
    if is_granted && account.ledger.must_trim(spare) {
        drop(account);
        trim();
    }
    is_granted
}

/// `lasting` of the bytes that were used have not been freed.
pub(super) fn release(bytes: u64, lasting: u64) {
    ACCOUNT.lock().ledger.release(bytes, lasting);
}

pub fn shortage(own: u64, bytes: u64) -> Shortage {
    ACCOUNT.lock().ledger.shortage(own, bytes)
}

pub fn held() -> u64 {
    ACCOUNT.lock().ledger.held()
}

/// Frees the spare blocks and trims the allocators, and says whether `bytes` would then be granted.
pub fn make_room(bytes: u64) -> bool {
    reclaim();
    ACCOUNT.lock().ledger.fits(bytes, blocks::spare_bytes())
}

/// Whether `bytes` would be granted once the spare blocks were freed. It measures nothing.
pub(crate) fn has_room(bytes: u64) -> bool {
    ACCOUNT.lock().ledger.fits(bytes, 0)
}

/// Whether runs hold enough that waiting for them would help.
pub(crate) fn is_busy() -> bool {
    !ACCOUNT.lock().ledger.is_alone(0)
}

/// Whether a run that began now would have as much room as any could.
pub(crate) fn has_all_room() -> bool {
    let bytes = ACCOUNT.lock().ledger.nearly_all();
    make_room(bytes)
}

fn reclaim() {
    blocks::free_spare();
    trim();
    measure();
}

fn trim() {
    let trim = ACCOUNT.lock().trim;
    trim.inspect(|trim| trim());
    blocks::trim_system_heap();
}

pub fn measure() -> Room {
    let _alone = MEASURING.lock();
    let (before, own_limit) = {
        let account = ACCOUNT.lock();
        (account.ledger, account.own_limit)
    };
    let (started, spare) = (Instant::now(), blocks::spare_bytes());
    let room = room_for_runs(own_limit);
    let mut account = ACCOUNT.lock();
    account.ledger.measured(&before, room, spare.min(blocks::spare_bytes()));
    account.fresh_until = Some(started + FRESH.max(started.elapsed() * FRESH_PER_COST));
    // The capacity would not do: it stays low for a while after a measurement that saw a large answer.
    let best = account.ledger.best();
    drop(account);
    blocks::fit_to(best);
    system_heap::fit_to(best);
    room
}

/// Room for something that is made from tensors outside a run, such as an answer's JSON. It is
/// dropped once that has been written, and measurements take over.
#[must_use]
#[derive(Default)]
pub struct Reservation(u64);

impl Reservation {
    /// `sources` are held meanwhile, and count towards whether the request could ever fit.
    pub fn new<'a>(bytes: usize, sources: impl IntoIterator<Item = &'a NamedTensor>) -> Result<Self> {
        let mut reservation = Self::default();
        reservation.grow_to(bytes, sources).map(|()| reservation)
    }

    /// For what comes in parts, each of which may be too small to be counted alone.
    pub fn grow_to<'a>(
        &mut self,
        bytes: usize,
        sources: impl IntoIterator<Item = &'a NamedTensor>,
    ) -> Result<()> {
        let more = (bytes as u64).saturating_sub(self.0);
        if more <= ALLOWANCE {
            return Ok(());
        }
        reserve(self.0, more).map(|()| self.0 += more).map_err(|shortage| {
            shortage.beside(sources.into_iter().map(|it| it.tensor.byte_size() as u64).sum()).error()
        })
    }

    /// Also sizes `buffer` for all of it, since growing by steps would hold the contents twice.
    pub fn for_buffer(buffer: &mut Vec<u8>, bytes: usize, sources: &[NamedTensor]) -> Result<Self> {
        /// For the names and brackets around the contents.
        const SLACK: usize = 64 << 10;
        let reservation = Self::new(bytes, sources)?;
        if reservation.0 > 0 {
            buffer.try_reserve_exact(bytes + SLACK).map_err(|_| shortage(0, reservation.0).error())?;
        }
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.0 > 0 {
            release(self.0, self.0);
        }
    }
}
