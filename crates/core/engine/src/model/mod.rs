//! One loaded version of a model: the door through which every request enters the core.

mod batching;
mod contract;
mod interface;
mod labels;
mod load;
mod probe;
mod samples;
mod warmup;

use std::any::Any;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use contract::{Contract, Measure, RowRule, names, spell};
use infermux_tensor::Name;
use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_config::SchedulingChoice::DynamicBatching;
pub(crate) use interface::{are_compatible, declares_shapes, mismatches, read_model_file};
pub(crate) use samples::{check_size, floats, generate};

use crate::request::SequenceKey;
use crate::run::{Controls, Runner};
use crate::schedule::{Backlog, Claim, Scheduler};
use crate::statistics::{History, Recorder};
use crate::{
    ApiKind, Callees, Code, CostCurve, Error, Job, ModelSpan, Outcome, Owner, Reply, Request, Responder,
    Result, SequenceId, SequenceStep, Serving, Signature, Stage, Statistics,
};

/// Holding an `Arc` of it pins the version; dropping the last one unloads it.
pub struct Model {
    name: Name,
    version: i64,
    /// Tells this load from every other, of any model.
    generation: u64,
    engine_name: String,
    config: ModelConfig,
    signatures: Vec<Signature>,
    description: Option<Box<dyn Any + Send + Sync>>,
    batching_summary: String,
    load_time: std::sync::OnceLock<Duration>,
    is_cached: bool,
    /// Past this a native run is stopped; zero is never.
    pub(crate) run_limit: Duration,
    pub(crate) takes_traffic: std::sync::atomic::AtomicBool,
    takes_device_tensors: bool,
    gives_device_tensors: bool,
    pub(crate) instances: usize,
    /// One for each signature.
    pub(crate) entries: Vec<Entry>,
    pub(crate) runner: Runner,
    pub(crate) controls: Option<Controls>,
    /// For each instance, what it holds of the rate limiter. Empty if none holds anything.
    pub(crate) claims: Vec<Option<Arc<Claim>>>,
    pub(crate) backlog: Backlog,
    pub(crate) recorder: Arc<Recorder>,
    history: parking_lot::Mutex<History>,
    pub(crate) serving: Arc<Serving>,
}

pub(crate) struct Entry {
    pub contract: Contract,
    pub scheduler: Scheduler,
}

impl Model {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn version(&self) -> i64 {
        self.version
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn callees(&self) -> Option<&Callees> {
        match &self.runner {
            Runner::Batch(_) => None,
            Runner::Requests(worker) => worker.callees(),
        }
    }

    pub fn engine(&self) -> &str {
        &self.engine_name
    }

    pub fn platform(&self) -> &str {
        if self.config.platform.is_empty() { &self.config.backend } else { &self.config.platform }
    }

    /// Completed and normalised.
    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// As clients see them. There is at least one, and the first is the default.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// With their indexes, and less those of a service that only its own HTTP routes can call.
    pub fn tensor_signatures(&self) -> impl Iterator<Item = (usize, &Signature)> {
        let is_service = self.config.backend == "service";
        self.signatures.iter().enumerate().filter(move |(_, it)| !(is_service && it.outputs.is_empty()))
    }

    /// What the runtime put in [`crate::Loaded::description`], if it is a `T`.
    pub fn description<T: Any>(&self) -> Option<&T> {
        self.description.as_ref()?.downcast_ref()
    }

    /// Whether and how the default signature batches, and why, in a few words.
    pub fn batching_summary(&self) -> &str {
        &self.batching_summary
    }

    /// Warm-up included.
    pub fn load_time(&self) -> Duration {
        self.load_time.get().copied().unwrap_or_default()
    }

    pub(crate) fn is_warming_up(&self) -> bool {
        self.load_time.get().is_none()
    }

    /// Whether it reads inputs that are on a GPU where they lie. For any other model, they are copied
    /// to the host by the thread that submits them.
    pub fn takes_device_tensors(&self) -> bool {
        self.takes_device_tensors
    }

    /// Whether it can leave on a GPU the outputs that a request allows there.
    pub fn gives_device_tensors(&self) -> bool {
        self.gives_device_tensors
    }

    pub fn is_ready(&self) -> bool {
        (0..self.instances).any(self.readiness())
    }

