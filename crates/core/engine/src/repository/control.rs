//! Changes that operators ask for while the server runs, and the reports that they read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use infermux_model::{Code, Error, Overrides, Result};
use infermux_tensor::Name;

use super::catalog::{Location, Origin};
use super::listing::{ConfigSource, Listing};
use super::scan::ScanResult;
use super::state::{ModelState, Requester, State, Want};
use super::waiter::Waiter;
use super::{Loading, ModelListEntry, ModelSettings, Repository, VersionState, VersionStatus, overrides};
use crate::statistics::{History, Statistics};

const MAX_NAME_BYTES: usize = 255;
/// Bounded, since an ensemble's golden requests may need the model that asked for the load.
const WAIT_FOR_CALLERS: Duration = Duration::from_secs(10);

impl Repository {
    pub(super) fn check_control(&self, name: &str) -> Result<Name> {
        if !matches!(self.options.loading, Loading::Explicit(_)) {
            return Err(Error::new(
                Code::Unavailable,
                "explicit model load / unload is not allowed if polling is enabled or model control is off",
            )
            .with_hint("start the server with --model-control-mode=explicit"));
        }
        if matches!(name, "" | ".")
            || name.len() > MAX_NAME_BYTES
            || name.contains(['/', '\0'])
            || name.contains("..")
        {
            return Err(Error::invalid(format!("invalid model name '{name:.256}'"))
                .with_hint("a name is one folder's name, with no `/` or `..`"));
        }
        Ok(name.into())
    }

    pub async fn load(self: &Arc<Self>, name: &str, overrides: Overrides) -> Result<()> {
        self.load_for(Requester::Client, self.check_control(name)?, overrides).await
    }

    pub async fn reload(self: &Arc<Self>, name: Name, overrides: Overrides) -> Result<()> {
        self.load_for(Requester::CodeReload, name, overrides).await
    }

    async fn load_for(
        self: &Arc<Self>,
        requester: Requester,
        name: Name,
        overrides: Overrides,
    ) -> Result<()> {
        let loading = name.clone();
        let begin = self.blocking(move |repository| repository.begin_load(requester, &loading, &overrides));
        let failed = |prefix: String, code, cause: Error| {
            Error::new(code, format!("{prefix}: {}", cause.message())).with_any_hint(cause.hint()).redacted()
        };
        let _waiter = begin.await.map_err(|cause| {
            let code = if cause.code() == Code::Internal { Code::Internal } else { Code::InvalidArgument };
            failed(format!("failed to load '{name}', failed to poll from model repository"), code, cause)
        })?;
        let outcome = self.until(|state| state.outcome(&name)).await;
        outcome.map_err(|cause| {
            failed(format!("load failed for model '{name}'"), Code::InvalidArgument, cause)
        })?;
        let callers = self.until(|state| (!state.reloads_a_caller(&name)).then_some(()));
        tokio::time::timeout(WAIT_FOR_CALLERS, callers).await.ok();
        Ok(())
    }

    /// Validates everything before changing the state, so that after a refusal the old version still serves.
    fn begin_load(
        self: &Arc<Self>,
        requester: Requester,
        name: &Name,
        overrides: &Overrides,
    ) -> Result<Option<Waiter>> {
        let config = overrides::parse_config(overrides)?;
        let upload = overrides::write_files(overrides, name)?.map(Arc::new);
        let mut catalog = self.catalog.lock();
        let mut origins = catalog.search(&self.formats);
        self.review_names(&catalog);
        self.watch_for_renames(&origins);
        if requester == Requester::Client {
            self.forget_all_but(&origins.keys().cloned().collect());
        }
        let origin = match (&upload, origins.remove(name)) {
            (Some(upload), _) => {
                let location = Location::Versions {
                    folder: upload.path().join(name),
                    leading_zeros: false,
                    namespace: None,
                };
                Origin { location, settings: catalog.settings_for(name) }
            }
            (None, Some(origin)) => origin,
            (None, None) => {
                return Err(Error::invalid("no folder has that name"));
            }
        };
        let files = ConfigSource::Files { config_name: self.options.config_name.as_deref(), previous: None };
        let source = config.as_ref().map_or(files, ConfigSource::Given);
        let kept = config.is_none().then(|| self.kept_override(name, &origin.location)).flatten();
        let listing = (kept.map_or_else(|| Listing::read(name, &origin.location, source, &self.formats), Ok))
            .and_then(|listing| listing.problem(name, &self.formats).map_or(Ok(listing), Err))
            .inspect_err(|error| tracing::error!(model = %name, %error, "cannot load"))?;

        let mut results = self.scan_with_members(listing.members().map(Name::from).collect(), &origins);
        let listing = Ok(Arc::new(Listing { upload, ..listing }));
        results.push(ScanResult { name: name.clone(), origin, listing, problem: None, changed: Vec::new() });
        Ok(self.update(|state| {
            for scanned in results {
                state.edit(&scanned.name).outdate();
                state.record(scanned);
            }
            state.edit(name).requester = Some(requester);
            state.want(name);
            (requester == Requester::Client).then(|| Waiter::new(self, state, name))
        }))
    }

