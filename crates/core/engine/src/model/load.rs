//! Turns what a runtime loaded into a model that is ready to serve, and builds its `ModelSpec`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use infermux_model::scheduling::{BatchRules, Schedule, Scheduling};
use infermux_model::{
    Calls, Interface, Layout, Loaded, ModelSource, ModelSpec, Preprocess, Reason, Result, Runtime, Signature,
};
use infermux_triton_config::{self as config, Completed, Decisions, Declared};

use super::driver::Scheduler;
use super::run::{Controls, Runner};
use super::{Callees, Entry, Model, Preprocessor, Serving, warmup};
use crate::contract::Contract;
use crate::padding::Padder;
use crate::plan::{DeferredProbe, Plan, Planner};
use crate::schedule::{Claim, Instances};
use crate::statistics::{LoadCounts, Recorder};

static GENERATION: AtomicU64 = AtomicU64::new(0);

impl Model {
    /// Loads a version, probes it and warms it up. It blocks. `callees` are those of `source.caller`.
    pub(crate) fn load(
        runtime: &dyn Runtime,
        source: &ModelSource,
        callees: Arc<Callees>,
        serving: &Arc<Serving>,
        find_preprocess: impl FnOnce(&ModelSpec) -> Result<Option<Arc<dyn Preprocess>>>,
    ) -> Result<Arc<Self>> {
        let started = Instant::now();
        config::ensure_supported(&source.config)?;
        for warning in config::validate(&source.config, &[source.format])? {
            tracing::warn!(model = %source.name, version = source.version, "{warning}");
        }
        let Loaded { engine, executor, mut signatures, interface, instances, config, mlflow } =
            runtime.load(source)?;
        let (mut runner, instances) = (Runner::from(executor), instances.max(1));
        let declared = Declared::after_load(source, config)?;
        if signatures.is_empty() {
            signatures.push(Signature::default());
        }

        if interface.text().is_none() && source.options.text != Default::default() {
            tracing::warn!(model = %source.name, "the settings for text models have no effect on this one");
        }
        if interface.chat().is_none() && source.options.engine != Default::default() {
            tracing::warn!(model = %source.name, "the `engine` table has no effect: this is no language model");
        }

        let (executor, high_priority_first) = (runner.batch_executor(0), serving.high_priority_first);
        let is_deferred = executor.is_some_and(|executor| executor.is_deferred());
        let planner = Planner { source, declared: &declared, executor, instances, high_priority_first };
        let (mut first, max_batch_size) = planner.plan_default(&signatures[0])?;
        let is_padded = planner.add_padding(&mut first, &signatures[0])?;
        let deferred_probe =
            (is_deferred && first.rules.learns).then(|| DeferredProbe::new(source, &signatures[0]));
        // A request executor's code cannot be inspected, so its configuration is taken on trust.
        let (adds_batching, is_inspected) = (first.rules.learns, executor.is_some());
        let decisions = Decisions { max_batch_size, adds_batching, instances, is_inspected };
        let Completed { config, signature, platform, layout, controls, resources, wants_cache, metric_tags } =
            declared.complete(source, &signatures[0], decisions)?;
        signatures[0] = signature;
        let interface = interface.with_columns(&source.options.table, &signatures[0])?;
        let mut plans = vec![first];
        for (index, signature) in signatures.iter().enumerate().skip(1) {
            plans.push(Planner { executor: runner.batch_executor(index), ..planner }.plan(index, signature)?);
        }
        for (signature, plan) in signatures.iter_mut().zip(&plans) {
            signature.max_batch_size = plan.max_batch_size;
        }

        let schedule = |(index, plan): (usize, &Plan)| {
            let batches = || {
                Scheduling::Batches(BatchRules {
                    latency_target: source.options.latency_target,
                    ..plan.rules.clone()
                })
            };
            let sequences = declared.sequence_rules(plan.max_batch_size).filter(|_| index == 0);
            Schedule { rows: plan.rows, scheduling: sequences.map_or_else(batches, Scheduling::Sequences) }
        };
        let is_cached = wants_cache && may_cache(source, &signatures, controls.is_some(), serving);
        let is_padding = plans.iter().any(|plan| !matches!(plan.padder, Padder::None));
        let (takes_device_tensors, gives_device_tensors) = match controls.is_some() || is_cached {
            true => (false, false),
            false => runner.device_tensors(&layout, is_padding, &source.options),
        };
        let mut spec = ModelSpec {
            name: source.name.clone(),
            version: source.version,
            format: source.format,
            schedules: plans.iter().enumerate().map(schedule).collect(),
            reason: reason(&plans, &interface, is_deferred),
            calls: runner.request_executor().map_or(Calls::Never, |executor| executor.calls()),
            preprocessed: None,
            platform,
            engine,
            signatures,
            interface,
            mlflow,
            is_padded,
            layout,
            controls,
            instances,
            resources,
            is_cached,
            takes_device_tensors,
            gives_device_tensors,
            metric_tags,
        };
        let batching = spec.batching_summary();
        tracing::info!(model = %spec.name, version = spec.version, batching, "batching settled");

        if let Some(runner) = &mut runner.batch {
            runner.configure(&spec, &plans, &source.options);
            runner.deferred_probe = deferred_probe;
        }
        let preprocessor = find_preprocess(&spec)?.map(|found| Preprocessor::new(found, &mut spec));
        let recorder = Arc::<Recorder>::default();
        let model = Arc::new(Self {
            preprocessor,
            generation: GENERATION.fetch_add(1, Relaxed),
            entries: plans
                .into_iter()
                .enumerate()
                .map(|(index, plan)| entry(&spec, index, plan, &runner))
                .collect(),
            controls: spec.controls.clone().map(Controls::new),
            claims: claims(&spec, serving)?,
            callees: (spec.calls != Calls::Never).then_some(callees),
            load_time: OnceLock::new(),
            run_limit: source.run_limit,
            is_tapped: false.into(),
            takes_traffic: Default::default(),
            backlog: Default::default(),
            counts: Arc::new(LoadCounts(Arc::clone(&recorder))),
            recorder,
            history: Default::default(),
            serving: Arc::clone(serving),
            spec,
            config,
            runner,
        });
        warmup::warm_up(&model, &source.model_dir)?;
        model.load_time.get_or_init(|| started.elapsed());
        Ok(model)
    }
}

