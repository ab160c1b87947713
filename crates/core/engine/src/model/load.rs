//! Turns what a runtime loaded into a model that is ready to serve.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use infermux_wire::inference::ModelConfig;
use serde_json::Value;

use super::batching::{Plan, Planner};
use super::interface::{Completion, declares_shapes};
use super::{Contract, Entry, Model, warmup};
use crate::run::{Controls, Padder, Runner, sequence_config};
use crate::schedule::{Claim, Scheduler, SequenceRules};
use crate::{Batching, Loaded, ModelSource, Result, Runtime, Serving, Signature, config};

static GENERATION: AtomicU64 = AtomicU64::new(0);

impl Model {
    /// Loads a version, completes its configuration, probes it and warms it up. It blocks.
    pub fn load(runtime: &dyn Runtime, source: &ModelSource, serving: &Arc<Serving>) -> Result<Arc<Self>> {
        let started = Instant::now();
        config::ensure_supported(&source.config)?;
        for warning in config::validate(&source.config)? {
            tracing::warn!(model = %source.name, version = source.version, "{warning}");
        }
        let Loaded { engine: engine_name, signatures: mut real, instances, executor, config, description } =
            runtime.load(source)?;
        let mut config = config.unwrap_or_else(|| source.config.clone());
        let instances = instances.max(1);
        let mut runner = Runner::from(executor);
        let native = runner.native().cloned();
        if declares_shapes(&config) {
            config::ensure_complete(&config)?;
        }
        if real.is_empty() {
            real.push(Signature::default());
        }

        let planner = Planner { source, native: native.as_ref(), serving };
        let plan = planner.plan_configured(&real[0], &mut config)?;
        let mut plans = vec![planner.with_padding(plan, &real[0], &config)?];
        let mut signatures = vec![client_signature(source, &real[0], native.is_some(), &mut config)?];
        for (index, signature) in real.iter().enumerate().skip(1) {
            plans.push(planner.plan(index, signature)?);
            signatures.push(signature.clone());
        }
        config::normalise(&mut config, instances);
        // A service's are its command line, with paths and perhaps secrets, and clients can read this copy.
        if config.backend == "service" {
            config.parameters.clear();
        }

        let batching_summary = summary(&plans, &config, description.as_deref());
        tracing::info!(model = %source.name, version = source.version, batching = batching_summary, "batching settled");
        let mut entries = Vec::new();
        for (index, (plan, signature)) in plans.into_iter().zip(&mut signatures).enumerate() {
            signature.max_batch_size = plan.max_batch_size;
            let fixed_cost = native.as_ref().is_some_and(|native| native.has_fixed_cost(index));
            entries.push(entry(index, plan, &config, (instances, signature.concurrency), fixed_cost));
        }
        let controls = Controls::new(&config, &source.model_dir)?;
        if let Runner::Batch(native) = &mut runner {
            native.configure(&config, &signatures, &source.options);
        }

        let is_cached = is_cached(&config, &signatures, serving);
        let (takes, gives) = match &runner {
            _ if controls.is_some() || is_cached => (false, false),
            Runner::Batch(native) => {
                let passes = entries.iter().all(|it| native.passes_device_tensors(&it.contract));
                (passes, passes)
            }
            Runner::Requests(worker) => {
                let reads_elements = entries.iter().any(|it| it.contract.reads_elements());
                (worker.takes_device_tensors() && !reads_elements, worker.gives_device_tensors())
            }
        };

        let model = Arc::new(Self {
            name: source.name.clone(),
            version: source.version,
            generation: GENERATION.fetch_add(1, Relaxed),
            is_cached,
            takes_device_tensors: takes,
            gives_device_tensors: gives,
            claims: claims(&config, serving)?,
            load_time: OnceLock::new(),
            run_limit: source.run_limit,
            takes_traffic: Default::default(),
            backlog: Default::default(),
            recorder: Default::default(),
            history: Default::default(),
            serving: Arc::clone(serving),
            engine_name,
            config,
            signatures,
            description,
            batching_summary,
            instances,
            entries,
            runner,
            controls,
        });
        warmup::warm_up(&model, &source.model_dir)?;
        model.load_time.get_or_init(|| started.elapsed());
        Ok(model)
    }
}

