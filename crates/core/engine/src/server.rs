//! What front ends, and models that call other models, ask of the server.

mod counting;
mod nested;
mod registered;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use infermux_access::{Key, Operation};
use infermux_metrics::Page;
use infermux_model::{
    ClientContext, Code, Error, Overrides, Owner, Reply, Request, Result, Runtime, VersionChoice,
};
use infermux_tensor::Name;

pub use self::counting::RequestCount;
use crate::handle::{Binding, ModelHandle};
use crate::model::{Model, Serving};
use crate::repository::{
    Diagnosis, Loading, ModelListEntry, ModelSettings, Readiness, Repository, ServerOptions, VersionStatus,
};

/// Cheap to clone.
#[derive(Clone)]
pub struct Server(pub(crate) Arc<Repository>, pub(crate) Option<Key>);

impl Server {
    /// Loads nothing until [`Self::start`]. Must be called inside a tokio runtime.
    pub fn new(options: ServerOptions, runtimes: Vec<Arc<dyn Runtime>>) -> Self {
        infermux_system::memory::configure(options.memory_limit, options.release_memory);
        Self(Arc::new(Repository::new(options, runtimes, nested::caller)), None)
    }

    /// The server as `key` may know it: other models are refused by name, and left out of lists.
    /// Models that call other models, as ensembles do, still reach them all.
    pub fn seen_by(&self, key: &Key) -> Self {
        Self(self.0.clone(), Some(key.clone()))
    }

    /// The name of the caller's key, to which the sequences, tasks and regions that it begins belong.
    /// `None` on a server without keys.
    pub fn key_name(&self) -> Option<&Name> {
        self.1.as_ref().map(Key::name)
    }

    pub fn sees(&self, model: &str) -> bool {
        self.1.as_ref().is_none_or(|key| key.covers(model))
    }

