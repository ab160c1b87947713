//! One loaded version of a model, and the path of a request through it.
//!
//! `admit` checks a request, `driver` queues it under the pure schedulers' decisions, `run` runs its batch,
//! and `pending` ends it. Each holds the `Arc<Model>`, which keeps the version loaded.

mod admit;
mod callees;
mod driver;
mod live_sequences;
mod load;
mod pending;
mod preprocess;
mod run;
mod serving;
mod slot;
mod timer;
mod warmup;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use infermux_model::{
    Interface, ModelSpec, Preprocess, Queue, Request, SequenceId, SequenceKey, SequenceStep, Signature,
};
use infermux_tensor::Name;
use infermux_triton_config::ModelConfig;

pub(crate) use self::callees::Callees;
use self::driver::Scheduler;
use self::pending::Pending;
use self::preprocess::Preprocessor;
use self::run::{Controls, Runner};
pub(crate) use self::serving::Serving;
pub use self::serving::ServingOptions;
use crate::contract::Contract;
use crate::schedule::{Backlog, Claim, CostCurve};
use crate::statistics::{History, LoadCounts, Recorder, Stage, Statistics};

type Job = infermux_model::Job<Pending>;

/// Holding an `Arc` of it pins the version; dropping the last one unloads it.
pub struct Model {
    spec: ModelSpec,
    config: ModelConfig,
    /// Identifies this load among all loads of all models.
    generation: u64,
    load_time: OnceLock<Duration>,
    /// The time after which a batch executor's run is stopped; zero is no limit.
    run_limit: Duration,
    pub(crate) takes_traffic: AtomicBool,
    /// Whether the table has a tap for it.
    pub(crate) is_tapped: AtomicBool,
    /// One for each signature but a preprocessed one.
    entries: Vec<Entry>,
    preprocessor: Option<Arc<Preprocessor>>,
    runner: Runner,
    controls: Option<Controls>,
    /// For each instance, what it holds of the rate limiter. Empty if none holds anything.
    claims: Vec<Option<Arc<Claim>>>,
    /// `None` unless it may call other models.
    callees: Option<Arc<Callees>>,
    backlog: Backlog,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) counts: Arc<LoadCounts>,
    history: parking_lot::Mutex<History>,
    pub(crate) serving: Arc<Serving>,
}

struct Entry {
    contract: Contract,
    scheduler: Scheduler,
}

impl Model {
    pub fn spec(&self) -> &ModelSpec {
        &self.spec
    }

    pub fn name(&self) -> &Name {
        &self.spec.name
    }

    pub fn version(&self) -> i64 {
        self.spec.version
    }

    pub(crate) fn callees(&self) -> Option<&Callees> {
        self.callees.as_deref()
    }

    pub fn engine(&self) -> &str {
        &self.spec.engine
    }

    pub fn platform(&self) -> &str {
        &self.spec.platform
    }

    /// Triton's configuration, completed and normalised, for reporting. Nothing is decided by it.
    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// As clients see them. There is at least one, and the first is the default.
    pub fn signatures(&self) -> &[Signature] {
        &self.spec.signatures
    }

    /// The signatures that take tensors, with their indexes. Those for HTTP bodies alone do not.
    pub fn tensor_signatures(&self) -> impl Iterator<Item = (usize, &Signature)> {
        let has_routes = matches!(self.interface(), Interface::Service(_) | Interface::Chat(_))
            || self.spec.mlflow.is_some();
        self.spec.signatures.iter().enumerate().filter(move |(_, it)| !(has_routes && it.outputs.is_empty()))
    }

    /// What prepares the files of the signature [`ModelSpec::preprocessed`].
    pub fn preprocess(&self) -> Option<&dyn Preprocess> {
        self.preprocessor.as_ref().map(|it| &*it.preprocess)
    }

    pub fn interface(&self) -> &Interface {
        &self.spec.interface
    }

    pub fn batching_summary(&self) -> String {
        self.spec.batching_summary()
    }

    /// Tells this load's counts from those of any other.
    pub fn load_id(&self) -> u64 {
        self.recorder.load_id
    }

    /// Warm-up included.
    pub fn load_time(&self) -> Duration {
        self.load_time.get().copied().unwrap_or_default()
    }

    fn is_warming_up(&self) -> bool {
        self.load_time.get().is_none()
    }

    /// Whether it reads inputs that are on a GPU where they lie. For any other model, they are copied
    /// to the host by the thread that submits them.
    pub fn takes_device_tensors(&self) -> bool {
        self.spec.takes_device_tensors
    }

    /// Whether it can leave on a GPU the outputs that a request allows there.
    pub fn gives_device_tensors(&self) -> bool {
        self.spec.gives_device_tensors
    }

