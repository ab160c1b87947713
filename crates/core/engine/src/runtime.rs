//! What the core asks of a runtime: load a model, and run it.
//!
//! Checking requests, queueing, batching, warm-up and statistics are the core's, not a runtime's.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use infermux_tensor::{Name, NamedTensor, Tensor};
use infermux_wire::inference::ModelConfig;

use crate::{
    Callees, LoadedFiles, ModelOptions, Request, Responder, Result, RunContext, Server, Signature, Slot,
};

pub trait Runtime: Send + Sync {
    fn formats(&self) -> &'static [Format];

    /// Called on a loader thread, where it may block; the tokio runtime's handle is current.
    fn load(&self, source: &ModelSource) -> Result<Loaded>;
}

/// One kind of model, under the names that Triton gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub backend: &'static str,
    /// Empty if it has none.
    pub platform: &'static str,
    /// The file or folder that a version holds by default.
    pub filename: &'static str,
    /// The extensions of lone files of this kind.
    pub extensions: &'static [&'static str],
    /// Files that mark the folder holding them as such a model, like `saved_model.pb`.
    pub markers: &'static [&'static str],
}

/// One version of a model, ready to be loaded.
pub struct ModelSource {
    pub name: Name,
    pub version: i64,
    pub format: Format,
    /// The folder that holds the configuration, label files and versions.
    pub model_dir: PathBuf,
    /// The model's own file or folder. For a Python service, its `module:Object`.
    pub path: PathBuf,
    pub files: LoadedFiles,
    /// As the user wrote it, with the name, backend, platform and file name filled in.
    pub config: ModelConfig,
    pub options: ModelOptions,
    /// How long a native run may last; zero is for ever.
    pub run_limit: Duration,
    /// For models that call other models.
    pub server: Server,
}

pub struct Loaded {
    /// What runs it, for the start-up table and metrics: `onnxruntime 1.20.1`.
    pub engine: String,
    /// As the model itself has them; the configuration describes the first. If there are none,
    /// the configuration is all that is known.
    pub signatures: Vec<Signature>,
    /// The count of the configuration's instance groups, or else what suits the runtime.
    pub instances: usize,
    pub executor: Executor,
    /// The configuration, if the model changed it while loading.
    pub config: Option<ModelConfig>,
    /// Whatever else a front end can use, found by type with [`crate::Model::description`].
    pub description: Option<Box<dyn Any + Send + Sync>>,
}

/// Dropping it unloads the model. That happens on a loader thread, after the last request.
pub enum Executor {
    Batch(Box<dyn BatchExecutor>),
    Requests(Arc<dyn RequestExecutor>),
}

/// A model that runs in this process. The core joins a batch's tensors and splits its outputs.
pub trait BatchExecutor: Send + Sync {
    /// Blocks until done. It is called from as many threads at once as there are instances, and
    /// returns at least the outputs that the call names. [`RunContext`] says how it is to count its
    /// memory and heed a signal to stop.
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>>;

    /// Whether the inputs' shapes alone decide how long a run takes: no loops, no shapes computed
    /// from values. Only then may a run that measures cheap happen on an I/O thread.
    fn has_fixed_cost(&self, signature: usize) -> bool;

    /// Whether running a signature leaves the model as it was, so that it may be probed and run again.
    fn is_stateless(&self, _signature: usize) -> bool {
        true
    }

    /// An operator through which rows can affect each other, if it is known to have one.
    fn couples_rows_by(&self) -> Option<&str> {
        None
    }

    /// Whether a change of batch size costs it so much that it would rather pad and cut batches.
    fn wants_to_regroup_rows(&self) -> bool {
        false
    }

    /// Said once the probe has shown that its rows do not affect each other.
    fn may_regroup_rows(&self) {}

    /// Whether `error`, met on made-up input, shows that no input could work.
    fn is_fatal(&self, _error: &crate::Error) -> bool {
        false
    }

    /// How many instances it has if any is on a GPU, and otherwise 0.
    fn gpu_instances(&self) -> usize {
        0
    }

    /// Whether inputs may be on a GPU, and outputs be left there.
    fn takes_device_tensors(&self) -> bool {
        false
    }

    /// Joins one input's rows where `instance` will read them. Asked only if it takes device tensors.
    fn gather(&self, _instance: usize, _parts: &[&Tensor]) -> Result<Tensor> {
        Err(crate::Error::internal("the model takes no tensors on a GPU"))
    }
}

#[derive(Default, Clone, Copy)]
pub struct Call<'a> {
    pub instance: usize,
    pub signature: usize,
    /// Of the right names and datatypes, in no particular order. Buffers may be unaligned.
    pub inputs: &'a [NamedTensor],
    /// Never empty.
    pub outputs: &'a [Name],
    /// Those of the outputs that may be left on a GPU.
    pub device_outputs: &'a [Name],
    /// When its last caller gives up, or it passes its time limit.
    pub deadline: Option<Instant>,
    pub context: RunContext<'a>,
}

/// A model that runs elsewhere, and gets a batch as separate requests.
pub trait RequestExecutor: Send + Sync {
    /// Starts `jobs`, all for one signature, on `slot.instance()`, and returns without blocking.
    /// Dropping the slot lets the scheduler send the next batch; responders may outlive it.
    fn execute(&self, slot: Slot, jobs: Vec<Job>);

    /// Ready instances get the work. If none is, the model is reported unready, and batches still
    /// go to `execute`, which holds or fails them. Called under a lock, so it must be quick.
    fn is_ready(&self, instance: usize) -> bool;

    /// Whether inputs may be on a GPU.
    fn takes_device_tensors(&self) -> bool {
        false
    }

    /// Whether it can leave on a GPU the outputs that a request allows there.
    fn gives_device_tensors(&self) -> bool {
        false
    }

    /// The latest process of each instance, whose memory counts as the model's.
    fn process_ids(&self) -> Vec<u32> {
        Vec::new()
    }

    /// What it finds other models through, if it may call any.
    fn callees(&self) -> Option<&Callees> {
        None
    }

    /// Metrics that the model's own code keeps, as Prometheus text.
    fn metrics(&self) -> std::pin::Pin<Box<dyn Future<Output = String> + Send + '_>> {
        Box::pin(std::future::ready(String::new()))
    }
}

pub struct Job {
    pub request: Request,
    pub responder: Responder,
}
