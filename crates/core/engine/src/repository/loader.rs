//! Runs queued loads on threads of their own, which last only while there is work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use infermux_model::{Code, Error, LoadedFiles, ModelSource, Result};
use infermux_system::files::Fingerprint;
use infermux_system::storage;
use infermux_tensor::Name;
use infermux_triton_config::Declared;

use super::assignment::Content;
use super::catalog::Location;
use super::format::Choice;
use super::listing::Listing;
use super::outcome::Outcome;
use super::settle::{Observation, RECHECK_INTERVAL};
use super::state::{LiveVersion, ModelState, Requester, State, Want};
use super::{ModelSettings, Repository, retry};
use crate::golden;
use crate::model::{Callees, Model};

const DEFAULT_THREADS: usize = 4;
const MAX_WAITING_THREADS: usize = 256;
/// Graph optimisers recurse deeply.
pub(super) const STACK_BYTES: usize = 16 << 20;
/// How many times the files may change under a load before that is reported.
const MAX_CHANGED_TRIES: u32 = 3;

/// One try at loading a version.
#[derive(Clone)]
pub(super) struct LoadJob {
    pub name: Name,
    pub number: i64,
    pub epoch: u64,
    pub listing: Arc<Listing>,
    pub settings: ModelSettings,
    pub progress: Progress,
    pub measured: Option<(Fingerprint, u64)>,
    /// The traffic policy chooses the model's versions.
    pub is_assigned: bool,
    pub content: Option<Content>,
    /// The server's start or a client waits for it. Nothing waits for a load that a poll began.
    pub is_awaited: bool,
    /// It is among the server's first loads.
    pub is_first: bool,
    /// The version serves, and `--reload` has seen its code edited.
    pub is_edit: bool,
    /// Its configuration names a script's backend, or the version that it replaces is a script.
    pub expects_code: bool,
    /// It is awaited, and an older version could serve in its place.
    pub has_fallback: bool,
}

/// What one load carries from each of its tries to the next.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub observation: Option<Observation>,
    /// Tries under which the files changed.
    changed_tries: u32,
    retries: u32,
}

impl LoadJob {
    pub(super) fn fail(&mut self, error: Error, files: Fingerprint) -> Outcome {
        if !(self.is_first && self.progress.retries < retry::RETRIES_AT_START && retry::may_pass(&error)) {
            return Outcome::Failed(error, files);
        }
        self.progress.retries += 1;
        let pause = retry::pause(self.progress.retries, retry::LONGEST_PAUSE);
        tracing::warn!(model = %self.name, version = self.number, %error, "trying the load again in {pause:?}");
        Outcome::Paused(pause)
    }

    pub(super) fn retry_changed(&mut self) -> Outcome {
        self.progress.changed_tries += 1;
        if self.progress.changed_tries < MAX_CHANGED_TRIES {
            Outcome::Paused(Duration::ZERO)
        } else {
            Outcome::Changing
        }
    }

    /// Whether the load itself changed the files. A script that writes beside itself at every start would
    /// otherwise never load.
    fn wrote_its_own_files(&self, live: &LiveVersion, after: Fingerprint) -> bool {
        live.model.spec().format.is_script()
            && !storage::is_url(self.listing.location.path())
            && (self.progress.changed_tries > 0 || (self.is_awaited && after.code == live.fingerprint.code))
    }
}

impl State {
    /// The first queued load whose members are not loading. In a cycle of ensembles every one
    /// waits for another, so one is let through, to fail.
    fn next_runnable(&self) -> Option<usize> {
        let is_loading = |name: &str| self.models.get(name).is_some_and(ModelState::is_loading);
        let waits = |name: &Name| self.models.get(name).is_some_and(|model| model.members().any(is_loading));
        let is_stuck = self.running_loads == 0 && !self.queue.is_empty();
        self.queue.iter().position(|(name, _)| !waits(name)).or(is_stuck.then_some(0))
    }
}

impl Repository {
    pub(super) fn start_loaders(self: &Arc<Self>, state: &mut State) {
        let limit = if self.options.load_threads == 0 { DEFAULT_THREADS } else { self.options.load_threads };
        let limit = limit + state.waiting_loads.min(MAX_WAITING_THREADS);
        while state.loader_threads < limit.min(state.running_loads + state.queue.len())
            && state.next_runnable().is_some()
        {
            let repository = self.clone();
            let thread = std::thread::Builder::new().name("loader".into()).stack_size(STACK_BYTES);
            if let Err(error) = thread.spawn(move || repository.run_loads()) {
                if !std::mem::replace(&mut state.lacks_threads, true) {
                    tracing::error!(%error, "cannot start a thread to load models");
                    let repository = self.clone();
                    self.tokio.spawn(async move {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                        repository.update(|state| state.lacks_threads = false);
                    });
                }
                return;
            }
            state.loader_threads += 1;
        }
    }