    /// As in Triton, a client's configuration outlasts plain loads until any of the model's files changes.
    fn kept_override(&self, name: &Name, location: &Location) -> Option<Listing> {
        let old = self.state.lock().models.get(name)?.live().max_by_key(|live| live.since)?.listing.clone();
        let files = old.overridden?;
        let new = Listing::read(name, location, ConfigSource::Given(&old.declared), &self.formats).ok();
        let kept = new.filter(|new| new.overridden == Some(files));
        if kept.is_none() {
            tracing::info!(model = %name, "the repository's files replace the configuration that a client gave");
        }
        kept
    }

    /// Waits first for the loads that clients have asked for, of this model or of an ensemble that calls it.
    pub async fn unload(self: &Arc<Self>, name: &str, dependents: bool) -> Result<()> {
        let name = self.check_control(name)?;
        let is_free = |state: &State| state.models.get(&name).is_none_or(|model| model.waiters == 0);
        while self.update(|state| is_free(state).then(|| state.unload(&name, dependents))).is_none() {
            self.until(|state| is_free(state).then_some(())).await;
        }
        Ok(())
    }

    pub async fn set_models(self: &Arc<Self>, mut specs: Vec<ModelListEntry>) -> Result<()> {
        if self.options.model_list.is_none() {
            return Err(Error::new(Code::FailedPrecondition, "this server's model list cannot be replaced")
                .with_hint("use the tensorflow_model_server command, or --model-control-mode=explicit"));
        }
        let (mut names, mut faults) = (BTreeSet::new(), Vec::new());
        specs.retain(|spec| {
            let is_first = names.insert(spec.name.clone());
            let repeated = || Error::invalid(format!("Illegal to list model {} multiple times", spec.name));
            faults.extend((!is_first).then(repeated));
            is_first
        });
        let listed = specs.clone();
        let replace = self.blocking(move |repository| {
            let mut catalog = repository.catalog.lock();
            let old = std::mem::replace(&mut catalog.specs, listed);
            names.extend(old.iter().map(|spec| spec.name.clone()));
            repository.refresh(catalog.search(&repository.formats), |name| names.contains(name));
            Ok(old)
        });
        let old = replace.await?;

        for spec in &specs {
            let labels = if self.options.allow_unready_labels { &[][..] } else { &spec.labels };
            let fault = self.until(|state| state.availability(&spec.name, labels)).await.err();
            // A model that was listed before, and still does not load, does not fail this change of the list.
            let is_old = || old.iter().any(|old| old.name == spec.name && old.base_path == spec.base_path);
            faults.extend(fault.filter(|fault| fault.code() != Code::Unknown || !is_old()));
        }
        let all: Vec<_> = faults.iter().map(|fault| fault.redacted().to_string()).collect();
        faults.first().map_or(Ok(()), |first| Err(Error::new(first.code(), all.join("; "))))
    }

    pub async fn set_settings(self: &Arc<Self>, settings: BTreeMap<Name, ModelSettings>) -> Result<()> {
        self.blocking(move |repository| {
            let mut catalog = repository.catalog.lock();
            catalog.settings = settings;
            repository.review_names(&catalog);
            // Without polling, only the settings change: no file is looked at again.
            repository.update(|state| {
                let listed = |name: &Name| catalog.specs.iter().any(|spec| spec.name == *name);
                let known = state.models.iter().filter(|(name, _)| !listed(name));
                let results: Vec<_> = known
                    .filter_map(|(name, model)| {
                        let origin = Origin { settings: catalog.settings_for(name), ..model.origin.clone()? };
                        let (listing, problem) = (Ok(model.listing.clone()?), model.problem.clone());
                        Some(ScanResult { name: name.clone(), origin, listing, problem, changed: Vec::new() })
                    })
                    .collect();
                results.into_iter().for_each(|scanned| state.record(scanned));
            });
            Ok(())
        })
        .await
    }

    /// With the server's paths left in, for its own output.
    pub fn report(&self, name: Option<&str>) -> Vec<VersionStatus> {
        let state = self.state.lock();
        if let Some(name) = name {
            let tracked = state.models.get_key_value(name).map(|(name, model)| model.statuses(name));
            return tracked.or_else(|| state.removed.get(name).cloned()).unwrap_or_default();
        }
        let mut rows: Vec<_> = state.models.iter().flat_map(|(name, model)| model.statuses(name)).collect();
        if self.options.follows_triton() {
            rows.extend(state.removed.values().flatten().cloned());
            rows.sort_by(|a, b| a.name.cmp(&b.name));
        }
        rows
    }

