//! Runs models in supervised Python processes: Triton's `model.py`, services, and the files of
//! PyTorch, TensorRT, scikit-learn, XGBoost and LightGBM.
//!
//! `infermux_worker` supervises the processes. What runs inside them is in `python/infermux/_worker`.

mod interpreter;
mod model;
mod options;
mod package;
mod program;
mod reload;

use infermux_engine::{Format, Loaded, ModelSource, Result, Runtime};
use infermux_gpu::Auto;

pub use options::PythonOptions;

/// A Python service. Its source's `path` is `module:Object`, imported from its `model_dir`.
pub const SERVICE: Format =
    Format { backend: "service", platform: "", filename: "", extensions: &[], markers: &[] };

const fn file(backend: &'static str, filename: &'static str, extensions: &'static [&'static str]) -> Format {
    Format { backend, platform: "", filename, extensions, markers: &[] }
}

const FORMATS: &[Format] = &[
    file("python", "model.py", &["py"]),
    Format { platform: "pytorch_libtorch", ..file("pytorch", "model.pt", &["pt"]) },
    Format { platform: "pytorch_export", ..file("pytorch", "model.pt2", &["pt2"]) },
    Format { platform: "torch_aoti", ..file("pytorch", "model.pt2", &["pt2"]) },
    Format { platform: "tensorrt_plan", ..file("tensorrt", "model.plan", &["plan", "engine"]) },
    file("sklearn", "model.joblib", &["joblib", "pkl", "pickle"]),
    file("xgboost", "model.ubj", &["ubj", "json", "bst"]),
    file("lightgbm", "lightgbm.txt", &["txt", "bst"]),
    file("fil", "xgboost.model", &["ubj", "json", "bst", "txt"]),
    SERVICE,
];

/// The module in the worker that loads models of this format.
fn kind_of(format: Format) -> &'static str {
    match format.backend {
        "service" => "infermux._service.worker",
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

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let options = self.options.for_model(&source.config)?;
        let interpreter = interpreter::choose(source, &options, &self.archives)?;
        model::load(source, options, interpreter)
    }
}
