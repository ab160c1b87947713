//! Loads a Python model: starts its first worker, then as many more as that one's report calls for.

use std::sync::Arc;

use infermux_gpu::Placement;
use infermux_model::{Error, Executor, Interface, Loaded, ModelSource, Result};
use infermux_triton_config as config;
use infermux_wire::inference::ModelConfig;
use infermux_worker::{Pool, PoolOptions, Progress};

use crate::default_place;
use crate::interpreter::Interpreter;
use crate::options::{MAX_WORKERS, PythonOptions};
use crate::program::PythonProgram;

/// Triton's variable. Any value but 1 has a model's workers load one at a time.
const PARALLEL_LOADING: &str = "TRITON_PARALLEL_INSTANCE_LOADING";

pub fn load(source: &ModelSource, options: PythonOptions, interpreter: Interpreter) -> Result<Loaded> {
    let auto = default_place(source.format, options.workers.unwrap_or(1));
    let placement = Placement::new(&source.config, auto, infermux_gpu::visible)?;
    let program = Arc::new(PythonProgram::new(source, &options, interpreter, placement.clone()));
    let mut pool = Pool::new(PoolOptions {
        name: source.name.clone(),
        program: program.clone(),
        caller: source.caller.clone(),
        // A service's threads could keep a call waiting with a worker free, which no one would detect.
        is_reentrant: source.format.is_script(),
        files: source.files.clone(),
        default_instances: options.workers.unwrap_or(1),
        hang_timeout: options.worker_timeout,
        memory_limit: options.worker_memory_limit,
    });

    // The first worker reports how many there are to be, and runs the hooks that must run only once.
    let first = pool.start(1);
    let progress = first.next_progress()?;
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
    program.place(&placement);
    let count = placement.instances().or(options.workers).unwrap_or(wanted);
    if !(1..=MAX_WORKERS).contains(&count) {
        return Err(Error::invalid(format!("a model may have 1 to {MAX_WORKERS} workers, not {count}")));
    }
    let is_parallel = std::env::var(PARALLEL_LOADING).ok().is_none_or(|value| matches!(&*value, "" | "1"));
    let others = is_parallel.then(|| pool.start(count - 1));
    let description = match progress {
        Progress::Configured(_) => first.next_loaded()?,
        Progress::Loaded(description) => *description,
    };
    for _ in 1..count {
        match &others {
            Some(loads) => loads.next_loaded()?,
            None => pool.start(1).next_loaded()?,
        };
    }
    pool.finish_loading(&description);
    let signatures = description.to_signatures()?;
    let table = description.schema.map(Interface::Table);
    Ok(Loaded {
        signatures,
        engine: description.engine,
        instances: count,
        executor: Executor::Requests(Arc::new(pool)),
        config: Some(placement.config),
        interface: description.service.map(Interface::Service).or(table).unwrap_or_default(),
        mlflow: None,
    })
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