    fn take_job(&self, state: &mut State) -> Option<LoadJob> {
        let is_ready = self.is_ready.load(Ordering::Relaxed);
        loop {
            let (name, number) = state.queue.remove(state.next_runnable()?)?;
            let Some(model) = state.models.get(&name) else { continue };
            if let (Some(origin), Some(listing)) = (&model.origin, &model.listing)
                && let Some(version) = model.versions.get(&number)
                && model.want != Want::No
                && listing.versions.contains_key(&number)
            {
                state.running_loads += 1;
                let has_older = listing.versions.range(..number).next().is_some();
                return Some(LoadJob {
                    name,
                    number,
                    epoch: model.epoch,
                    listing: listing.clone(),
                    settings: origin.settings.clone(),
                    progress: version.progress,
                    measured: version.measured,
                    is_assigned: model.is_assigned(),
                    content: version.content.clone().filter(|_| model.is_assigned()),
                    is_awaited: self.options.poll.is_none() || !is_ready || model.waiters > 0,
                    is_first: !state.has_settled,
                    is_edit: model.requester == Some(Requester::CodeReload) && version.live.is_some(),
                    expects_code: self.formats.is_script(listing.declared.backend())
                        || model.live().any(|live| live.model.spec().format.is_script()),
                    has_fallback: self.options.fall_back && has_older && !(is_ready && model.is_serving()),
                });
            }
            let version = state.edit(&name).versions.entry(number).or_default();
            (version.loading, version.progress) = (false, Progress::default());
        }
    }

    fn run_loads(self: Arc<Self>) {
        let _tokio = self.tokio.enter();
        let next = |state: &mut State| {
            let job = self.take_job(state);
            state.loader_threads -= usize::from(job.is_none());
            job
        };
        let mut has_worked = false;
        while let Some(mut job) = self.update(next) {
            let tries = (job.progress.changed_tries, job.progress.retries);
            let _loading = infermux_system::memory::ModelChange::load();
            let outcome = self.load_complete_files(&mut job);
            let outcome = self.announce(&mut job, outcome);
            has_worked |= !matches!(outcome, Outcome::Paused(_))
                || tries != (job.progress.changed_tries, job.progress.retries);
            self.update(|state| self.finish(state, job, outcome));
            self.evict_excess(&mut self.state.lock());
        }
        let is_last = {
            let mut state = self.state.lock();
            state.needs_trim |= has_worked;
            state.loader_threads == 0 && std::mem::take(&mut state.needs_trim)
        };
        if is_last {
            infermux_system::memory::start_afresh();
        }
    }

    /// Loads a version, and accepts it only if its files have settled and were the same before and after.
    fn load_complete_files(self: &Arc<Self>, job: &mut LoadJob) -> Outcome {
        let files = job.listing.fingerprint(job.number).map_err(|error| {
            Error::new(
                Code::NotFound,
                format!("cannot read version {} of '{}': {error}", job.number, job.name),
            )
        });
        let before = files.as_ref().copied().unwrap_or_default();
        if let Err(error) = retry::check_descriptors().and(files) {
            return job.fail(error, before);
        }

        // An awaited load starts before its files have settled, at the cost of a second load if they change.
        let may_load_early = job.is_awaited && job.progress.observation.is_none();
        let unsettled_for = self.time_to_settle(job, before);
        let is_settled = unsettled_for.is_zero();
        if !is_settled && !may_load_early {
            return match job.has_timed_out() {
                true => Outcome::Changing,
                false => Outcome::Paused(unsettled_for.min(RECHECK_INTERVAL)),
            };
        }
        if job.progress.changed_tries > 0
            || (job.progress.observation.is_some() && !(is_settled && may_load_early))
        {
            match self.relist(job) {
                Ok(false) => {}
                Ok(true) => return Outcome::Paused(Duration::ZERO),
                Err(error) => return job.fail(error, before),
            }
        }

        if let Some(outcome) = self.identify(job, before) {
            return outcome;
        }

        let reservation = match self.reserve_for_swap(job, before.bytes) {
            Ok(reservation) => reservation,
            Err(shortage) if self.pause_for_swap(job, shortage.needed) => {
                return Outcome::Paused(Duration::ZERO);
            }
            Err(shortage) => return Outcome::Refused(shortage, before),
        };
        let loaded = match job.listing.fetch(job.number, self.quiet_period(job, before)) {
            Ok(None) => self.load_once(job, before),
            Ok(Some(copy)) => {
                let local = LoadJob { listing: Arc::new(copy), ..job.clone() };
                self.load_once(&local, before).map_err(|e| job.listing.translate(&local.listing, &e))
            }
            Err(error) if error.code() == Code::Aborted => return job.retry_changed(),
            Err(error) => return Outcome::Unfetched(error, before),
        };
        drop(reservation);
        let after = job.listing.fingerprint(job.number).unwrap_or_default();
        // Only the load itself can tell that a GPU has no room for both versions.
        let lacked_memory = |error: &Error| error.code() == Code::ResourceExhausted && error.is_transient();
        match loaded {
            Err(error) if lacked_memory(&error) && self.pause_for_swap(job, 0) => {
                Outcome::Paused(Duration::ZERO)
            }
            Err(mut error) if after == before => {
                if lacked_memory(&error)
                    && self.state.lock().models.get(&job.name).is_some_and(ModelState::is_serving)
                {
                    error = job.with_pause_hint(error);
                }
                job.fail(retry::check_descriptors().err().unwrap_or(error), before)
            }
            Err(_) => job.retry_changed(),
            Ok(live) if after == before && (is_settled || self.stays_unchanged(job, before)) => {
                Outcome::Loaded(live)
            }
            Ok(live) if is_settled && job.wrote_its_own_files(&live, after) => {
                Outcome::Loaded(LiveVersion { fingerprint: after, ..live })
            }
            Ok(live) => {
                self.abandon(live);
                job.retry_changed()
            }
        }
    }

