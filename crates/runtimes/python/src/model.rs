//! A loaded Python model: its instances, as the core sees them.

use std::any::Any;
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel, sync_channel};

use futures_util::future::join_all;
use infermux_engine::{
    Callees, Error, Executor, Job, Loaded, LoadedFiles, ModelSource, Result, Server, Slot, WorkerModel,
    config, environment,
};
use infermux_gpu::{Device, Gpu, Placement};
use infermux_tensor::Name;
use infermux_wire::inference::ModelConfig;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use crate::description::{Description, Progress};
use crate::in_flight::Batch;
use crate::interpreter::Interpreter;
use crate::options::{MAX_WORKERS, PythonOptions};
use crate::reload::Watcher;
use crate::supervisor::{Instance, QUERY_TIMEOUT, STOP_TIMEOUT};
use crate::worker::Restart;
use crate::{default_place, kind_of, metrics};

/// By instance.
type ProcessIds = Arc<Mutex<BTreeMap<usize, u32>>>;

/// Triton's variable. Any value but 1 has a model's workers load one at a time.
const PARALLEL_LOADING: &str = "TRITON_PARALLEL_INSTANCE_LOADING";

/// All that it takes to start a worker for one model.
pub struct Plan {
    pub name: Name,
    pub server: Server,
    pub callees: Arc<Callees>,
    pub options: PythonOptions,
    pub interpreter: Interpreter,
    pub process_ids: ProcessIds,
    pub files: LoadedFiles,
    order: Value,
    placement: Mutex<Placement>,
    arguments: Mutex<Map<String, Value>>,
}

impl Plan {
    fn new(
        source: &ModelSource,
        options: PythonOptions,
        interpreter: Interpreter,
        placement: Placement,
    ) -> Self {
        let absolute = |path| std::path::absolute(path).unwrap_or_else(|_| std::path::PathBuf::from(path));
        let path = if source.format == crate::SERVICE { source.path.clone() } else { absolute(&source.path) };
        let order = json!({
            "kind": kind_of(source.format),
            "source": {
                "name": source.name.as_str(),
                "version": source.version,
                "path": path.to_string_lossy(),
                "model_dir": absolute(&source.model_dir).to_string_lossy(),
                "gpus": infermux_gpu::visible().unwrap_or_default(),
                "auto_complete": !source.options.no_auto_complete,
                "cores": environment::cores(),
                "worker_timeout": options.worker_timeout.map(|limit| limit.as_secs_f64()),
            },
        });
        let (name, server) = (source.name.clone(), source.server.clone());
        Self {
            name,
            callees: Arc::new(Callees::new(server.clone())),
            server,
            options,
            interpreter,
            process_ids: ProcessIds::default(),
            files: source.files.clone(),
            order,
            placement: Mutex::new(placement),
            arguments: Mutex::default(),
        }
    }

    /// What a worker is told to load: its kind, and `Source` in `python/infermux/_worker/model.py`.
    pub fn order(&self, instance: usize, first: bool) -> Value {
        let mut order = self.order.clone();
        let placement = self.placement.lock();
        let (kind, device_id) = match placement.device(instance) {
            Device::Cpu => ("CPU", 0),
            Device::Gpu(id) => ("GPU", id),
            Device::Model => ("MODEL", 0),
        };
        order["source"]["config"] = config::to_json(&placement.config);
        order["source"]["instance_kind"] = kind.into();
        order["source"]["device_id"] = device_id.into();
        order["source"]["instance"] = instance.into();
        order["source"]["first"] = first.into();
        order["source"]["arguments"] = self.arguments.lock().clone().into();
        order
    }

    pub fn gpu(&self, instance: usize) -> Option<&'static Gpu> {
        let Device::Gpu(id) = self.placement.lock().device(instance) else { return None };
        infermux_gpu::gpu(id as i64).ok()
    }

    /// Workers still get the rest of the configuration as it was written, and complete it themselves.
    fn place(&self, placement: &Placement) {
        self.placement.lock().config.instance_group.clone_from(&placement.config.instance_group);
    }

    pub fn set_restart_arguments(&self, restart: &Restart) {
        self.arguments.lock().extend(restart.arguments.clone());
    }
}

struct PythonModel {
    instances: Vec<Instance>,
    /// Disconnects when every instance's task has ended.
    alive: Mutex<Receiver<()>>,
    callees: Arc<Callees>,
    process_ids: ProcessIds,
    has_metrics: bool,
    takes_device_tensors: bool,
    gives_device_tensors: bool,
    _watcher: Option<Watcher>,
}