    pub(crate) fn readiness(&self) -> impl Fn(usize) -> bool {
        |instance| match &self.runner {
            Runner::Batch(_) => true,
            Runner::Requests(worker) => worker.is_ready(instance),
        }
    }

    /// The most rows that a request to the default signature may have, if there is a limit.
    pub fn row_limit(&self) -> Option<usize> {
        match self.entries.first()?.contract.rows {
            RowRule::AtMost(limit) => Some(limit),
            RowRule::None | RowRule::Lenient => None,
        }
    }

    pub fn statistics(&self) -> Statistics {
        let pending = self.entries.iter().map(|entry| entry.scheduler.waiting() as u64).sum();
        Statistics { pending, ..self.recorder.snapshot() }
    }

    /// With the counts of the loads that this one replaced. As in Triton, metrics carry on through a
    /// reload, and statistics start again.
    pub fn metrics(&self) -> Statistics {
        let mut statistics = self.statistics();
        self.history.lock().add_to(&mut statistics);
        statistics
    }

    /// Other tags make other series, which start from zero.
    pub(crate) fn replaces(&self, old: &Self) {
        if self.config.metric_tags == old.config.metric_tags {
            *self.history.lock() = old.history.lock().followed_by(&old.recorder);
        }
    }

    /// Counts the time from `since` until now towards a front end's stage.
    pub fn record(&self, stage: Stage, since: Instant) {
        self.recorder.stage(stage, since.elapsed());
    }

    pub fn instances(&self) -> usize {
        self.instances
    }

    pub fn cost_curves(&self, signature: usize) -> Vec<CostCurve> {
        self.entries.get(signature).map(|entry| entry.scheduler.cost_curves()).unwrap_or_default()
    }

    pub fn last_used(&self) -> Option<Instant> {
        self.recorder.last_used()
    }

    /// Metrics that the model's own code keeps, as Prometheus text.
    pub async fn own_metrics(&self) -> String {
        match &self.runner {
            Runner::Batch(_) => String::new(),
            Runner::Requests(worker) => worker.metrics().await,
        }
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
                && (!names_version || host.version == self.version)
                && !self.entries[0].scheduler.continues(key)
        };
        self.serving.sequences.host(&self.name, key).filter(takes_over).unwrap_or(self)
    }

    /// Whether `request` is a further step of a sequence that is live on this version.
    pub fn continues(&self, request: &Request) -> bool {
        continued_sequence(request).is_some_and(|key| self.entries[0].scheduler.continues(&key))
    }

    /// For a request of the server's own: a model that keeps state, or may have a member that does,
    /// gets a sequence of one step.
    pub fn sequence_of_one(&self) -> Option<SequenceStep> {
        // Ids are shared with the clients of the version that serves, and this range fits any control.
        let number = fastrand::u64(1 << 30..1 << 31);
        let id = match &self.controls {
            Some(controls) => controls.own_id(number),
            None if self.platform() == "ensemble" => SequenceId::Number(number),
            None => return None,
        };
        Some(SequenceStep { id, start: true, end: true })
    }

    /// Checks a request, and answers it from the cache, runs it or queues it.
    pub(crate) fn submit(self: &Arc<Self>, mut request: Request) -> Reply {
        let mut span = ModelSpan::begin(self, &mut request);
        let is_internal = !request.callers.is_empty();
        let admitted = self.admit(request, &mut span);
        if is_internal && let Err(error) = &admitted {
            self.recorder.requests.add(ApiKind::Internal, error.code().http_status());
        }
        if let Some(span) = span {
            span.end(self, admitted.as_ref().map_or_else(Outcome::Refused, |_| Outcome::Cached));
        }
        admitted.unwrap_or_else(|error| Reply::ready(Err(error)))
    }

    /// Whether to take a request that one of its own waits for, and leave a deadlock to the request's
    /// `waiter`. That knows only of the instances of a `model.py`: a service's threads, a sequence, the
    /// order of answers or the rate limiter could keep the request waiting with an instance free.
    #[cold]
    fn may_reenter(&self, request: &Request) -> bool {
        if self.platform() == "ensemble" {
            // A `model.py` names each of its callers once, so more is a loop of ensembles alone.
            let visits = request.callers.iter().filter(|name| **name == self.name).count();
            return visits == 1 && request.sequence.is_none();
        }
        let keeps_order =
            matches!(&self.config.scheduling_choice, Some(DynamicBatching(rules)) if rules.preserve_ordering);
        self.config.backend == "python" && self.controls.is_none() && self.claims.is_empty() && !keeps_order
    }

