//! All models' rollouts and captures: what the engine, the router and the admin routes call.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{fmt, io};

use arc_swap::ArcSwap;
use infermux_engine::{Assignment, Model, ModelView, Server, TrafficPolicy};
use infermux_metrics::Page;
use infermux_model::{ClientContext, Code, Error, Result, Routing};
use infermux_tensor::Name;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;

use crate::capture::Capture;
use crate::content::{identify, stable_hash};
use crate::copies::Host;
use crate::record::Outcome;
use crate::records::Records;
use crate::rollout::Rollout;
use crate::settings::{Settings, Stage};
use crate::status::Status;
use crate::tap::ModelTap;
use crate::trial::Difference;
use crate::{fitness, metrics};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Options {
    /// `--state`
    pub state: Option<PathBuf>,
    /// `--rollout-state`
    pub shared_state: Option<PathBuf>,
    /// The folders and URLs that hold models, in which nothing may be written.
    pub repositories: Vec<PathBuf>,
}

/// How much of clients' requests a status holds.
#[derive(Debug, Clone, Copy)]
pub enum Requests {
    Hidden,
    /// Their ids and times, and no tensors.
    Brief,
    Whole,
}

pub struct Rollouts {
    records: Option<Arc<Records>>,
    repositories: Vec<PathBuf>,
    host: OnceLock<Host>,
    /// Held for the whole of a change.
    settings: Mutex<Settings>,
    models: ArcSwap<Models>,
    /// The models that have a canary now, with their sticky headers.
    canaries: ArcSwap<BTreeMap<Name, Option<Name>>>,
    /// These two spare each request a look at the maps.
    has_canary: AtomicBool,
    has_capture: AtomicBool,
}

#[derive(Default, Clone)]
struct Models {
    rollouts: BTreeMap<Name, Arc<Rollout>>,
    captures: BTreeMap<Name, Arc<Capture>>,
}

impl Rollouts {
    /// Checks the settings, and touches nothing until [`Self::start`].
    pub fn new(options: Options, settings: Settings) -> Result<Self> {
        let rollouts = Self {
            records: Records::new(options.state.as_deref(), options.shared_state.as_deref())?.map(Arc::new),
            repositories: options.repositories,
            host: OnceLock::new(),
            settings: Mutex::default(),
            models: ArcSwap::default(),
            canaries: ArcSwap::default(),
            has_canary: false.into(),
            has_capture: false.into(),
        };
        rollouts.check(&settings)?;
        Ok(Self { settings: Mutex::new(settings), ..rollouts })
    }

    /// Reads the records. It blocks, and comes before the server's start.
    pub fn start(&self, server: Server, tokio: Handle) -> Result<()> {
        self.host.get_or_init(|| Host { server, tokio });
        self.add(&self.settings.lock())
    }

    /// Replaces the settings. `apply` replaces the models' other settings, at a moment when both the old and
    /// the new rollouts hold, so that no version slips through between the two changes. It blocks.
    pub fn configure(&self, new: Settings, apply: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut settings = self.settings.lock();
        self.check(&new)?;
        self.add(&new)?;
        apply()?;
        let mut models = Models::clone(&self.models.load());
        models.rollouts.retain(|name, _| new.rollouts.contains_key(name));
        models.captures.retain(|name, _| new.captures.contains_key(name));
        self.install(models);
        *settings = new;
        Ok(())
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        if let Some(name) = settings.rollouts.keys().next() {
            self.records_for(name)?.check_outside(&self.repositories)?;
        }
        let mut captures = settings.captures.iter();
        captures.try_for_each(|(name, it)| {
            it.to.check_outside(&self.repositories, &format!("`capture.to` of '{name}'"))
        })
    }

    fn records_for(&self, name: &str) -> Result<&Arc<Records>> {
        self.records.as_ref().ok_or_else(|| {
            Error::invalid(format!("model '{name}' has a `rollout`, whose verdicts need a place that lasts"))
                .with_hint("start the server with --state FOLDER or --rollout-state URL")
        })
    }