pub fn load(source: &ModelSource, options: PythonOptions, interpreter: Interpreter) -> Result<Loaded> {
    let auto = default_place(source.format, options.workers.unwrap_or(1));
    let placement = Placement::new(&source.config, auto, infermux_gpu::visible)?;
    let plan = Arc::new(Plan::new(source, options, interpreter, placement.clone()));
    let watcher = plan.options.reload.then(|| Watcher::start(source));
    // Declared before the senders, so that on an error it is dropped after them and its wait ends.
    let mut model;
    let (alive, ended) = sync_channel(0);
    model = PythonModel {
        instances: Vec::new(),
        alive: Mutex::new(ended),
        callees: plan.callees.clone(),
        process_ids: plan.process_ids.clone(),
        has_metrics: false,
        takes_device_tensors: false,
        gives_device_tensors: false,
        _watcher: watcher,
    };
    let mut start = |indexes: std::ops::Range<usize>| {
        let (loaded, loads) = channel();
        let start_one = |index| Instance::start(plan.clone(), index, loaded.clone(), alive.clone());
        model.instances.extend(indexes.map(start_one));
        loads
    };

    // The first says how many there are to be, and may do what must be done only once.
    let first = start(0..1);
    let progress = next_progress(&first)?;
    let (changed, obstacle, wanted) = match &progress {
        Progress::Configured(config) => (config, "", 1),
        Progress::Loaded(loaded) => (&loaded.config, loaded.gpu_obstacle.as_str(), loaded.instances),
    };
    let changed = changed.as_ref().map(|config| config::from_json(&config.to_string())).transpose()?;
    let placement = Placement::new(&as_asked(source, &placement, changed), auto, || {
        let gpus = infermux_gpu::visible()?;
        match obstacle {
            "" => Ok(gpus),
            obstacle => Err(Error::invalid(obstacle)),
        }
    })?;
    placement.report();
    plan.place(&placement);
    let count = placement.instances().or(plan.options.workers).unwrap_or(wanted);
    if !(1..=MAX_WORKERS).contains(&count) {
        return Err(Error::invalid(format!("a model may have 1 to {MAX_WORKERS} workers, not {count}")));
    }
    let is_parallel = std::env::var(PARALLEL_LOADING).ok().is_none_or(|value| matches!(&*value, "" | "1"));
    let others = is_parallel.then(|| start(1..count));
    let description = match progress {
        Progress::Configured(_) => next_load(&first)?,
        Progress::Loaded(description) => *description,
    };
    for index in 1..count {
        match &others {
            Some(loads) => next_load(loads)?,
            None => next_load(&start(index..index + 1))?,
        };
    }
    if description.checks_readiness {
        // The load ends with the hooks' first answers, so that the first probe is already theirs.
        let (asked, all_asked) = sync_channel(0);
        model.instances.iter().for_each(|instance| instance.watch_readiness(asked.clone()));
        drop(asked);
        all_asked.recv().ok();
    }
    model.has_metrics = description.has_metrics;
    let is_on_gpus = model.instances.iter().all(|instance| instance.stager.is_some());
    model.takes_device_tensors = is_on_gpus && description.takes_device_tensors;
    model.gives_device_tensors = is_on_gpus && description.gives_device_tensors;
    for stager in model.instances.iter_mut().filter_map(|instance| instance.stager.as_mut()) {
        stager.uploads = description.takes_device_tensors && description.uploads_inputs;
    }
    Ok(Loaded {
        signatures: description.to_signatures()?,
        engine: description.engine,
        instances: count,
        executor: Executor::Worker(Arc::new(model)),
        config: Some(placement.config),
        description: Some(description.extra)
            .filter(|extra| !extra.is_null())
            .map(|extra| Box::new(extra) as Box<dyn Any + Send + Sync>),
    })
}

fn next_progress(loads: &Receiver<Result<Progress>>) -> Result<Progress> {
    loads.recv().map_err(|_| Error::internal("the server stopped during the load"))?
}

fn next_load(loads: &Receiver<Result<Progress>>) -> Result<Description> {
    loop {
        if let Progress::Loaded(description) = next_progress(loads)? {
            return Ok(*description);
        }
    }
}

/// The configuration as the first worker left it, with the instance groups that the user or the
/// model asked for, and not those that it was `given`.
fn as_asked(source: &ModelSource, given: &Placement, changed: Option<ModelConfig>) -> ModelConfig {
    let mut config = changed.unwrap_or_else(|| given.config.clone());
    if config.instance_group == given.config.instance_group {
        config.instance_group.clone_from(&source.config.instance_group);
    }
    config
}

impl WorkerModel for PythonModel {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        if let Some(instance) = self.instances.get(slot.instance()) {
            instance.run(Batch { slot: Some(Arc::new(slot)), jobs });
        }
    }

    fn is_ready(&self, instance: usize) -> bool {
        self.instances.get(instance).is_some_and(Instance::is_ready)
    }

    fn takes_device_tensors(&self) -> bool {
        self.takes_device_tensors
    }

    fn gives_device_tensors(&self) -> bool {
        self.gives_device_tensors
    }

    fn process_ids(&self) -> Vec<u32> {
        self.process_ids.lock().values().copied().collect()
    }

    fn callees(&self) -> Option<&Callees> {
        Some(&self.callees)
    }

    fn metrics(&self) -> Pin<Box<dyn Future<Output = String> + Send + '_>> {
        Box::pin(async {
            let asked = self.instances.iter().filter(|_| self.has_metrics).map(Instance::metrics);
            metrics::merge(join_all(asked).await.iter().flatten().map(String::as_str))
        })
    }
}

/// Waits for the workers, so that an unload has ended only when their memory is free.
impl Drop for PythonModel {
    fn drop(&mut self) {
        self.instances.clear();
        self.alive.get_mut().recv_timeout(STOP_TIMEOUT + QUERY_TIMEOUT).ok();
    }
}