    /// Takes `span` if the request goes on to a scheduler.
    fn admit(self: &Arc<Self>, mut request: Request, span: &mut Option<Box<ModelSpan>>) -> Result<Reply> {
        let (Some(entry), Some(signature)) =
            (self.entries.get(request.signature), self.signatures.get(request.signature))
        else {
            return Err(Error::invalid(format!(
                "model '{}' has no signature {}",
                self.name, request.signature
            )));
        };
        if request.callers.contains(&self.name) && !self.may_reenter(&request) {
            let path = request.callers.join(" -> ");
            return Err(Error::invalid(format!(
                "model '{0}' would wait for itself: {path} -> {0}",
                self.name
            ))
            .with_hint(
                "a request cannot call back into a service, or into a model with sequences, \
                 `preserve_ordering` or rate-limiter resources",
            ));
        }
        if !self.takes_device_tensors {
            request.move_to_host()?;
        }
        if !self.gives_device_tensors {
            request.device_outputs = Default::default();
        }
        let mut measure = entry.contract.check(&self.name, signature, &request)?;
        if let Some(controls) = &self.controls {
            if request.owner == Owner::Several && request.sequence.is_some() {
                return Err(ownerless_step(&self.name));
            }
            controls.check(&self.name, &mut request, &measure)?;
        }
        // A call from a batch of one key's requests is known to be that key's.
        if request.owner != Owner::Nobody
            && self.callees().is_some_and(Callees::reach_sequences)
            && !measure.runs_alone()
        {
            let mut hasher = DefaultHasher::new();
            (measure.shape, &request.owner).hash(&mut hasher);
            measure.shape = hasher.finish();
        }

        let now = Instant::now();
        let mut cache_key = None;
        // It may pass a sequence on to other models, whose state the cache knows nothing of.
        let is_stateful = || request.sequence.is_some() && self.callees().is_some();
        if let Some(cache) = self.serving.cache.as_ref().filter(|_| self.is_cached && !is_stateful()) {
            cache_key = cache.key(self.generation, self.callees().map_or(0, Callees::stamp), &request);
            if let Some(response) = cache_key.as_ref().and_then(|key| cache.get(key)) {
                self.recorder.cache_hit(now, Instant::now());
                if !request.callers.is_empty() {
                    self.recorder.requests.add(ApiKind::Internal, 200);
                }
                return Ok(Reply::ready(Ok(response)));
            }
            self.recorder.cache_miss(now.elapsed());
        }
        if request.callers.is_empty() {
            request.sequence.as_ref().map_or(Ok(()), |step| self.serving.sequences.admit(step))?;
            let admitted = self.backlog.check(&self.name, measure.bytes);
            admitted.inspect_err(|error| self.recorder.failure(error, false, Duration::ZERO))?;
        }

        entry.contract.reshape_inputs(&mut request.payload)?;
        if let Some(waiter) = &mut request.waiter
            && let Some(callees) = self.callees().filter(|_| self.platform() != "ensemble")
        {
            *waiter = waiter.queued(callees.id(), self.instances);
        }
        let (mut responder, mut reply) = Responder::new(self, &request, measure, now);
        if let Some(pending) = &mut responder.0 {
            (pending.cache_key, pending.span) = (cache_key, span.take());
        }
        let signature = request.signature;
        if entry.scheduler.submit(self, Job { request, responder }, measure, now) {
            reply.waits_in(Arc::downgrade(self), signature);
        }
        Ok(reply)
    }
}

fn continued_sequence(request: &Request) -> Option<SequenceKey> {
    request.sequence.as_ref().filter(|step| !step.start).and_then(|_| request.sequence_key())
}

#[cold]
fn ownerless_step(model: &str) -> Error {
    let message = format!(
        "a step of a sequence of model '{model}' was sent on behalf of several API keys at once, and a \
         sequence belongs to one"
    );
    Error::new(Code::Unavailable, message)
        .with_hint("try again; the calling model avoids this by passing `trace=request.trace()`")
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "model '{}' version {}", self.name, self.version)
    }
}