fn summary(plans: &[Plan], config: &ModelConfig, description: Option<&(dyn Any + Send + Sync)>) -> String {
    // A service's APIs are equals, so any one that batches speaks for it, or failing that a dependency.
    let batching_api = plans.iter().find(|plan| config.backend == "service" && plan.max_batch_size > 0);
    let inner = || {
        let inner = description?.downcast_ref::<Value>()?.pointer("/service/inner_batching")?.as_str()?;
        (!inner.is_empty()).then(|| format!("in each worker: {inner}"))
    };
    batching_api.map(|plan| plan.summary.clone()).or_else(inner).unwrap_or_else(|| plans[0].summary.clone())
}

/// The default signature as clients see it, with the configuration completed to match.
fn client_signature(
    source: &ModelSource,
    real: &Signature,
    is_native: bool,
    config: &mut ModelConfig,
) -> Result<Signature> {
    // A worker's code cannot be inspected, so its configuration, if it has one, is taken on trust.
    let is_inspected = is_native || (config.input.is_empty() && config.output.is_empty());
    let completion = Completion {
        real: is_inspected.then_some(real),
        like_triton: matches!(source.options.batching, Batching::Triton { .. }),
        model_dir: &source.model_dir,
    };
    if !source.options.no_auto_complete {
        completion.add_missing_tensors(config);
    }
    let (inputs, mut outputs) = completion.complete(config)?;
    for output in outputs.iter_mut().filter(|output| output.labels.is_empty()) {
        output.labels = real.output(&output.name).map(|spec| spec.labels.clone()).unwrap_or_default();
    }
    let streams = real.streams || config.model_transaction_policy.as_ref().is_some_and(|it| it.decoupled);
    Ok(Signature { inputs, outputs, streams, ..real.clone() })
}

fn entry(
    index: usize,
    plan: Plan,
    config: &ModelConfig,
    capacity: (usize, usize),
    fixed_cost: bool,
) -> Entry {
    let mut contract =
        if index == 0 { Contract::configured(plan.rows, config) } else { Contract::new(plan.rows) };
    contract.padder = plan.padder;
    contract.is_service = config.backend == "service";
    // Padding and ragged inputs put requests of different costs under one shape.
    let fixed_cost = fixed_cost && matches!(contract.padder, Padder::None) && contract.ragged.is_empty();
    let scheduler = match sequence_config(config).filter(|_| index == 0) {
        Some(sequence) => {
            Scheduler::sequencing(SequenceRules::new(sequence, plan.max_batch_size), capacity, fixed_cost)
        }
        None => Scheduler::batching(index, plan.rules, capacity, fixed_cost),
    };
    Entry { contract, scheduler }
}

fn is_cached(config: &ModelConfig, signatures: &[Signature], serving: &Serving) -> bool {
    if !config.response_cache.as_ref().is_some_and(|cache| cache.enable) {
        return false;
    }
    let obstacle = if serving.cache.is_none() {
        "the server was started without a cache"
    } else if sequence_config(config).is_some() || signatures.iter().any(|signature| signature.streams) {
        "the answers of a sequence or a stream cannot be reused"
    } else {
        return true;
    };
    tracing::warn!(model = config.name, "`response_cache` has no effect: {obstacle}");
    false
}

fn claims(config: &ModelConfig, serving: &Serving) -> Result<Vec<Option<Arc<Claim>>>> {
    let groups = || config.instance_group.iter().filter(|group| !group.passive);
    if groups().all(|group| group.rate_limiter.is_none()) {
        return Ok(Vec::new());
    }
    let Some(limiter) = &serving.limiter else {
        tracing::warn!(
            model = config.name,
            "`rate_limiter` has no effect without --rate-limit=execution_count"
        );
        return Ok(Vec::new());
    };
    let instances =
        groups().flat_map(|group| (0..config::group_size(group)).map(move |_| &group.rate_limiter));
    instances.map(|limits| limits.as_ref().map(|limits| limiter.register(limits)).transpose()).collect()
}
