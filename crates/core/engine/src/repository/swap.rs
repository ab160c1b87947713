//! Refuses a swap that would not fit in memory, where both versions have to be for a while.
//!
//! Otherwise the kernel would kill the server. Free memory is measured; the new version's need is an
//! estimate, unless the operator gave a figure. The operator may also allow a pause, in which the old
//! version leaves first.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, VersionPolicy};
use infermux_system::memory;

use super::Repository;
use super::loader::LoadJob;
use super::state::ModelState;

/// How long a swap waits for other swaps and unloads to leave it room.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Memory reserved for a load under way, which measurements may not show yet.
pub(super) struct MemoryReservation<'a> {
    repository: &'a Repository,
    bytes: u64,
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        self.repository.state.lock().reserved_bytes -= self.bytes;
    }
}

pub(super) struct InsufficientMemory {
    pub error: Error,
    pub needed: u64,
}

impl LoadJob {
    /// For a version that lacked memory beside the one that serves: says whether a pause could help.
    pub(super) fn with_pause_hint(&self, error: Error) -> Error {
        let advice = match (self.is_assigned, self.settings.allow_swap_pause) {
            (true, _) => "a rollout runs both versions at once, so both must fit",
            (false, false) => "or set `allow_swap_pause`, which unloads the old version first",
            (false, true) => return error,
        };
        let hint = format!("{}; {advice}", error.hint().unwrap_or("free some memory"));
        error.with_hint(hint)
    }
}

impl Repository {
    /// `None` for a load that replaces nothing, or has no limit to keep to.
    pub(super) fn reserve_for_swap(
        &self,
        job: &LoadJob,
        file_bytes: u64,
    ) -> Result<Option<MemoryReservation<'_>>, InsufficientMemory> {
        let LoadJob { name, settings, .. } = job;
        let needed = {
            let state = self.state.lock();
            let outgoing = state.models.get(name).and_then(|model| model.live().next_back());
            match outgoing.filter(|_| self.is_ready.load(Ordering::Relaxed)) {
                // The new version is taken to be of the same kind as the one that it replaces.
                Some(live) => settings.memory.unwrap_or_else(|| {
                    live.memory
                        .peak(file_bytes, settings.instances.map_or(live.model.instances(), usize::from))
                }),
                None => return Ok(None),
            }
        };
        let deadline = Instant::now() + MEMORY_TIMEOUT;
        loop {
            let Some(room) = memory::room(self.options.memory_limit) else { return Ok(None) };
            let mut state = self.state.lock();
            let free = room.free.saturating_sub(state.reserved_bytes);
            if needed <= free {
                state.reserved_bytes += needed;
                return Ok(Some(MemoryReservation { repository: self, bytes: needed }));
            }
            if (state.reserved_bytes == 0 && state.unloading == 0) || Instant::now() >= deadline {
                let message = format!(
                    "it needs about {} MiB beside the version that serves, and {} MiB are free of the {} MiB \
                     that {} allows",
                    needed.div_ceil(1 << 20),
                    free >> 20,
                    room.limit >> 20,
                    room.source,
                );
                let hint =
                    "raise the limit, restart the server, or in --config give the true need as `memory`";
                return Err(InsufficientMemory {
                    error: job.with_pause_hint(Error::new(Code::ResourceExhausted, message).with_hint(hint)),
                    needed,
                });
            }
            self.changed.wait_for(&mut state, RECHECK_INTERVAL);
        }
    }

    /// Unloads the version that `job` replaces, once its requests have ended, if the settings allow that
    /// and `needed` bytes could then fit. Returns whether it did.
    pub(super) fn pause_for_swap(self: &Arc<Self>, job: &LoadJob, needed: u64) -> bool {
        let could_fit = || memory::room(self.options.memory_limit).is_none_or(|room| needed <= room.limit);
        // A candidate must never displace the stable version.
        if job.is_assigned || !(job.settings.allow_swap_pause && could_fit()) {
            return false;
        }
        let mut state = self.state.lock();
        let Some(model) = state.models.get(&job.name) else { return false };
        // Versions that are wanted side by side would displace each other for ever.
        let wants_one = job.settings.labels.iter().all(|(_, number)| *number == job.number)
            && match model.policy() {
                VersionPolicy::Latest(count) => count <= 1,
                VersionPolicy::Specific(numbers) => numbers == [job.number],
                VersionPolicy::All => false,
            };
        // Otherwise each retry of a version that cannot load would interrupt the one that can.
        let is_first_try = model.versions.get(&job.number).is_some_and(|version| version.failures == 0);
        let outgoing: Vec<_> = model.live().map(|live| live.model.version()).collect();
        if !(wants_one && is_first_try) || outgoing.is_empty() {
            return false;
        }
        tracing::warn!(model = %job.name, version = job.number, "pausing, since both versions do not fit");
        state.edit(&job.name).is_paused = true;
        outgoing.into_iter().for_each(|number| state.retire(&job.name, number));
        self.commit(&mut state);
        let is_unloading = |model: &ModelState| model.versions.values().any(|version| version.unloading > 0);
        while state.models.get(&job.name).is_some_and(is_unloading) {
            self.changed.wait(&mut state);
        }
        true
    }

    /// Tries again the refused swaps that now fit.
    pub(super) fn retry_swaps(self: &Arc<Self>) {
        let mut refused = Vec::new();
        for (name, model) in &self.state.lock().models {
            let blocked = model.versions.iter().filter(|(_, version)| version.blocked.is_some());
            refused
                .extend(blocked.filter_map(|(&number, it)| Some((name.clone(), number, it.lacked_bytes?))));
        }
        if refused.is_empty() {
            return;
        }
        let free = memory::room(self.options.memory_limit).map_or(u64::MAX, |room| room.free);
        for (name, number, _) in refused.into_iter().filter(|(.., needed)| *needed <= free) {
            self.update(|state| {
                state.edit(&name).versions.entry(number).and_modify(|version| version.blocked = None);
            });
        }
    }
}
