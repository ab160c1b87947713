//! Runs ONNX models, on ONNX Runtime where it is installed and on an embedded engine otherwise.
//!
//! Signatures are read from the file by [`graph`] and not asked of an engine, so clients see the
//! same model whichever runs it.

mod allocations;
mod cost;
mod coupling;
mod embedded;
mod graph;
mod index_guard;
mod indices;
#[allow(unsafe_code)]
mod library;
mod missing_values;
mod op_libraries;
mod outline;
mod plans;
mod providers;
mod repair;
mod run_size;
mod settings;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::OnceLock;

use infermux_gpu::{Auto, Placement};
use infermux_model::{
    Code, ConfigField, Error, Executor, Format, Loaded, MemoryEstimate, ModelSource, Result, Runtime,
    Signature, Unreadable,
};
use infermux_system::environment;
use infermux_triton_config::OTHER_BACKEND_HINT;

use crate::embedded::Embedded;
use crate::graph::Graph;
use crate::library::Library;
use crate::missing_values::MissingValues;
use crate::settings::Settings;

const FILENAME: &str = "model.onnx";

/// The values of `--onnx-engine`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Engine {
    /// ONNX Runtime if it is found, and the embedded engine if not.
    #[default]
    Auto,
    Embedded,
    OnnxRuntime,
}

impl FromStr for Engine {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "embedded" | "tract" => Ok(Self::Embedded),
            "onnxruntime" => Ok(Self::OnnxRuntime),
            _ => Err("the ONNX engines are `auto`, `embedded` and `onnxruntime`".into()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub engine: Engine,
    /// The path of `libonnxruntime.so`, in place of a search.
    pub library: Option<PathBuf>,
}

/// Neither engine is started until the first ONNX model loads.
pub struct Onnx {
    options: Options,
    library: OnceLock<Result<&'static Library>>,
    embedded: OnceLock<Embedded>,
}

impl Onnx {
    /// Sets environment variables, so it must be called before any C library starts a thread.
    pub fn new(options: Options) -> Self {
        library::quieten_engines();
        Self { options, library: OnceLock::new(), embedded: OnceLock::new() }
    }

    /// ONNX Runtime, if it is to be used. A library that the operator named has no fallback.
    fn library(&self) -> Result<Option<&'static Library>> {
        let flag = self.options.library.as_deref();
        if self.options.engine == Engine::Embedded {
            return Ok(None);
        }
        match self.library.get_or_init(|| Library::find(flag)) {
            Ok(library) => Ok(Some(library)),
            Err(_) if self.options.engine == Engine::Auto && library::WHEEL.chosen(flag).is_none() => {
                Ok(None)
            }
            Err(error) => Err(error.clone()),
        }
    }
}

impl Runtime for Onnx {
    fn formats(&self) -> &'static [Format] {
        &[Format {
            backend: "onnxruntime",
            platform: "onnxruntime_onnx",
            filename: FILENAME,
            extensions: &["onnx"],
            describes_tensors: true,
            config_fields: &[
                ConfigField::OpLibraries,
                ConfigField::GraphOptimization,
                ConfigField::GpuAccelerators,
            ],
            ..Format::DEFAULT
        }]
    }

    /// The files of Triton's other backends, whose models can usually be exported to ONNX.
    fn unreadable(&self) -> &'static [Unreadable] {
        &[
            Unreadable {
                suffix: "model.xml",
                kind: "a model for the `openvino` backend",
                remedy: OTHER_BACKEND_HINT,
            },
            Unreadable {
                suffix: ".dali",
                kind: "a pipeline for the `dali` backend",
                remedy: "to decode and resize photos, use `platform: \"image\"` with an `image` table in the settings",
            },
        ]
    }

    /// A load holds the file's bytes, the graph parsed from them, and the weights made from that.
    fn memory(&self, _format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::Shared { load_copies: 3 }
    }

    fn read_signature(&self, source: &ModelSource) -> Option<Signature> {
        let mut warnings = Vec::new();
        let signature = graph::signature(&outline::read(&source.path).ok()?, &source.config, &mut warnings);
        // An output that is no tensor may become one as the graph loads.
        signature.ok().filter(|_| warnings.is_empty())
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let library = self.library()?;
        let usable_gpus = || library.map_or_else(no_gpus_when_embedded, Library::usable_gpus);
        let placement = Placement::new(&source.config, Auto::Gpus(1), usable_gpus)?;
        placement.report();
        let (mut settings, mut warnings) = Settings::read(&source.config, library.is_some())?;
        // A model with external data may be a folder, which holds the graph under the default name.
        let path = if source.path.is_dir() { source.path.join(FILENAME) } else { source.path.clone() };
        settings.op_libraries = op_libraries::find(source, library.is_some())?;
        let graph = Graph::read(&path, &source.config, &mut warnings)?;
        if settings.intra_op_threads == 0 && allocations::are_unbounded(&graph.body, &graph.signature) {
            settings.intra_op_threads = 1;
        }
        for warning in warnings {
            tracing::warn!(model = %source.name, "{warning}");
        }
        let signatures =
            vec![Signature { concurrency: placement.batches_in_flight(), ..graph.signature.clone() }];
        let missing_values = MissingValues::of(&graph, &source.options.table);
        let (engine, model) = match library {
            Some(library) if placement.uses_gpus() => {
                let provider = if settings.providers.tensorrt.is_some() { "TensorRT" } else { "CUDA" };
                let engine = format!("onnxruntime {} on {provider}", library.version());
                (engine, library.load_on_gpus(graph, &settings, &placement)?)
            }
            Some(library) => (format!("onnxruntime {}", library.version()), library.load(graph, &settings)?),
            None => ("embedded".into(), self.embedded.get_or_init(Embedded::new).load(graph)?),
        };
        Ok(Loaded {
            signatures,
            instances: placement.instances().unwrap_or_else(environment::cores),

            config: Some(placement.config),
            ..Loaded::new(engine, Executor::Batch(missing_values.around(model)))
        })
    }
}

fn no_gpus_when_embedded() -> Result<Vec<usize>> {
    infermux_gpu::gpus()?;
    Err(Error::invalid("the embedded ONNX engine does not use CUDA").with_hint(library::GPU_WHEEL))
}

/// A graph that loaded is a function of its inputs, so a failed run is put down to them.
fn run_error(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::InvalidArgument, format!("the model could not run on these inputs: {cause}"))
}
