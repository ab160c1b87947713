//! The workers of one loaded model, as the core sees them.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::time::Duration;

use futures_util::future::join_all;
use infermux_gpu::Gpu;
use infermux_model::{Calls, Job, LoadedFiles, ModelCaller, RequestExecutor, Result, Slot};
use infermux_tensor::Name;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use crate::description::{Description, Loads};
use crate::in_flight::Batch;
use crate::metrics;
use crate::supervisor::{Instance, QUERY_TIMEOUT, STOP_TIMEOUT};

/// What a runtime runs in its workers.
pub trait Program: Send + Sync {
    /// Names it in errors: `the Python interpreter`.
    fn name(&self) -> &str;

    /// Three arguments are appended: the descriptors of the jobs socket, the control socket and the
    /// journal. It may block.
    fn command(&self) -> Result<Command>;

    /// The first message to a worker. `first` is false for a replacement, and `arguments` are those
    /// with which the model's workers have asked to be restarted.
    fn load_message(&self, instance: usize, first: bool, arguments: Map<String, Value>) -> Value;

    /// The GPU on which the instance shares tensors with the server.
    fn gpu(&self, _instance: usize) -> Option<&'static Gpu> {
        None
    }
}

pub struct PoolOptions {
    pub name: Name,
    pub program: Arc<dyn Program>,
    pub caller: Arc<dyn ModelCaller>,
    /// Whether a call may come back to this model. Only waits for its instances are checked for deadlock.
    pub is_reentrant: bool,
    /// No replacement starts while these are being overwritten.
    pub files: LoadedFiles,
    /// The instance count that a worker gets when it has the server complete a configuration.
    pub default_instances: usize,
    /// Overrides the timeout that the worker reports. Zero means never.
    pub hang_timeout: Option<Duration>,
    /// In bytes of resident memory. Zero means none.
    pub memory_limit: Option<u64>,
}

/// What a pool shares with its supervisors.
pub(crate) struct Shared {
    pub options: PoolOptions,

    /// By instance.
    pub process_ids: Mutex<BTreeMap<usize, u32>>,
    pub restart_arguments: Mutex<Map<String, Value>>,
}

/// Dropping it stops the workers and waits for them, so that an unload ends only when their memory is free.
pub struct Pool {
    shared: Arc<Shared>,
    instances: Vec<Instance>,
    /// Each supervisor holds a clone, so `ended` disconnects after the last of them.
    alive: Option<SyncSender<()>>,
    ended: Mutex<Receiver<()>>,
    has_metrics: bool,
    takes_device_tensors: bool,
    gives_device_tensors: bool,
}

impl Pool {
    pub fn new(options: PoolOptions) -> Self {
        let (alive, ended) = sync_channel(0);
        let shared = Shared { options, process_ids: Mutex::default(), restart_arguments: Mutex::default() };
        Self {
            shared: Arc::new(shared),
            instances: Vec::new(),
            alive: Some(alive),
            ended: Mutex::new(ended),
            has_metrics: false,
            takes_device_tensors: false,
            gives_device_tensors: false,
        }
    }

    /// Adds `count` instances, which load in parallel. The tokio runtime's handle must be current.
    pub fn start(&mut self, count: usize) -> Loads {
        let (loaded, loads) = channel();
        for _ in 0..count {
            let index = self.instances.len();
            self.instances.push(Instance::start(
                self.shared.clone(),
                index,
                loaded.clone(),
                self.alive.clone(),
            ));
        }
        Loads(loads)
    }

    /// Call it once every instance has loaded. It waits for the first answers of the model's readiness
    /// hook, so that the first probe already reports them.
    pub fn finish_loading(&mut self, description: &Description) {
        if description.checks_readiness {
            let (asked, all_asked) = sync_channel(0);
            self.instances.iter().for_each(|instance| instance.watch_readiness(asked.clone()));
            drop(asked);
            all_asked.recv().ok();
        }
        self.has_metrics = description.has_metrics;
        let is_on_gpus = self.instances.iter().all(|instance| instance.stager.is_some());
        self.takes_device_tensors = is_on_gpus && description.takes_device_tensors;
        self.gives_device_tensors = is_on_gpus && description.gives_device_tensors;
        for stager in self.instances.iter_mut().filter_map(|instance| instance.stager.as_mut()) {
            stager.uploads = description.takes_device_tensors && description.uploads_inputs;
        }
    }
}

impl RequestExecutor for Pool {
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
        self.shared.process_ids.lock().values().copied().collect()
    }

    fn calls(&self) -> Calls {
        Calls::FromCode { is_reentrant: self.shared.options.is_reentrant }
    }

    fn metrics(&self) -> Pin<Box<dyn Future<Output = String> + Send + '_>> {
        Box::pin(async {
            let asked = self.instances.iter().filter(|_| self.has_metrics).map(Instance::metrics);
            metrics::merge(join_all(asked).await.iter().flatten().map(String::as_str))
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.instances.clear();
        self.alive = None;
        self.ended.get_mut().recv_timeout(STOP_TIMEOUT + QUERY_TIMEOUT).ok();
    }
}