    /// Fails for a key that may not use `model`.
    pub fn authorize_model(&self, model: &str) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), |key| key.authorize_model(model))
    }

    /// Fails for a key that is limited to some models.
    pub fn authorize_every_model(&self) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), Key::authorize_every_model)
    }

    /// Admits one more message of a stream, under the key's current scopes and rate.
    pub fn readmit(&self) -> Result<()> {
        self.1.as_ref().map_or(Ok(()), |key| key.admit(Operation::Infer).map_err(|refusal| refusal.error))
    }

    /// Waits until every target has files, or for `timeout`. It comes before [`Self::start`].
    pub async fn wait_for_targets(&self, timeout: Duration) {
        self.0.wait_for_targets(timeout).await;
    }

    /// Finds the models and begins to load them. Fails only if a target cannot be read.
    pub async fn start(&self) -> Result<()> {
        self.0.start().await
    }

    /// Comes right after [`Self::start`]. If the start used a store's cache, and nothing polls, the store's
    /// models are scanned once more when it answers.
    pub fn catch_up_with_stores(&self) -> Result<()> {
        self.0.catch_up_with_stores()
    }

    /// Returns when no load is queued or running. A load that waits for a retry does not count.
    pub async fn settled(&self) {
        self.0.settled().await;
    }

    /// Makes the server unready for good. It goes on answering.
    pub fn drain(&self) {
        self.0.is_draining.store(true, Ordering::Relaxed);
    }

    /// Refuses the start of any further sequence. Those that are live go on.
    pub fn refuse_new_sequences(&self) {
        self.0.serving.sequences.close();
    }

    /// How many sequences wait for their clients' further steps.
    pub fn unfinished_sequences(&self) -> usize {
        self.0.serving.sequences.unfinished()
    }

    /// Unloads every model, each after its last request.
    pub async fn stop(&self) {
        self.drain();
        self.0.stop().await;
    }

    /// Finds the version to send a request to. If models load on demand, this may wait for the load.
    ///
    /// It is apart from [`Self::infer`] because decoding a request needs that version's signature. It may
    /// give a canary, so use [`Self::model`] to describe a model.
    pub async fn resolve(&self, name: &str, version: &VersionChoice) -> Result<ModelHandle> {
        Ok(self.resolve_unrouted(name, version).await?.routed(version, &ClientContext::current))
    }

    /// As [`Self::resolve`], but never gives a canary.
    pub async fn resolve_unrouted(&self, name: &str, version: &VersionChoice) -> Result<ModelHandle> {
        let mut found = self.model(name, version).await;
        if let (Err(_), Some((_, short))) = (&found, name.split_once('/')) {
            found = answer_to(name, Box::pin(self.model(short, version)).await).map_or(found, Ok);
        }
        self.handle(found, name, version)
    }

    /// As [`Self::resolve`], but never loads, and never gives a canary.
    pub fn resolve_ready(&self, name: &str, version: &VersionChoice) -> Result<ModelHandle> {
        let mut found = self.ready_model(name, version);
        if let (Err(_), Some((_, short))) = (&found, name.split_once('/')) {
            found = answer_to(name, self.ready_model(short, version)).map_or(found, Ok);
        }
        self.handle(found, name, version)
    }

    fn handle(&self, found: Result<Arc<Model>>, name: &str, version: &VersionChoice) -> Result<ModelHandle> {
        let (model, binding) = match (found, version) {
            (Ok(model), VersionChoice::Number(_)) => (model, Binding::SameVersion),
            (Ok(model), _) => (model, Binding::AnyVersion),
            (Err(error), &VersionChoice::Number(number)) if self.sees(name) => {
                match self.0.serving.sequences.version(name, number, self.key_name()) {
                    Some(model) => (model, Binding::Retired(error)),
                    None => return Err(error),
                }
            }
            (Err(error), _) => return Err(error),
        };
        let is_tapped = model.is_tapped.load(Ordering::Relaxed);
        let tap = if is_tapped { self.0.table.load().tap(model.name()) } else { None };
        Ok(ModelHandle { model, binding, tap, is_routed: false })
    }

    /// Checks a request, and answers it from the cache, runs it or queues it. Every API, ensemble and
    /// calling model comes through here. The request belongs to this view's key, if it has one.
    pub fn infer(&self, model: &ModelHandle, mut request: Request) -> Reply {
        if let Some(key) = self.key_name() {
            request.owner = Owner::Key(key.clone());
        }
        match model.binding {
            Binding::Final => model.submit(request),
            Binding::AnyVersion | Binding::SameVersion if request.sequence.is_none() => model.submit(request),
            _ => match model.clone().for_request(&request) {
                Ok(host) => host.submit(request),
                Err(error) => Reply::ready(Err(error)),
            },
        }
    }

    /// A version to describe. If models load on demand, this may wait for the load.
    pub async fn model(&self, name: &str, version: &VersionChoice) -> Result<Arc<Model>> {
        match self.ready_model(name, version) {
            // A transient error means that a swap has paused the model.
            Err(error)
                if error.is_transient() || (error.code() == Code::NotFound && self.loads_on_demand()) =>
            {
                // Boxed, so that every request's future does not carry room for this rare path.
                Box::pin(self.0.load_on_demand(name, version))
                    .await
                    .map_err(|error| self.without_secret_hint(name, error))
            }
            found => found,
        }
    }

    /// As [`Self::model`], but never loads.
    pub fn ready_model(&self, name: &str, version: &VersionChoice) -> Result<Arc<Model>> {
        self.authorize_model(name)?;
        self.0.table.load().find(name, version).map_err(|error| self.without_secret_hint(name, error))
    }

    /// The model that serves as the version that `status` is about.
    pub fn model_of(&self, status: &VersionStatus) -> Option<Arc<Model>> {
        self.ready_model(&status.name, &VersionChoice::Number(status.version?)).ok()
    }

    /// The hint for an unknown name suggests another model, which a limited key may not know of.
    #[cold]
    fn without_secret_hint(&self, name: &str, error: Error) -> Error {
        let is_secret = self.1.as_ref().is_some_and(Key::is_limited) && !self.0.table.load().has(name);
        if is_secret { Error::new(error.code(), error.message()) } else { error }
    }

    /// Of the models that are ready or not, in no order.
    pub fn model_names(&self) -> Vec<Name> {
        self.0.table.load().names().filter(|name| self.sees(name)).cloned().collect()
    }

    /// By name, then by rising version.
    pub fn ready_models(&self) -> Vec<Arc<Model>> {
        let mut models: Vec<_> = self.0.table.load().models().cloned().collect();
        models.retain(|model| self.sees(model.name()));
        models.sort_by(|a, b| (a.name(), a.version()).cmp(&(b.name(), b.version())));
        models
    }

    /// Whether `model` takes the requests for its name that name no version.
    pub fn is_default(&self, model: &Model) -> bool {
        let default = self.ready_model(model.name(), &VersionChoice::Latest);
        default.is_ok_and(|default| default.version() == model.version())
    }

    /// False only while a run will not stop, or after a fault that needs a restart. Draining does not count:
    /// a restart then would cut off the requests being finished.
    pub fn is_live(&self) -> bool {
        infermux_system::watchdog::is_healthy(Instant::now())
    }

    pub fn is_ready(&self) -> bool {
        let table = self.0.table.load();
        let mut answering = table.models().map(|model| model.is_ready()).peekable();
        let has_workers = match self.0.options.readiness {
            Readiness::AnyModel => answering.peek().is_none() || answering.any(|is_ready| is_ready),
            Readiness::EveryModel => answering.all(|is_ready| is_ready),
            Readiness::Always => true,
        };
        has_workers && self.0.is_ready.load(Ordering::Relaxed) && !self.is_draining() && self.is_live()
    }

    pub fn is_draining(&self) -> bool {
        self.0.is_draining.load(Ordering::Relaxed)
    }

    pub fn loads_on_demand(&self) -> bool {
        matches!(self.0.options.loading, Loading::OnDemand { .. })
    }

    /// Whether clients may load and unload models, and the key, if there is one, is an admin's.
    pub fn may_control(&self) -> bool {
        matches!(self.0.options.loading, Loading::Explicit(_)) && self.1.as_ref().is_none_or(Key::is_admin)
    }

    pub(crate) fn serving(&self) -> &Arc<Serving> {
        &self.0.serving
    }

    /// Every version handled so far, by name and then highest first. Errors hold no server path.
    pub fn statuses(&self, name: Option<&str>) -> Vec<VersionStatus> {
        self.seen(self.0.statuses(name))
    }

    fn seen(&self, mut statuses: Vec<VersionStatus>) -> Vec<VersionStatus> {
        statuses.retain(|status| self.sees(&status.name));
        statuses
    }

    /// Brings [`Self::statuses`] up to date with the stores, where nothing polls them.
    pub async fn search_stores(&self) {
        self.0.search_stores().await;
    }

    /// The statuses with their errors in full, server paths included. Never for clients.
    pub fn report(&self) -> Vec<VersionStatus> {
        self.0.report(None)
    }

    /// The models and versions whose present files do not load, whether or not older ones serve.
    pub fn faults(&self) -> Vec<VersionStatus> {
        self.seen(self.0.faults())
    }

    /// The settings that have no effect, by the name that they were given for.
    pub fn warnings(&self) -> BTreeMap<Name, Vec<Error>> {
        let mut warnings = self.0.warnings();
        warnings.retain(|name, _| self.sees(name));
        for (name, errors) in &mut warnings {
            *errors = errors.drain(..).map(|error| self.without_secret_hint(name, error)).collect();
        }
        warnings
    }

    /// Loads or reloads a model and returns when that has ended. On failure the old one keeps serving.
    pub async fn load(&self, name: &str, overrides: Overrides) -> Result<()> {
        self.authorize_model(name)?;
        // A configuration or files of the caller's own could call any other model.
        if overrides.config.is_some() || !overrides.files.is_empty() {
            self.authorize_every_model()?;
        }
        self.0.load(name, overrides).await
    }

    /// All that is wrong with a model's files. It blocks. One that `has_failed` is loaded again, to compare
    /// its tensors with those configured.
    pub fn diagnose(&self, name: &Name, has_failed: bool) -> Diagnosis {
        self.0.diagnose(name, has_failed)
    }

    /// Takes a model out of service; running requests finish. With `dependents`, the members that
    /// were loaded only for it leave too. An unknown name is no error.
    pub async fn unload(&self, name: &str, dependents: bool) -> Result<()> {
        self.authorize_model(name)?;
        self.0.unload(name, dependents).await
    }

    /// Replaces the model list, and returns when each model in it serves or has failed. Every entry
    /// takes effect on its own; the error names those that could not.
    pub async fn set_models(&self, models: Vec<ModelListEntry>) -> Result<()> {
        self.0.set_models(models).await
    }

    /// Has the traffic policy assign a model's versions and tap again.
    pub fn reassign(&self, name: &Name) {
        self.0.reassign(name);
    }

    /// Adds the traffic policy's metrics.
    pub fn write_traffic_metrics(&self, page: &mut Page) {
        if let Some(policy) = &self.0.options.traffic {
            policy.write_metrics(page, &|name| self.sees(name));
        }
    }

    /// Replaces the per-model settings. Only models whose batching or instances change are reloaded.
    pub async fn set_settings(&self, settings: BTreeMap<Name, ModelSettings>) -> Result<()> {
        self.0.set_settings(settings).await
    }
}

/// `model`, if clients may call it `OWNER/NAME`: it takes text, and is not known to have another owner.
fn answer_to(hub_id: &str, model: Result<Arc<Model>>) -> Option<Arc<Model>> {
    let is_meant = |id: Option<&str>| id.is_none_or(|id| id.eq_ignore_ascii_case(hub_id));
    model.ok().filter(|model| model.interface().takes_text() && is_meant(model.interface().hub_id()))
}
