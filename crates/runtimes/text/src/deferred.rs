//! An ONNX model that loads at its first request, beside weights that already answer text.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use infermux_model::{BatchExecutor, Call, Code, Error, Executor, ModelSource, Result, Runtime};
use infermux_tensor::NamedTensor;
use parking_lot::Mutex;

/// As a loader thread has. Graph optimisers recurse.
const STACK_BYTES: usize = 64 << 20;

pub struct Deferred {
    runtime: Arc<dyn Runtime>,
    source: ModelSource,
    /// Of the file when this version loaded.
    stamp: Option<(u64, SystemTime)>,
    loading: Mutex<()>,
    loaded: OnceLock<(Box<dyn BatchExecutor>, usize)>,
}

impl Deferred {
    pub fn new(runtime: Arc<dyn Runtime>, source: ModelSource) -> Self {
        Self {
            runtime,
            stamp: stamp(&source.path),
            source,
            loading: Mutex::default(),
            loaded: OnceLock::new(),
        }
    }

    /// With its count of instances. A failed load is tried again by the next request.
    fn executor(&self) -> Result<&(Box<dyn BatchExecutor>, usize)> {
        let _loading = self.loading.lock();
        if let Some(loaded) = self.loaded.get() {
            return Ok(loaded);
        }
        // On another thread, so that the weights are not charged to this run.
        let loaded = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("loader".into()).stack_size(STACK_BYTES);
            thread.spawn_scoped(scope, || self.runtime.load(&self.source)).ok()?.join().ok()
        });
        if stamp(&self.source.path) != self.stamp {
            return Err(Error::new(
                Code::Unavailable,
                "the model's ONNX file has changed since this version loaded",
            )
            .with_hint("try again once the model has been reloaded"));
        }
        let failed = |error: Error| {
            Error::internal(format!("cannot load the model's ONNX file: {}", error.message()))
                .with_any_hint(error.hint())
        };
        let loaded = loaded.unwrap_or_else(|| Err(Error::internal("its loader crashed"))).map_err(failed)?;
        let Executor::Batch(executor) = loaded.executor else {
            return Err(Error::internal("it runs no batches"));
        };
        tracing::info!(model = %self.source.name, engine = loaded.engine, "loaded the ONNX file for a request of tensors");
        Ok(self.loaded.get_or_init(|| (executor, loaded.instances.max(1))))
    }
}

impl BatchExecutor for Deferred {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let (executor, instances) = self.executor()?;
        executor.run(Call { instance: call.instance % instances, ..call })
    }

    fn has_fixed_cost(&self, _signature: usize) -> bool {
        false
    }

    fn is_deferred(&self) -> bool {
        true
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.loaded.get()?.0.couples_rows_by()
    }

    fn may_regroup_rows(&self) {
        if let Some((executor, _)) = self.loaded.get() {
            executor.may_regroup_rows();
        }
    }

    fn gpu_instances(&self) -> usize {
        self.loaded.get().map_or(0, |(executor, _)| executor.gpu_instances())
    }
}

fn stamp(path: &Path) -> Option<(u64, SystemTime)> {
    let file = path.metadata().ok()?;
    Some((file.len(), file.modified().ok()?))
}
