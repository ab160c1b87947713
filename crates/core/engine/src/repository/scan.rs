//! Compares the files with what is known of them: once at start, and then at every poll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, Result};
use infermux_system::files::Fingerprint;
use infermux_tensor::Name;

use super::catalog::{Location, Origin};
use super::listing::{ConfigSource, Listing};
use super::state::{ModelState, State, Want};
use super::{Loading, Repository};

/// Polling uses at most one part in this many of a core, but never slows to less than half its rate.
const POLL_DUTY: u32 = 50;

/// What scanning one model found.
pub(super) struct ScanResult {
    pub name: Name,
    pub origin: Origin,
    pub listing: Result<Arc<Listing>>,
    pub problem: Option<Error>,
    /// Versions whose files no longer have this fingerprint.
    pub changed: Vec<(i64, Fingerprint)>,
}

impl ModelState {
    /// The fingerprints of the versions that were last loaded, tried or identified.
    fn fingerprints(&self) -> impl Iterator<Item = (i64, Fingerprint)> {
        self.versions.iter().filter(|(_, version)| !version.loading).filter_map(|(&number, version)| {
            let blocked = version.blocked.as_ref().map(|blocked| blocked.fingerprint);
            let live = version.live.as_ref().filter(|live| !live.is_stale).map(|live| live.fingerprint);
            Some((number, blocked.or(live).or(version.content.as_ref().map(|content| content.files))?))
        })
    }
}

impl Repository {
    /// Finds the models and starts their loads.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        self.blocking(Self::first_scan).await?;
        if let Some(interval) = self.options.poll {
            self.spawn("watcher", move |repository| repository.watch(interval))?;
        }
        if let Some(budget) = self.budget() {
            self.spawn("memory-budget", move |repository| repository.measure_workers(budget))?;
        }
        Ok(())
    }

    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(Arc<Self>) + Send + 'static) -> Result<()> {
        let repository = self.clone();
        let spawned = std::thread::Builder::new().name(name.into()).spawn(move || work(repository));
        spawned.map(drop).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
    }

    fn first_scan(self: &Arc<Self>) -> Result<()> {
        let mut catalog = self.catalog.lock();
        let origins = catalog.search(&self.formats);
        if let Some(error) = catalog.error() {
            return Err(error);
        }
        self.review_names(&catalog);
        self.watch_for_renames(&origins);
        match &self.options.loading {
            Loading::Explicit(names) if !names.iter().any(|name| name == "*") => {
                let (names, absent): (Vec<_>, Vec<_>) =
                    names.iter().cloned().partition(|name| origins.contains_key(name));
                for name in absent {
                    let message = format!("failed to load '{name}', model not found in any model repository");
                    if !self.options.skip_absent {
                        return Err(Error::new(Code::NotFound, message));
                    }
                    tracing::error!("{message}");
                }
                let results = self.scan_with_members(names.clone(), &origins);
                self.update(|state| {
                    results.into_iter().for_each(|scanned| state.record(scanned));
                    names.iter().for_each(|name| state.want(name));
                });
            }
            _ => self.refresh(origins, |_| true),
        }
        self.update(|state| state.is_scanned = true);
        Ok(())
    }

    fn watch(self: Arc<Self>, interval: Duration) {
        let mut pause = interval;
        loop {
            std::thread::sleep(pause);
            if self.state.lock().is_stopping {
                return;
            }
            let started = Instant::now();
            let mut catalog = self.catalog.lock();
            let origins = catalog.search(&self.formats);
            self.watch_for_renames(&origins);
            self.refresh(origins, |_| true);
            self.review_names(&catalog);
            drop(catalog);
            self.retry_swaps();
            pause = (started.elapsed() * POLL_DUTY).clamp(interval, interval.saturating_mul(2));
        }
    }

    /// Brings the models that are `in_scope` into line with `origins`, which is all that exist.
    pub(super) fn refresh(
        self: &Arc<Self>,
        origins: BTreeMap<Name, Origin>,
        in_scope: impl Fn(&Name) -> bool,
    ) {
        let gone: Vec<Name> = (self.state.lock().models.iter())
            .filter(|(name, model)| model.origin.is_some() && in_scope(name) && !origins.contains_key(*name))
            .map(|(name, _)| name.clone())
            .collect();
        let results: Vec<_> = (origins.into_iter())
            .filter(|(name, _)| in_scope(name))
            .map(|(name, origin)| self.scan_model(name, origin))
            .filter(|scanned| self.state.lock().is_change(scanned))
            .collect();
        if gone.is_empty() && results.is_empty() {
            return;
        }
        self.update(|state| {
            gone.iter().for_each(|name| state.edit(name).mark_removed());
            for scanned in results {
                let name = scanned.name.clone();
                let is_duplicate = matches!(scanned.origin.location, Location::Ambiguous(..));
                state.record(scanned);
                if is_duplicate && self.options.follows_triton() {
                    state.edit(&name).listing = None;
                }
                if !matches!(self.options.loading, Loading::OnDemand { .. }) {
                    state.edit(&name).want = Want::Yes;
                } else if state.edit(&name).want == Want::Yes {
                    state.want(&name);
                }
            }
        });
    }

    /// Looks at `names`, and at the members of those that are ensembles, unless they serve already.
    pub(super) fn scan_with_members(
        &self,
        mut names: Vec<Name>,
        origins: &BTreeMap<Name, Origin>,
    ) -> Vec<ScanResult> {
        let (mut results, mut seen) = (Vec::new(), BTreeSet::new());
        while let Some(name) = names.pop() {
            let is_serving = self.state.lock().models.get(&name).is_some_and(ModelState::is_serving);
            if let Some(origin) = origins.get(&name).filter(|_| !is_serving && seen.insert(name.clone())) {
                let scanned = self.scan_model(name, origin.clone());
                names.extend(scanned.listing.iter().flat_map(|listing| listing.members()).map(Name::from));
                results.push(scanned);
            }
        }
        results
    }

    fn scan_model(&self, name: Name, origin: Origin) -> ScanResult {
        let (previous, mut changed) = match self.state.lock().models.get(&name) {
            Some(model) => (model.listing.clone(), model.fingerprints().collect()),
            None => (None, Vec::new()),
        };
        let config_name = self.options.config_name.as_deref();
        let source = ConfigSource::Files { config_name, previous: previous.as_deref() };
        let listing = Listing::read(&name, &origin.location, source, &self.formats).map(Arc::new);
        let problem = listing.as_ref().map_or_else(|e| Some(e.clone()), |l| l.problem(&name, &self.formats));
        changed.retain(|(number, known)| {
            listing.as_ref().is_ok_and(|listing| listing.fingerprint(*number).is_ok_and(|now| now != *known))
        });
        ScanResult { name, origin, listing, problem, changed }
    }
}