    fn add(&self, settings: &Settings) -> Result<()> {
        let host = self.host.get().ok_or_else(|| Error::internal("rollouts have not been started"))?;
        let mut models = Models::clone(&self.models.load());
        let (known, new): (Vec<_>, Vec<_>) =
            settings.rollouts.iter().partition(|it| models.rollouts.contains_key(it.0));
        known.into_iter().for_each(|(name, settings)| models.rollouts[name].set_settings(settings.clone()));
        // All at once, since a store that is away takes seconds to fail.
        let started = std::thread::scope(|scope| {
            let threads = new.into_iter().map(|(name, settings)| {
                let start = move || {
                    Rollout::start(
                        name.clone(),
                        settings.clone(),
                        self.records_for(name)?.clone(),
                        host.clone(),
                    )
                };
                std::thread::Builder::new().spawn_scoped(scope, start)
            });
            let join = |thread: io::Result<std::thread::ScopedJoinHandle<'_, _>>| {
                let ended = thread.ok().and_then(|thread| thread.join().ok());
                ended
                    .unwrap_or_else(|| Err(Error::internal("cannot run a thread to read a rollout's record")))
            };
            Vec::from_iter(threads).into_iter().map(join).collect::<Result<Vec<Arc<Rollout>>>>()
        })?;
        models.rollouts.extend(started.into_iter().map(|rollout| (rollout.name.clone(), rollout)));
        for (name, settings) in &settings.captures {
            if models.captures.get(name).is_none_or(|capture| capture.settings != *settings) {
                models.captures.insert(name.clone(), Capture::start(name.clone(), settings.clone())?);
            }
        }
        self.install(models);
        Ok(())
    }

    fn install(&self, models: Models) {
        self.has_capture.store(!models.captures.is_empty(), Relaxed);
        let new = Arc::new(models);
        let old = self.models.swap(new.clone());
        let names: BTreeSet<_> =
            [&old, &new].into_iter().flat_map(|it| it.rollouts.keys().chain(it.captures.keys())).collect();
        if let Some(host) = self.host.get() {
            names.into_iter().for_each(|name| host.server.reassign(name));
        }
        for (name, capture) in &old.captures {
            if new.captures.get(name).is_none_or(|it| !Arc::ptr_eq(it, capture)) {
                capture.close();
            }
        }
    }

    /// Writes the samples that are still in memory. Called once, after the last request.
    pub fn close(&self) {
        let (models, deadline) = (self.models.load(), Instant::now() + FLUSH_TIMEOUT);
        models.captures.values().for_each(|capture| capture.close());
        models.captures.values().for_each(|capture| capture.wait_until_written(deadline));
    }

    /// For each HTTP request. `header` finds a header's value by its name.
    #[inline]
    pub fn client_context<'a>(
        &self,
        header: impl Fn(&str) -> Option<&'a [u8]>,
        id: &str,
    ) -> Option<ClientContext> {
        let routing = self.has_canary.load(Relaxed).then(|| {
            let canaries = self.canaries.load();
            let sticky = canaries
                .values()
                .flatten()
                .filter_map(|name| Some((name.clone(), stable_hash(header(name)?))));
            Arc::new(Routing { sticky: sticky.collect(), version: OnceLock::new() })
        });
        (routing.is_some() || self.has_capture.load(Relaxed))
            .then(|| ClientContext { request_id: id.into(), routing })
    }

    /// Only [`TrafficPolicy::assign`] calls it, so calls do not overlap.
    fn note_canary(&self, name: &Name, sticky_header: Option<Option<Name>>) {
        if self.canaries.load().get(name) != sticky_header.as_ref() {
            let mut canaries = BTreeMap::clone(&self.canaries.load());
            canaries.remove(name);
            canaries.extend(sticky_header.map(|header| (name.clone(), header)));
            let has_canary = !canaries.is_empty();
            self.canaries.store(Arc::new(canaries));
            self.has_canary.store(has_canary, Relaxed);
        }
    }

    /// The models that have a `rollout`.
    pub fn names(&self) -> Vec<Name> {
        self.models.load().rollouts.keys().cloned().collect()
    }

    /// `shown` says how much it holds of the requests on which the versions differ most, if they are kept.
    pub fn status(&self, name: &str, shown: Requests) -> Result<Value> {
        let state = self.rollout(name)?.state();
        let (status, captures) = (Status::of(&state), self.models.load().captures.contains_key(name));
        let mut json = status.to_json(name);
        json["captures"] = captures.into();
        json["differences"] = match shown {
            Requests::Brief if captures => status.differences().iter().map(Difference::brief).collect(),
            Requests::Whole if captures => {
                status.differences().iter().map(|it| Value::clone(&it.json)).collect()
            }
            _ => Value::Null,
        };
        Ok(json)
    }

    /// A few fields of the status, if the model has a `rollout`.
    pub fn summary(&self, name: &str) -> Option<Value> {
        let rollout = self.models.load().rollouts.get(name).cloned()?;
        Some(Status::of(&rollout.state()).summary())
    }

    /// Promotes or rejects the candidate, which must have this `version` and `content` where they are given.
    /// It blocks.
    pub fn order(
        &self,
        name: &str,
        outcome: Outcome,
        version: Option<i64>,
        content: Option<&str>,
    ) -> Result<()> {
        self.rollout(name)?.order(outcome, version, content)
    }

    fn rollout(&self, name: &str) -> Result<Arc<Rollout>> {
        self.models.load().rollouts.get(name).cloned().ok_or_else(|| Self::not_found(name))
    }

    /// The error for a model that has no `rollout`.
    pub fn not_found(name: &str) -> Error {
        Error::new(Code::NotFound, format!("model '{name:.256}' has no rollout"))
            .with_hint("give it a `rollout` table in the file that `infermux serve --config` names")
    }
}

