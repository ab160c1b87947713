//! Runs models in supervised Python processes: Triton's `model.py`, services, and the files of
//! PyTorch, TensorRT, scikit-learn, XGBoost and LightGBM.
//! The last three are formats of `infermux_trees`, which passes on what it cannot run itself.
//!
//! `infermux_worker` supervises the processes. What runs inside them is in `python/infermux/_worker`.

mod interpreter;
mod model;
mod options;
mod package;
mod program;
mod reload;

use std::path::Path;

use infermux_gpu::Auto;
use infermux_model::{
    ConfigField, Error, Format, Loaded, MemoryEstimate, ModelSource, Result, Role, Runtime,
};
pub use options::PythonOptions;

/// A Python service. Its source's `path` is `module:Object`, imported from its `model_dir`.
pub const SERVICE: Format = Format { backend: "service", role: Role::Target, ..Format::DEFAULT };

const fn file(backend: &'static str, filename: &'static str, extensions: &'static [&'static str]) -> Format {
    Format { backend, filename, extensions, role: Role::Weights, ..Format::DEFAULT }
}

const fn pytorch(
    platform: &'static str,
    filename: &'static str,
    extensions: &'static [&'static str],
) -> Format {
    Format { platform, role: Role::Model, ..file("pytorch", filename, extensions) }
}

const FORMATS: &[Format] = &[
    Format { role: Role::Script { defines: "TritonPythonModel" }, ..file("python", "model.py", &["py"]) },
    pytorch("pytorch_libtorch", "model.pt", &["pt"]),
    pytorch("pytorch_export", "model.pt2", &["pt2"]),
    pytorch("torch_aoti", "model.pt2", &["pt2"]),
    Format {
        platform: "tensorrt_plan",
        config_fields: &[ConfigField::Profiles],
        ..file("tensorrt", "model.plan", &["plan", "engine"])
    },
    SERVICE,
];

/// How Python's exceptions word the causes that may pass, in lower case.
const TRANSIENT_CAUSES: [&str; 6] = [
    "memoryerror",
    "can't start new thread",
    "connectionerror",
    "timeouterror",
    "readtimeout",
    "connecttimeout",
];

/// The module in the worker that loads models of this format.
fn kind_of(format: Format) -> &'static str {
    match format.backend {
        "service" => "infermux._service.worker",
        "mlflow" => "infermux._mlflow.worker",
        "pytorch" => "infermux._pytorch.worker",
        "tensorrt" => "infermux._tensorrt.worker",
        "sklearn" | "xgboost" | "lightgbm" | "fil" => "infermux._classic.worker",
        _ => "infermux._triton.worker",
    }
}

/// Where such a model runs if its configuration does not say, with `count` workers on each GPU.
fn default_place(format: Format, count: usize) -> Auto {
    match format.backend {
        "python" | "pytorch" => Auto::Gpus(count),
        "tensorrt" => Auto::OnlyGpus(count),
        _ => Auto::Cpu,
    }
}

pub struct Python {
    options: PythonOptions,
    archives: interpreter::Archives,
}

impl Python {
    /// Starts nothing, and needs no interpreter until a model is loaded.
    pub fn new(options: PythonOptions) -> Self {
        Self { options, archives: interpreter::Archives::default() }
    }
}

impl Runtime for Python {
    fn formats(&self) -> &'static [Format] {
        FORMATS
    }

    /// The base is about what a worker holds, with its libraries, before it reads any weights.
    fn memory(&self, format: &Format, _path: &Path) -> MemoryEstimate {
        let mebibytes = match format.backend {
            "python" | "service" => 48,
            "mlflow" | "pytorch" | "tensorrt" => 256,
            _ => 96,
        };
        MemoryEstimate::PerInstance { base: mebibytes << 20, instances: self.options.workers.unwrap_or(1) }
    }

    fn is_transient(&self, error: &Error) -> bool {
        let message = error.message().to_lowercase();
        TRANSIENT_CAUSES.iter().any(|cause| message.contains(cause))
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let options = self.options.for_model(&source.config)?;
        let interpreter = interpreter::choose(source, &options, &self.archives)?;
        model::load(source, options, interpreter)
    }
}