impl State {
    fn is_change(&self, scanned: &ScanResult) -> bool {
        let Some(model) = self.models.get(&scanned.name) else { return true };
        let is_same = |new: &Arc<Listing>| {
            model.listing.as_ref().is_some_and(|old| old.stamp == new.stamp && old.versions == new.versions)
        };
        !scanned.changed.is_empty()
            || model.origin.as_ref() != Some(&scanned.origin)
            || model.problem != scanned.problem
            || !scanned.listing.iter().all(is_same)
    }

    pub(super) fn record(&mut self, scanned: ScanResult) {
        let ScanResult { name, origin, listing, problem, changed } = scanned;
        let model = self.edit(&name);
        if let Some(error) = problem.as_ref().filter(|_| problem != model.problem) {
            tracing::error!(model = %name, %error, "cannot load");
        }
        model.problem = problem;

        let (old, new) = (model.origin.as_ref().map(|origin| &origin.settings), &origin.settings);
        let mut is_outdated = old.is_some_and(|old| {
            (&old.options, old.instances, old.run_limit) != (&new.options, new.instances, new.run_limit)
        });
        if old.is_some_and(|old| {
            (&old.golden, old.memory, old.allow_swap_pause) != (&new.golden, new.memory, new.allow_swap_pause)
        }) {
            model.clear_failures();
        }
        model.origin = Some(origin);
        // A listing that failed says nothing about the versions, so those that serve carry on.
        if let Ok(listing) = listing {
            is_outdated |= model.listing.as_ref().is_none_or(|old| old.stamp != listing.stamp);
            for (_, version) in model.versions.iter_mut().filter(|(n, _)| !listing.versions.contains_key(n)) {
                (version.blocked, version.failures) = (None, 0);
            }
            model.listing = Some(listing);
        }
        if is_outdated {
            model.outdate();
        }
        // A load of the new files may have ended since the scan read them.
        let still: Vec<_> = model.fingerprints().filter(|known| changed.contains(known)).collect();
        for (number, _) in still {
            model.versions.entry(number).and_modify(|version| version.outdate());
        }
    }
}
