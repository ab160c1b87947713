//! Keeps the models that load on demand within the memory budget, by evicting the least recently used.
//!
//! Room is made before a load, by an estimate. Workers are measured after it, and again while they run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, MemoryEstimate, Result};
use infermux_system::files::Fingerprint;
use infermux_system::memory::Processes;
use infermux_tensor::Name;

use super::loader::LoadJob;
use super::state::{LiveVersion, ModelState, State, Want};
use super::{Loading, Repository};

/// How long a load waits for models that are in use to make room.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(30);
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Measuring uses at most one part in this many of a core.
const MEASURING_DUTY: u32 = 50;

fn over_budget(bytes: u64, why: &str, budget: u64) -> Error {
    Error::new(Code::ResourceExhausted, format!("it needs {bytes} bytes, {why} of {budget}"))
        .with_hint("raise --memory-budget")
}

fn ensure_within(budget: u64, bytes: u64) -> Result<()> {
    if bytes <= budget {
        Ok(())
    } else {
        Err(over_budget(bytes, "which is more than the whole memory budget", budget))
    }
}

impl Repository {
    pub(super) fn budget(&self) -> Option<u64> {
        if let Loading::OnDemand { budget } = self.options.loading { Some(budget) } else { None }
    }

    /// Makes room for a version that is about to load, and returns what it was charged.
    pub(super) fn reserve(
        self: &Arc<Self>,
        job: &LoadJob,
        estimate: MemoryEstimate,
        files: Fingerprint,
    ) -> Result<u64> {
        let Some(budget) = self.budget() else { return Ok(0) };
        let measured = job.measured.filter(|(of, _)| *of == files).map(|(_, bytes)| bytes);
        let instances = job.settings.instances.map(usize::from).or(job.listing.declared.instances());
        let (least, likely) =
            match (job.settings.memory.max(measured), estimate.resident(files.bytes, instances)) {
                (Some(known), _) => (known, known),
                // Only a measurement can show that workers are too large.
                (None, likely) if matches!(estimate, MemoryEstimate::PerInstance { .. }) => {
                    (files.bytes, likely)
                }
                (None, likely) => (likely, likely),
            };
        ensure_within(budget, least)?;
        self.evict_to_fit(&job.name, likely.min(budget), budget)
    }

    fn evict_to_fit(self: &Arc<Self>, name: &Name, bytes: u64, budget: u64) -> Result<u64> {
        let deadline = Instant::now() + EVICTION_TIMEOUT;
        let mut state = self.state.lock();
        loop {
            // The version being replaced serves until this one is ready, so a swap may exceed the budget.
            let outgoing = state.models.get(name).and_then(|model| model.live().map(|live| live.bytes).max());
            if (state.used_bytes - outgoing.unwrap_or(0)).saturating_add(bytes) <= budget {
                state.used_bytes += bytes;
                return Ok(bytes);
            }
            if Instant::now() >= deadline {
                return Err(over_budget(
                    bytes,
                    "and models in use hold the rest of the memory budget",
                    budget,
                )
                .transient());
            }
            // Waits for unloads under way to free their memory, unless a long request delays them.
            let waited =
                state.unloading == 0 || self.changed.wait_for(&mut state, EVICTION_TIMEOUT / 30).timed_out();
            if !waited {
                continue;
            }
            if let Some(victim) = state.least_recently_used(name) {
                tracing::info!(model = %victim, needed_by = %name, "evicting");
                state.edit(&victim).want = Want::No;
                self.commit(&mut state);
            } else {
                // The memory may be held by an ensemble whose own load is queued behind this one, so free the
                // thread.
                state.waiting_loads += 1;
                self.start_loaders(&mut state);
                // Polls, since nothing signals the end of a sequence.
                self.changed.wait_for(&mut state, EVICTION_TIMEOUT / 300);
                state.waiting_loads -= 1;
            }
        }
    }

