//! Flags that guard a server's start, swaps and runs, for `serve` and the drop-in commands.

use std::time::Duration;

use infermux_engine::storage::LONGEST_QUIET;

use crate::launch::Launch;
use crate::units;

/// KServe sets this to `async` when a sidecar links the models in after the server has started.
const KSERVE_LATE_MODELS: &str = "MODEL_INIT_MODE";
const KSERVE_WAIT: Duration = Duration::from_secs(600);

#[derive(clap::Args, Debug, Clone, Copy)]
pub struct LifecycleFlags {
    /// Refuse a run of a native model, or a swap of versions, that would take the server and its workers
    /// past this. The cgroup's limit always applies
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    memory_limit: Option<u64>,

    /// Stop a run of a native model that lasts longer than this, and fail liveness if it will not stop;
    /// 0 is never
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = units::seconds)]
    stuck_run_secs: Duration,

    /// At start, wait this long for a model folder that is absent or empty [default: 0, or 600 if
    /// MODEL_INIT_MODE is async]
    #[arg(long, value_name = "SECONDS", value_parser = units::seconds)]
    wait_for_models_secs: Option<Duration>,

    /// How long a version that holds code must be left alone before it serves, unless it arrived whole,
    /// by a rename or a link
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = settle_seconds)]
    settle_secs: Duration,
}

fn settle_seconds(text: &str) -> Result<Duration, String> {
    let too_long = || format!("it must be at most {}", LONGEST_QUIET.as_secs());
    Some(units::seconds(text)?).filter(|quiet| *quiet <= LONGEST_QUIET).ok_or_else(too_long)
}

impl LifecycleFlags {
    pub fn apply(self, mut launch: Launch) -> Launch {
        if self.memory_limit.is_some() && !cfg!(target_os = "linux") {
            launch.warnings.push("--memory-limit has no effect: memory is measured only on Linux".into());
        }
        if self.wait_for_models_secs.is_some() && launch.server.targets.is_empty() {
            launch
                .warnings
                .push("--wait-for-models-secs has no effect: base paths are waited for without end".into());
        }
        launch.server.memory_limit = self.memory_limit;
        launch.server.settle = self.settle_secs;
        launch.server.run_limit = self.stuck_run_secs;
        let is_late = std::env::var_os(KSERVE_LATE_MODELS).is_some_and(|mode| mode == "async");
        launch.wait_for_models = self.wait_for_models_secs.or(is_late.then_some(KSERVE_WAIT));
        let follower = launch.follower.take();
        launch.follower = Some(Box::new(move |server| {
            server.catch_up_with_stores()?;
            follower.map_or(Ok(()), |follow| follow(server))
        }));
        launch
    }
}