    fn load_once(self: &Arc<Self>, job: &LoadJob, fingerprint: Fingerprint) -> Result<LiveVersion> {
        let LoadJob { name, number, listing, settings, .. } = job;
        let version_path = listing.versions.get(number).map_or(listing.location.path(), |path| path);
        let choice = self.formats.choose(
            &Declared::clone(&listing.declared).named(name),
            &listing.location,
            version_path,
        )?;
        let (source, callees) = self.source(name, *number, listing, settings, &choice, fingerprint)?;
        let memory = choice.runtime.memory(&choice.format, &choice.path);
        let bytes = self.reserve(job, memory, fingerprint)?;
        tracing::debug!(model = %name, version = number, "loading");
        let preprocess = |spec: &_| self.formats.preprocess(&source, spec);
        let loaded = catch_unwind(AssertUnwindSafe(|| {
            Model::load(choice.runtime, &source, callees, &self.serving, preprocess)
        }))
        .unwrap_or_else(|_| Err(Error::internal("the runtime crashed on this model; the log says where")));
        let classify =
            |error: Error| if choice.runtime.is_transient(&error) { error.transient() } else { error };
        let admitted = loaded.and_then(|model| self.open_to_traffic(model, settings)).map_err(classify);
        let model = admitted.inspect_err(|_| self.update(|state| state.used_bytes -= bytes))?;
        let listing = listing.clone();
        let mut live = LiveVersion {
            model,
            listing,
            fingerprint,
            content: job.content.as_ref().map(|content| content.digest.clone()),
            is_stale: false,
            memory,
            bytes,
            since: Instant::now(),
        };
        match self.charge(job, &mut live) {
            Ok(()) => Ok(live),
            Err(error) => {
                self.abandon(live);
                Err(error)
            }
        }
    }

    /// What a runtime is given for a version whose files are local, with the record of the calls that it makes.
    pub(super) fn source(
        self: &Arc<Self>,
        name: &Name,
        version: i64,
        listing: &Listing,
        settings: &ModelSettings,
        choice: &Choice<'_>,
        files: Fingerprint,
    ) -> Result<(ModelSource, Arc<Callees>)> {
        let folder = listing.versions.get(&version).map_or(listing.location.path(), |path| path).to_owned();
        let filename = choice.path.file_name().filter(|_| choice.path != folder).and_then(|it| it.to_str());
        let filename = filename.unwrap_or(choice.format.filename);
        let model_dir = match &listing.location {
            Location::Lone { path, .. } if path.is_file() => path.parent().unwrap_or(path),
            location => location.path(),
        };
        let mut options = settings.options.clone();
        if let Some(adjust) = self.options.adjust_options {
            adjust(&folder, &mut options)?;
        }
        let (repository, settle) = (self.clone(), self.options.settle);
        let callees = Arc::new(Callees::new(Box::new(move |name, version| {
            repository.table.load().find(name, version).ok()
        })));
        let is_overwritten = move |now: Fingerprint| now.code != files.code && now.age() < settle;
        let source = ModelSource {
            name: name.clone(),
            version,
            format: choice.format,
            model_dir: model_dir.into(),
            path: choice.path.clone(),
            hub_id: listing.hub_id.clone(),
            files: LoadedFiles::new(move || Fingerprint::of(&folder).is_ok_and(is_overwritten)),
            config: listing.declared.for_runtime(name, &choice.format, filename, settings.instances),
            options,
            run_limit: settings.run_limit.unwrap_or(self.options.run_limit),
            export_path: None,
            has_golden: settings.golden.iter().any(|golden| golden.versions.contains(&version)),
            caller: (self.make_caller)(self.clone(), callees.clone()),
        };
        Ok((source, callees))
    }

    pub(super) fn abandon(self: &Arc<Self>, live: LiveVersion) {
        self.discard(live.model);
        self.update(|state| state.used_bytes -= live.bytes);
    }

    /// Runs the golden requests, then marks the version as serving. Before that, a run that hangs fails only
    /// the version.
    fn open_to_traffic(self: &Arc<Self>, model: Arc<Model>, settings: &ModelSettings) -> Result<Arc<Model>> {
        if let Err(error) = golden::verify(&model, &settings.golden) {
            self.discard(model);
            return Err(error);
        }
        model.takes_traffic.store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(model)
    }
}
