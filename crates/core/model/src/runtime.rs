//! What the engine asks of a runtime: recognise a model's files, estimate its memory, and load it.
//!
//! Checking requests, queueing, batching, warm-up and statistics are the engine's, not a runtime's.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use infermux_tensor::Name;
use infermux_wire::inference::ModelConfig;

use crate::{
    Error, Executor, Format, Interface, MlflowPredictions, ModelCaller, ModelOptions, ModelSpec, Preprocess,
    Result, Signature, Unreadable,
};

/// Queues, threads and a session make even the smallest model cost this many bytes.
const LEAST_BYTES: u64 = 1 << 20;

/// Where two runtimes match the same files equally well, the one registered first gets them.
pub trait Runtime: Send + Sync {
    fn formats(&self) -> &'static [Format];

    /// Confirms that `path`, which has one of the format's extensions or holds one of its markers, is
    /// such a model. It may be a URL in a store, which `infermux_system::files` can look into.
    fn detect(&self, _format: &Format, _path: &Path) -> bool {
        true
    }

    /// Files that people try to serve with this runtime, and that it cannot read.
    fn unreadable(&self) -> &'static [Unreadable] {
        &[]
    }

    /// For the memory budget, before the model at `path` is loaded, and for a later swap of versions.
    fn memory(&self, _format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::Shared { load_copies: 2 }
    }

    /// Whether a failed load's message, as its library words it, names a transient cause. A runtime marks its
    /// own errors with [`Error::transient`].
    fn is_transient(&self, _error: &Error) -> bool {
        false
    }

    /// The default signature that [`Self::load`] would give, if that can be read without the weights.
    fn read_signature(&self, _source: &ModelSource) -> Option<Signature> {
        None
    }

    /// Called on a loader thread, where it may block; the tokio runtime's handle is current.
    fn load(&self, source: &ModelSource) -> Result<Loaded>;

    /// Every runtime is asked about every model that has loaded, whichever runs it.
    fn preprocess(&self, _source: &ModelSource, _spec: &ModelSpec) -> Result<Option<Arc<dyn Preprocess>>> {
        Ok(None)
    }
}

/// How a model's memory follows from the size of its files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemoryEstimate {
    /// It holds no weights.
    Nothing,
    /// Its instances share one copy of the files, and loading it holds this many at once.
    Shared { load_copies: u64 },
    /// Each instance holds a copy and `base` bytes more. It has `instances` unless configured otherwise.
    PerInstance { base: u64, instances: usize },
}

impl MemoryEstimate {
    /// What the loaded model holds.
    pub fn resident(self, file_bytes: u64, configured_instances: Option<usize>) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Shared { .. } => file_bytes.max(LEAST_BYTES),
            Self::PerInstance { base, instances } => {
                let instances = configured_instances.unwrap_or(instances) as u64;
                file_bytes.saturating_add(base).saturating_mul(instances)
            }
        }
    }

    /// The most that it holds while it loads.
    pub fn peak(self, file_bytes: u64, instances: usize) -> u64 {
        let copies = if let Self::Shared { load_copies } = self { load_copies } else { 1 };
        self.resident(file_bytes, Some(instances)).saturating_mul(copies)
    }
}

/// One version of a model, ready to be loaded. A runtime may pass a changed copy on to another.
#[derive(Clone)]
pub struct ModelSource {
    pub name: Name,
    pub version: i64,
    pub format: Format,
    /// The folder that holds the configuration, label files and versions.
    pub model_dir: PathBuf,
    /// The model's own file or folder. For a service, its `module:Object`.
    pub path: PathBuf,
    /// `OWNER/NAME`, if it came from the Hugging Face hub.
    pub hub_id: Option<String>,
    pub files: LoadedFiles,
    /// As the user wrote it, with the name, backend, platform and file name filled in. It is here for the
    /// settings that only one backend has, and for models whose code reads it.
    pub config: ModelConfig,
    pub options: ModelOptions,
    /// How long one run of a batch executor may last; zero is for ever.
    pub run_limit: Duration,
    /// Whether a golden request will test this version, so that it need not be tried on made-up input.
    pub has_golden: bool,
    /// Set by a runtime that passes the source on: where the other may write the model in a form that it reads.
    pub export_path: Option<PathBuf>,
    /// For models that call other models.
    pub caller: Arc<dyn ModelCaller>,
}

/// A version's files as they were at its load, for a runtime that reads them again later.
#[derive(Clone, Default)]
pub struct LoadedFiles(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl LoadedFiles {
    pub fn new(are_being_written: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(are_being_written)))
    }

    /// Whether its code has been overwritten, by a copy that may not have ended. It blocks.
    pub fn are_being_written(&self) -> bool {
        self.0.as_ref().is_some_and(|check| check())
    }
}

pub struct Loaded {
    /// What runs it, with its version, for the start-up table and metrics.
    pub engine: String,
    pub executor: Executor,
    /// As the model itself has them; the configuration describes the first. If there are none,
    /// the configuration is all that is known.
    pub signatures: Vec<Signature>,
    pub interface: Interface,
    /// The count of the configuration's instance groups, or else what suits the runtime.
    pub instances: usize,
    /// The configuration, if the model's code or its placement on GPUs changed it.
    pub config: Option<ModelConfig>,
    /// Set if it came from a folder of MLflow's.
    pub mlflow: Option<MlflowPredictions>,
}

impl Loaded {
    /// One instance, whose tensors are those of the configuration.
    pub fn new(engine: impl Into<String>, executor: Executor) -> Self {
        let (engine, signatures, interface) = (engine.into(), Vec::new(), Interface::Tensors);
        Self { engine, executor, signatures, interface, instances: 1, config: None, mlflow: None }
    }
}