    /// Charges a version that has loaded for what its workers hold, in place of the estimate. Fails if
    /// that is more than the whole budget.
    pub(super) fn charge(self: &Arc<Self>, job: &LoadJob, live: &mut LiveVersion) -> Result<()> {
        let workers = live.model.process_ids();
        let Some(budget) = self.budget().filter(|_| !workers.is_empty()) else { return Ok(()) };
        let Some(measured) = Processes::read().held_by(&workers) else { return Ok(()) };
        let bytes = measured.max(job.settings.memory.unwrap_or(0));
        self.update(|state| {
            state.used_bytes = state.used_bytes - std::mem::replace(&mut live.bytes, bytes) + bytes;
            let model = state.models.get_mut(&job.name).filter(|model| model.epoch == job.epoch);
            if let Some(version) = model.and_then(|model| model.versions.get_mut(&job.number)) {
                version.measured = Some((live.fingerprint, measured));
            }
        });
        ensure_within(budget, bytes)
    }

    /// Follows what the workers hold for as long as the server runs.
    pub(super) fn measure_workers(self: Arc<Self>, budget: u64) {
        let (mut pause, mut was_within) = (MEASURE_EVERY, true);
        while !self.state.lock().is_stopping {
            std::thread::sleep(pause);
            let started = Instant::now();
            self.measure_once();
            pause = MEASURE_EVERY.max(started.elapsed() * MEASURING_DUTY);

            let mut state = self.state.lock();
            self.evict_excess(&mut state);
            let held = state.held_bytes();
            if std::mem::replace(&mut was_within, held <= budget) && held > budget {
                tracing::warn!(held, budget, "the models in use have grown past --memory-budget");
            }
        }
    }

    fn measure_once(&self) {
        let mut versions = Vec::new();
        for (name, model) in &self.state.lock().models {
            let described =
                |live: &LiveVersion| (name.clone(), live.model.version(), live.model.process_ids());
            versions.extend(model.live().map(described).filter(|(.., workers)| !workers.is_empty()));
        }
        if versions.is_empty() {
            return;
        }
        let mut processes = Processes::read();
        for (name, number, workers) in versions {
            let Some(measured) = processes.held_by(&workers) else { continue };
            let state = &mut *self.state.lock();
            let Some(model) = state.models.get_mut(&name) else { continue };
            let bytes = measured.max(model.origin.as_ref().and_then(|it| it.settings.memory).unwrap_or(0));
            let live = model.versions.get_mut(&number).and_then(|version| version.live.as_mut());
            if let Some(live) = live.filter(|live| live.model.process_ids() == workers) {
                state.used_bytes =
                    (state.used_bytes - std::mem::replace(&mut live.bytes, bytes)).saturating_add(bytes);
            }
        }
    }

    /// Evicts when models are measured to exceed the budget. The most recently used stays, since its next
    /// request would only load it again.
    pub(super) fn evict_excess(self: &Arc<Self>, state: &mut State) {
        let Some(budget) = self.budget() else { return };
        while state.held_bytes() > budget
            && let Some(latest) = state.most_recently_used()
            && let Some(victim) = state.least_recently_used(&latest)
        {
            tracing::info!(model = %victim, held = state.held_bytes(), budget, "evicting");
            state.edit(&victim).want = Want::No;
            self.commit(state);
        }
    }
}

impl ModelState {
    fn last_use(&self) -> Option<Instant> {
        self.live().map(|live| live.model.last_used().map_or(live.since, |at| at.max(live.since))).max()
    }
}

impl State {
    /// The bytes charged to the versions that serve, without those that are loading or unloading.
    fn held_bytes(&self) -> u64 {
        self.models
            .values()
            .flat_map(ModelState::live)
            .fold(0, |total, live| total.saturating_add(live.bytes))
    }

    fn most_recently_used(&self) -> Option<Name> {
        let uses = self.models.iter().filter_map(|(name, model)| Some((model.last_use()?, name)));
        uses.max().map(|(_, name)| name.clone())
    }

    fn least_recently_used(&self, except: &Name) -> Option<Name> {
        let is_resident = |model: &ModelState| {
            model.is_loading() || model.versions.values().any(|v| v.live.is_some() || v.unloading > 0)
        };
        (self.models.iter())
            .filter(|(name, model)| *name != except && model.want != Want::No)
            .filter(|(_, model)| model.waiters == 0 && !model.is_loading())
            .filter(|(name, _)| !self.callers(name).any(|(_, caller)| is_resident(caller)))
            // Evicting a version with a live sequence would free nothing, and its next step could not reach
            // it.
            .filter(|(_, model)| !model.live().any(|live| live.model.serving.sequences.any_on(&live.model)))
            .filter_map(|(name, model)| Some((model.last_use()?, name)))
            .min()
            .map(|(_, name)| name.clone())
    }
}
