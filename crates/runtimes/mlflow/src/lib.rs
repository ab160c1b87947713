//! Serves a folder that MLflow wrote.
//!
//! Its `MLmodel` file names the model's flavour and file. This runtime reads that, and has the runtime of
//! the flavour load the file, so boosters and ONNX models need no Python, and scikit-learn's need no MLflow.
//! It adds the columns of the signature, and which outputs MLflow's `predict` would have returned.

mod flavour;
mod manifest;
mod signature;

use std::path::Path;
use std::sync::Arc;

use flavour::Flavour;
use infermux_model::{Error, Format, Loaded, MemoryEstimate, ModelSource, Result, Runtime};
use manifest::Manifest;

const MLFLOW: Format = Format { backend: "mlflow", markers: &[manifest::FILE], ..Format::DEFAULT };

pub struct Mlflow {
    runtimes: Vec<Arc<dyn Runtime>>,
    python: Arc<dyn Runtime>,
}

impl Mlflow {
    /// A flavour goes to the first of `runtimes` that has its backend. `python` runs `python_function`.
    pub fn new(runtimes: Vec<Arc<dyn Runtime>>, python: Arc<dyn Runtime>) -> Self {
        Self { runtimes, python }
    }

    fn runtime_for(&self, flavour: &Flavour) -> Result<(&dyn Runtime, Format)> {
        let Some(backend) = flavour.backend() else { return Ok((&*self.python, MLFLOW)) };
        let found = self.runtimes.iter().find_map(|runtime| {
            Some((&**runtime, *runtime.formats().iter().find(|format| format.backend == backend)?))
        });
        found.ok_or_else(|| Error::internal(format!("no runtime has the backend `{backend}`")))
    }
}

impl Runtime for Mlflow {
    fn formats(&self) -> &'static [Format] {
        &[MLFLOW]
    }

    /// A folder that is still in a store cannot be read, and is taken to need a worker.
    fn memory(&self, format: &Format, path: &Path) -> MemoryEstimate {
        let of_flavour = Manifest::read(path).and_then(|manifest| {
            let flavour = Flavour::of(&manifest, path)?;
            let (runtime, format) = self.runtime_for(&flavour)?;
            Ok(runtime.memory(&format, &flavour.path))
        });
        of_flavour.unwrap_or_else(|_| self.python.memory(format, path))
    }

    fn is_transient(&self, error: &Error) -> bool {
        self.runtimes.iter().any(|runtime| runtime.is_transient(error))
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let manifest = Manifest::read(&source.path)?;
        let flavour = Flavour::of(&manifest, &source.path)?;
        flavour.check_trust(&manifest, source)?;
        if manifest.flavors.onnx.as_ref().is_some_and(|onnx| onnx.onnx_session_options.is_some()) {
            tracing::warn!(model = %source.name, "`onnx_session_options` in MLmodel has no effect");
        }
        let (runtime, format) = self.runtime_for(&flavour)?;

        let mut inner = ModelSource { format, path: flavour.path.clone(), ..source.clone() };
        (inner.config.backend, inner.config.platform) = (format.backend.into(), format.platform.into());
        inner.options.table.signature = flavour.inputs.columns();
        let mut loaded = runtime.load(&inner)?;

        if let Some(config) = &mut loaded.config {
            config.backend.clone_from(&source.config.backend);
            config.platform.clone_from(&source.config.platform);
        }
        // The worker of a `python_function` model has a schema only if the whole signature can be tensors.
        if let Some(signature) = loaded.signatures.first().filter(|_| flavour.backend().is_some()) {
            loaded.interface = loaded.interface.with_columns(&inner.options.table, signature)?;
        }
        loaded.mlflow = Some(flavour.predictions(&loaded.signatures)?);
        Ok(loaded)
    }
}