    pub fn faults(&self) -> Vec<VersionStatus> {
        self.state.lock().models.iter().flat_map(|(name, model)| model.faults(name)).collect()
    }

    /// The counts of each model, and those of all forgotten ones.
    pub fn histories(&self, is_wanted: impl Fn(&str) -> bool) -> (Vec<(Name, History)>, Statistics) {
        let state = self.state.lock();
        let wanted = state.models.iter().filter(|(name, _)| is_wanted(name));
        let histories = wanted.map(|(name, model)| (name.clone(), model.history.clone())).collect();
        (histories, state.forgotten_counts.clone())
    }

    pub async fn search_stores(self: &Arc<Self>) {
        if matches!(self.options.loading, Loading::Explicit(_)) && self.stored_names.lock().is_some() {
            let _ =
                self.blocking(|repository| Ok(repository.catalog.lock().search(&repository.formats))).await;
        }
    }

    pub fn statuses(self: &Arc<Self>, name: Option<&str>) -> Vec<VersionStatus> {
        // Under explicit control nothing polls, yet the index lists what could be loaded.
        let found = (name.is_none() && matches!(self.options.loading, Loading::Explicit(_))).then(|| {
            let stored = self.stored_names.lock().clone();
            // Held until the removed models are forgotten, so that no load comes in between.
            let mut catalog =
                if stored.is_some() { self.catalog.try_lock() } else { Some(self.catalog.lock()) };
            let searched = || Some(catalog.as_mut()?.search(&self.formats).into_keys().collect());
            let found = BTreeSet::from_iter(stored.or_else(searched).unwrap_or_default());
            if catalog.is_some() {
                self.forget_all_but(&found);
            }
            found
        });
        let mut rows = self.report(name);
        if let Some(mut unlisted) = found {
            rows.iter().for_each(|row| _ = unlisted.remove(&row.name));
            let idle = |name| VersionStatus { name, version: None, state: VersionState::Idle, error: None };
            rows.extend(unlisted.into_iter().map(idle));
            rows.sort_by(|a, b| a.name.cmp(&b.name));
        }
        rows.iter_mut().for_each(|row| row.error = row.error.as_ref().map(Error::redacted));
        rows
    }
}

impl State {
    fn unload(&mut self, name: &Name, dependents: bool) {
        let members = if dependents { self.all_members(name) } else { BTreeSet::new() };
        let model = self.edit(name);
        (model.want, model.problem) = (Want::No, None);
        model.versions.values_mut().for_each(|version| version.error = None);
        // A member leaves when no ensemble that stays calls it; outer ensembles go first.
        while let Some(member) = members.iter().find(|member| {
            self.models.get(*member).is_some_and(|model| model.want == Want::AsMember)
                && self.callers(member).all(|(_, caller)| caller.want == Want::No)
        }) {
            self.edit(member).want = Want::No;
        }
    }

    /// How a requested load ended, once it has.
    fn outcome(&self, name: &Name) -> Option<Result<()>> {
        let absent = ModelState::default();
        let model = self.models.get(name).unwrap_or(&absent);
        let is_fresh = model.live().any(|live| !live.is_stale) && model.failure().is_none();
        (!model.is_loading()).then(|| if is_fresh { Ok(()) } else { Err(model.why_unserved()) })
    }

    /// Whether an ensemble that calls `member`, however indirectly, is still reloading. That resets its
    /// statistics, which must happen before the member's load is answered.
    fn reloads_a_caller(&self, member: &Name) -> bool {
        let mut ensembles = self.ensembles.iter().filter_map(|name| self.models.get_key_value(name));
        ensembles
            .any(|(name, it)| it.is_serving() && it.is_loading() && self.all_members(name).contains(member))
    }

    /// Whether a listed model serves, with its labels, once that is known.
    fn availability(&self, name: &Name, labels: &[(Name, i64)]) -> Option<Result<()>> {
        let absent = ModelState::default();
        let model = self.models.get(name).unwrap_or(&absent);
        let is_ready = |number: i64| model.live().any(|live| live.model.version() == number);
        let error = match labels.iter().find(|(_, number)| !is_ready(*number)) {
            _ if !model.is_serving() => {
                let cause = model.why_unserved();
                Error::new(Code::Unknown, format!("model {name} did not become available: {cause}"))
            }
            None => return Some(Ok(())),
            Some((label, number)) => Error::new(
                Code::FailedPrecondition,
                format!(
                    "Request to assign label '{label}' to version {number} of model {name}, \
                     which is not currently available for inference"
                ),
            ),
        };
        (!model.is_loading()).then_some(Err(error))
    }
}