    pub fn is_ready(&self) -> bool {
        (0..self.spec.instances).any(self.readiness())
    }

    fn readiness(&self) -> impl Fn(usize) -> bool {
        |instance| self.runner.request_executor().is_none_or(|executor| executor.is_ready(instance))
    }

    /// The processes that run it, other than the server's own.
    pub(crate) fn process_ids(&self) -> Vec<u32> {
        self.runner.request_executor().map(|executor| executor.process_ids()).unwrap_or_default()
    }

    /// Whether the engine joins its requests' tensors, and so can probe it and stop its runs.
    pub(crate) fn has_batch_executor(&self) -> bool {
        self.runner.batch_executor(0).is_some()
    }

    pub fn row_limit(&self) -> Option<usize> {
        self.spec.row_limit()
    }

    pub fn statistics(&self) -> Statistics {
        let scheduled: usize = self.entries.iter().map(|entry| entry.scheduler.waiting()).sum();
        let scheduled = scheduled + self.preprocessor.as_ref().map_or(0, |it| it.waiting());
        let pending = (scheduled + self.runner.request_executor().map_or(0, |it| it.waiting())) as u64;
        Statistics { pending, ..self.recorder.snapshot() }
    }

    /// With the counts of the loads that this one replaced. As in Triton, metrics carry on through a
    /// reload, and statistics start again.
    pub fn metrics(&self) -> Statistics {
        let mut statistics = self.statistics();
        self.history.lock().add_to(&mut statistics);
        statistics
    }

    /// Different metric tags make different series, which start from zero.
    pub(crate) fn replaces(&self, old: &Self) {
        if self.spec.metric_tags == old.spec.metric_tags {
            *self.history.lock() = old.history.lock().followed_by(&old.counts);
        }
    }

    /// Counts the time from `since` until now towards a front end's stage.
    pub fn record(&self, stage: Stage, since: Instant) {
        self.recorder.stage(stage, since.elapsed());
    }

    pub fn instances(&self) -> usize {
        self.spec.instances
    }

    pub fn cost_curves(&self, signature: usize) -> Vec<CostCurve> {
        self.entries.get(signature).map(|entry| entry.scheduler.cost_curves()).unwrap_or_default()
    }

    pub fn last_used(&self) -> Option<Instant> {
        self.recorder.last_used()
    }

    /// Metrics that the model's own code keeps, as Prometheus text.
    pub async fn own_metrics(&self) -> String {
        match self.runner.request_executor() {
            Some(executor) => executor.metrics().await,
            None => String::new(),
        }
    }

    /// Ends a sequence that has lost a step.
    pub(crate) fn end_sequence(self: &Arc<Self>, key: &SequenceKey) {
        self.entries[0].scheduler.abort(self, key);
    }

    /// The version that should take `request`: this one, unless the request continues a sequence
    /// that began on another. One that `names_version` moves only to an earlier load of that version.
    pub(crate) fn for_request(self: Arc<Self>, request: &Request, names_version: bool) -> Arc<Self> {
        match continued_sequence(request) {
            Some(key) => self.host_of(&key, names_version),
            None => self,
        }
    }

    pub(crate) fn host_of(self: Arc<Self>, key: &SequenceKey, names_version: bool) -> Arc<Self> {
        // Versions that serve side by side may each have a sequence of this id.
        let takes_over = |host: &Arc<Self>| {
            host.generation != self.generation
                && (!names_version || host.spec.version == self.spec.version)
                && !self.entries[0].scheduler.continues(key)
        };
        self.serving.sequences.host(&self.spec.name, key).filter(takes_over).unwrap_or(self)
    }

    /// Whether `request` is a further step of a sequence that is live on this version.
    pub fn continues(&self, request: &Request) -> bool {
        continued_sequence(request).is_some_and(|key| self.entries[0].scheduler.continues(&key))
    }

    /// For a request of the server's own: a model that keeps state, or may have a member that does,
    /// gets a sequence of one step.
    pub fn sequence_of_one(&self) -> Option<SequenceStep> {
        // The id must not collide with a client's, and this range fits every datatype of a correlation
        // control.
        let number = fastrand::u64(1 << 30..1 << 31);
        let id = match &self.controls {
            Some(controls) => controls.own_id(number),
            None if self.spec.is_ensemble() => SequenceId::Number(number),
            None => return None,
        };
        Some(SequenceStep { id, start: true, end: true })
    }
}

fn continued_sequence(request: &Request) -> Option<SequenceKey> {
    request.sequence.as_ref().filter(|step| !step.start).and_then(|_| request.sequence_key())
}

impl Queue for Model {
    fn caller_left(self: Arc<Self>, signature: usize) {
        self.entries[signature].scheduler.caller_left(&self);
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "model '{}' version {}", self.spec.name, self.spec.version)
    }
}