/// A service reports its first batching API, otherwise a dependency's batching. Any other model reports
/// its default signature.
fn reason(plans: &[Plan], interface: &Interface, is_deferred: bool) -> Reason {
    if let Some(text) = interface.text().filter(|_| is_deferred || plans[0].max_batch_size == 0) {
        return Reason::Tokens { max_tokens: text.batch_tokens };
    }
    if interface.chat().is_some() {
        return Reason::InEngine;
    }
    match (interface.service(), plans.iter().find(|plan| plan.max_batch_size > 0)) {
        (Some(_), Some(batching)) => batching.reason.clone(),
        (Some(service), None) if !service.inner_batching.is_empty() => {
            Reason::InWorkers(service.inner_batching.clone())
        }
        _ => plans[0].reason.clone(),
    }
}

fn entry(spec: &ModelSpec, index: usize, plan: Plan, runner: &Runner) -> Entry {
    let layout = if index == 0 { spec.layout.clone() } else { Layout::default() };
    // Padding and ragged inputs put requests of different costs under one shape.
    let fixed_cost = runner.batch_executor(index).is_some_and(|executor| executor.has_fixed_cost(index))
        && matches!(plan.padder, Padder::None)
        && layout.ragged.is_empty();
    let instances = Instances::new(spec.instances, spec.signatures[index].concurrency);
    let Schedule { rows, scheduling } = spec.schedules[index].clone();
    Entry {
        scheduler: Scheduler::new(index, scheduling, instances, &plan.first_runs, fixed_cost),
        contract: Contract {
            rows,
            layout,
            padder: plan.padder,
            is_service: spec.interface.service().is_some(),
        },
    }
}

fn may_cache(source: &ModelSource, signatures: &[Signature], has_sequences: bool, serving: &Serving) -> bool {
    let obstacle = if serving.cache.is_none() {
        "the server was started without a cache"
    } else if has_sequences || signatures.iter().any(|signature| signature.streams) {
        "the answers of a sequence or a stream cannot be reused"
    } else {
        return true;
    };
    tracing::warn!(model = source.name.as_str(), "`response_cache` has no effect: {obstacle}");
    false
}

fn claims(spec: &ModelSpec, serving: &Serving) -> Result<Vec<Option<Arc<Claim>>>> {
    let Some(limiter) = &serving.limiter else {
        if !spec.resources.is_empty() {
            let model = spec.name.as_str();
            tracing::warn!(model, "`rate_limiter` has no effect without --rate-limit=execution_count");
        }
        return Ok(Vec::new());
    };
    spec.resources
        .iter()
        .map(|needs| needs.as_ref().map(|needs| limiter.register(needs)).transpose())
        .collect()
}
