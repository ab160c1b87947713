//! What to serve, and how its lifecycle is run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use infermux_model::{ModelOptions, VersionPolicy};
use infermux_tensor::Name;

use crate::golden::Golden;
use crate::model::ServingOptions;
use crate::traffic::TrafficPolicy;

/// Somewhere to find models.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// A Triton repository, read by Triton's rules.
    Repository(PathBuf),
    /// A repository, a folder of versions, a lone model file or a SavedModel: whichever it holds.
    Path(PathBuf),
    /// The one model that such a path holds, under this name. An ensemble's members beside it are called
    /// `NAME.MEMBER`.
    Named { name: Name, path: PathBuf },
    /// A Python service: the model's name, its `module:Object`, and the folder to import from.
    /// `parameters` become those of its configuration.
    Service { name: Name, target: String, folder: PathBuf, parameters: Vec<(String, String)> },
}

/// One entry of TensorFlow Serving's model list.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelListEntry {
    pub name: Name,
    pub base_path: PathBuf,
    pub versions: VersionPolicy,
    pub labels: Vec<(Name, i64)>,
    pub options: ModelOptions,
}

/// What the operator says about one model, over and above its own configuration.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelSettings {
    pub versions: Option<VersionPolicy>,
    pub labels: Vec<(Name, i64)>,
    pub options: ModelOptions,
    pub instances: Option<u16>,
    /// The bytes that one version counts against the memory budget and limit, in place of an estimate. If its
    /// workers are measured to hold more, the budget counts that.
    pub memory: Option<u64>,
    /// Whether a swap that does not fit in memory may unload the old version first, while requests wait.
    pub allow_swap_pause: bool,
    /// What a version must answer before it takes traffic.
    pub golden: Vec<Golden>,
    /// In place of [`ServerOptions::run_limit`].
    pub run_limit: Option<Duration>,
}

/// Which of the targets' models are loaded, and when.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Loading {
    #[default]
    All,
    /// These at start (`*` is all), then whatever [`crate::Server::load`] asks for.
    Explicit(Vec<Name>),
    /// Each at its first request. The least recently used leave to stay under this many bytes.
    OnDemand { budget: u64 },
}

/// The condition for the server to become ready once its first loads have ended. Later loads do not affect
/// readiness, so that one bad upload cannot take every replica out of service. Loaded models that lose their
/// workers do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    AnyModel,
    EveryModel,
    Always,
}

type AdjustOptions = fn(&std::path::Path, &mut ModelOptions) -> infermux_model::Result<()>;

#[derive(Debug, Clone, Default)]
pub struct ServerOptions {
    pub serving: ServingOptions,
    pub targets: Vec<Target>,
    /// The model list to start with. Giving one, even empty, allows [`crate::Server::set_models`].
    pub model_list: Option<Vec<ModelListEntry>>,
    /// For the targets' models that have no entry in `settings`.
    pub model_options: ModelOptions,
    pub settings: BTreeMap<Name, ModelSettings>,
    pub loading: Loading,
    /// Starts without a model that `loading` names and no target has.
    pub skip_absent: bool,
    pub readiness: Readiness,
    /// How often to look for changed files.
    pub poll: Option<Duration>,
    /// Reads `configs/NAME.pbtxt`, where there is one, in place of `config.pbtxt`.
    pub config_name: Option<String>,
    /// Loads the next older version in place of one that fails.
    pub fall_back: bool,
    /// Loads the versions that labels name, whatever the version policy says, and keeps requests that
    /// name no version away from a canary. Without it, the highest ready version takes them.
    pub load_labelled: bool,
    /// Lets a model list name, without an error, labels whose versions are not ready.
    pub allow_unready_labels: bool,
    /// How many loads run at once; 0 means 4.
    pub load_threads: usize,
    /// How long a version that holds code must be unchanged before it loads, unless it was renamed into
    /// place.
    pub settle: Duration,
    /// Retries of any failed load. A transient failure, or a change to the files, is retried regardless.
    pub retries: u32,
    pub retry_interval: Duration,
    /// What the server and its workers may hold, for runs and swaps. The cgroup's limit applies as well.
    pub memory_limit: Option<u64>,
    /// How long a batch executor's run may last before it is stopped; zero is no limit.
    pub run_limit: Duration,
    /// Adjusts a version's options from the files in its own folder.
    pub adjust_options: Option<AdjustOptions>,
    /// May choose any model's versions in place of the version policy, and tap its requests.
    pub traffic: Option<Arc<dyn TrafficPolicy>>,
    /// Asks the program's allocator to return freed memory to the system.
    pub release_memory: Option<fn()>,
}

impl ServerOptions {
    /// Whether its targets are read by Triton's rules.
    pub fn follows_triton(&self) -> bool {
        self.targets.iter().any(|target| matches!(target, Target::Repository(_)))
    }
}
