//! Loads a model at its first request, and evicts the least recently used to stay within a budget.
//!
//! A model's cost is known before it loads, so that room is made first: the size of its files,
//! unless the operator gave a figure.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_tensor::Name;

use super::state::{State, Tracked, Want};
use super::{Loading, ModelSettings, Repository};
use crate::{Code, Error, Format, Model, Result, VersionChoice};

/// About what a Python process with numpy holds before it reads any weights.
const WORKER_BYTES: u64 = 48 << 20;
/// Queues, threads and a session make even the smallest model cost something.
const LEAST_BYTES: u64 = 1 << 20;
/// How long a load waits for models that are in use to make room.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_WAITERS: usize = 4096;

/// What one copy of a version holds in memory.
pub(super) fn estimate(backend: &str, file_bytes: u64) -> u64 {
    match backend {
        "" => 0,
        "python" | "pytorch" | "service" => file_bytes.saturating_add(WORKER_BYTES),
        _ => file_bytes.max(LEAST_BYTES),
    }
}

/// Keeps models from being evicted between their load and the request that asked for it.
struct Waiter<'a> {
    repository: &'a Arc<Repository>,
    names: BTreeSet<Name>,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut state = self.repository.state.lock();
        for name in &self.names {
            state.models.entry(name.clone()).and_modify(|model| model.waiters -= 1);
        }
        self.repository.changed.notify_all();
    }
}

impl Repository {
    /// For a request that found no ready version.
    pub async fn demand(self: &Arc<Self>, name: &str, choice: &VersionChoice) -> Result<Arc<Model>> {
        let name = Name::from(name);
        self.until(|state| state.is_scanned.then_some(())).await;
        let waiter = self.enlist(&name)?;
        let is_done = |state: &State| {
            let model = state.models.get(&name);
            let found = self.table.load().find(&name, choice);
            match (found, model.filter(|model| !model.is_serving()).and_then(Tracked::failure)) {
                (Ok(found), _) => Some(Ok(found)),
                _ if model.is_some_and(Tracked::is_loading) => None,
                (Err(_), Some(failure)) => {
                    let cause = failure.redacted();
                    Some(Err(Error::new(
                        Code::Unavailable,
                        format!("model '{name}' failed to load: {cause}"),
                    )))
                }
                (missing, None) => Some(missing),
            }
        };
        let found = self.until(is_done).await;
        drop(waiter);
        found
    }

    fn enlist(self: &Arc<Self>, name: &Name) -> Result<Waiter<'_>> {
        let mut state = self.state.lock();
        let mut names = BTreeSet::new();
        let Some(model) = state.models.get(name) else { return Ok(Waiter { repository: self, names }) };
        if model.waiters >= MAX_WAITERS {
            let message = format!("{MAX_WAITERS} requests are already waiting for model '{name}' to load");
            return Err(Error::new(Code::Overloaded, message));
        }
        let is_first = model.waiters == 0 && !model.is_serving();
        names = state.all_members(name);
        names.insert(name.clone());
        // A lack of room passes, unlike a fault in the files.
        let lacked_room = (names.iter().filter_map(|name| state.models.get(name)?.failure()))
            .any(|error| error.code() == Code::ResourceExhausted);
        for name in &names {
            let Some(model) = state.models.get_mut(name) else { continue };
            model.waiters += 1;
            if is_first && lacked_room && !model.is_serving() {
                model.outdate();
            }
        }
        if is_first {
            state.want(name);
            self.commit(&mut state);
        }
        Ok(Waiter { repository: self, names })
    }

    /// Makes room for a version that is about to load, and returns what it was charged.
    pub(super) fn reserve(
        self: &Arc<Self>,
        name: &Name,
        settings: &ModelSettings,
        format: Format,
        file_bytes: u64,
    ) -> Result<u64> {
        let Loading::OnDemand { budget } = self.options.loading else { return Ok(0) };
        let bytes = settings.memory.unwrap_or_else(|| estimate(format.backend, file_bytes));
        let no_room = |why: &str| {
            Error::new(Code::ResourceExhausted, format!("it needs {bytes} bytes, {why} of {budget}"))
                .with_hint("raise --memory-budget")
        };
        if bytes > budget {
            return Err(no_room("which is more than the whole memory budget"));
        }

        let give_up = Instant::now() + PATIENCE;
        let mut state = self.state.lock();
        loop {
            // The version that this one replaces must serve until then, so a swap may overshoot.
            let outgoing = state.models.get(name).and_then(|model| model.live().map(|live| live.bytes).max());
            if (state.used_bytes - outgoing.unwrap_or(0)).saturating_add(bytes) <= budget {
                state.used_bytes += bytes;
                return Ok(bytes);
            }
            if Instant::now() >= give_up {
                return Err(no_room("and models in use hold the rest of the memory budget"));
            }
            // Room that is about to come free is waited for, unless a long request holds it.
            let waited = state.unloading == 0 || self.changed.wait_for(&mut state, PATIENCE / 30).timed_out();
            if !waited {
                continue;
            }
            if let Some(victim) = state.least_recently_used(name) {
                tracing::info!(model = %victim, needed_by = %name, "evicting");
                state.edit(&victim).want = Want::No;
                self.commit(&mut state);
            } else {
                // What holds the room may be an ensemble whose own load is queued behind this one.
                state.waiting_loads += 1;
                self.start_loaders(&mut state);
                // The end of a sequence is not announced.
                self.changed.wait_for(&mut state, PATIENCE / 300);
                state.waiting_loads -= 1;
            }
        }
    }
}

impl State {
    fn least_recently_used(&self, except: &Name) -> Option<Name> {
        let is_resident = |model: &Tracked| {
            model.is_loading() || model.versions.values().any(|v| v.live.is_some() || v.unloading > 0)
        };
        let last_use = |model: &Tracked| {
            model.live().map(|live| live.model.last_used().map_or(live.since, |at| at.max(live.since))).max()
        };
        (self.models.iter())
            .filter(|(name, model)| *name != except && model.waiters == 0 && !model.is_loading())
            .filter(|(name, _)| !self.callers(name).any(|(_, caller)| is_resident(caller)))
            // A live sequence would keep it in memory, and out of its next step's reach.
            .filter(|(_, model)| !model.live().any(|live| live.model.serving.sequences.any_on(&live.model)))
            .filter_map(|(name, model)| Some((last_use(model)?, name)))
            .min()
            .map(|(_, name)| name.clone())
    }
}