impl TrafficPolicy for Rollouts {
    fn assign(&self, name: &Name, model: &ModelView<'_>, loaded: &[&Arc<Model>]) -> Assignment {
        let models = self.models.load();
        let capture = models.captures.get(name).cloned();
        let (mut assignment, mut stage) = (Assignment::default(), None);
        match models.rollouts.get(name) {
            Some(rollout) if model.has_version_folders => {
                let assigned = rollout.assign(model, loaded, capture.is_some());
                (assignment.versions, assignment.warnings) = (Some(assigned.versions), assigned.warnings);
                stage = assigned.stage;
            }
            Some(rollout) => {
                let warning =
                    Error::invalid("`rollout` has no effect: a lone model or a service is replaced in place")
                        .with_hint("serve a folder of numbered versions");
                rollout.stand_aside(loaded.last().map(|model| model.version()), warning.clone());
                assignment.warnings.push(warning);
            }
            None => {}
        }
        let captured = loaded.last().filter(|_| capture.is_some());
        assignment.warnings.extend(captured.and_then(|model| fitness::capture_warning(model)));
        let canary = stage.as_ref().filter(|tap| tap.stage() != Stage::Shadow);
        self.note_canary(name, canary.map(|tap| tap.settings.sticky_header.clone()));
        Assignment { tap: ModelTap::of(capture, stage), ..assignment }
    }

    fn identify(&self, files: &Path) -> io::Result<String> {
        identify(files)
    }

    fn loaded(&self, name: &Name, version: i64, content: &str) -> Result<()> {
        self.rollout(name).map_or(Ok(()), |rollout| rollout.seed(version, content))
    }

    fn write_metrics(&self, page: &mut Page, is_visible: &dyn Fn(&str) -> bool) {
        let models = self.models.load();
        for (name, rollout) in models.rollouts.iter().filter(|(name, _)| is_visible(name)) {
            metrics::rollout(page, name, &Status::of(&rollout.state()));
        }
        for (name, capture) in models.captures.iter().filter(|(name, _)| is_visible(name)) {
            metrics::capture(page, name, &capture.counts);
        }
    }
}

impl fmt::Debug for Rollouts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rollouts").finish_non_exhaustive()
    }
}
