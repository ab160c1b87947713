//! The runtimes, and the flags that every command has for them.

use std::path::PathBuf;
use std::sync::Arc;

use infermux_engine::{Result, Runtime};
use infermux_ensemble::Ensembles;
use infermux_llm::LanguageModels;
use infermux_mlflow::Mlflow;
use infermux_onnx::Onnx;
use infermux_photos::Photos;
use infermux_python::{Python, PythonOptions};
use infermux_store::HubFiles;
use infermux_tensorflow::TensorFlow;
use infermux_text::Text;
use infermux_trees::Trees;

#[derive(clap::Args, Debug, Default)]
#[command(next_help_heading = "Runtimes")]
pub struct RuntimeFlags {
    /// What runs ONNX models: auto, embedded or onnxruntime
    #[arg(long, env = "INFERMUX_ONNX_ENGINE", value_name = "ENGINE", default_value = "auto")]
    onnx_engine: infermux_onnx::Engine,

    /// ONNX Runtime's shared library, in place of a search
    #[arg(long, value_name = "FILE")]
    onnxruntime_library: Option<PathBuf>,

    /// TensorFlow's shared library, in place of a search
    #[arg(long, value_name = "FILE")]
    tensorflow_library: Option<PathBuf>,

    /// A library of custom TensorFlow ops. Repeatable
    #[arg(long, value_name = "FILE")]
    tensorflow_op_library: Vec<PathBuf>,

    #[command(flatten)]
    python: PythonOptions,
}

/// Each runtime's options, which a command may change after reading the shared flags.
#[derive(Default)]
pub struct Runtimes {
    pub onnx: infermux_onnx::Options,
    pub python: PythonOptions,
    pub tensorflow: infermux_tensorflow::Options,
}

impl From<RuntimeFlags> for Runtimes {
    fn from(flags: RuntimeFlags) -> Self {
        Self {
            onnx: infermux_onnx::Options { engine: flags.onnx_engine, library: flags.onnxruntime_library },
            python: flags.python,
            tensorflow: infermux_tensorflow::Options {
                library: flags.tensorflow_library,
                op_libraries: flags.tensorflow_op_library,
                ..Default::default()
            },
        }
    }
}

impl Runtimes {
    /// Called before any thread starts, so a runtime may set environment variables. Where two match the same
    /// files equally well, the earlier gets them.
    pub fn build(self) -> Vec<Arc<dyn Runtime>> {
        // Each runtime starts its engine at its first model, so an unused one costs nothing.
        let onnx: Arc<dyn Runtime> = Arc::new(Onnx::new(self.onnx));
        let python: Arc<dyn Runtime> = Arc::new(Python::new(self.python));
        let trees: Arc<dyn Runtime> = Arc::new(Trees::new(python.clone()));
        vec![
            Arc::new(Mlflow::new(vec![onnx.clone(), trees.clone()], python.clone())),
            onnx.clone(),
            python,
            trees,
            Arc::new(TensorFlow::new(self.tensorflow)),
            Arc::new(LanguageModels::default()),
            Arc::new(Text::new(onnx)),
            Arc::new(Ensembles),
            Arc::new(Photos),
        ]
    }
}

/// See [`infermux_store::ChooseFiles`].
pub fn choose_hub_files(
    config: &[u8],
    paths: &[&str],
    has_graph: bool,
    is_graph_named: bool,
) -> Result<HubFiles> {
    match infermux_llm::choose_hub_files(config, paths).filter(|_| !is_graph_named) {
        Some(files) => Ok(HubFiles::WithoutGraph(files)),
        None => infermux_text::choose_hub_files(config, paths, has_graph, is_graph_named)
            .or_else(|error| has_graph.then(|| infermux_photos::choose_hub_files(config, paths)).ok_or(error))
            .map(HubFiles::BesideGraph),
    }
}
