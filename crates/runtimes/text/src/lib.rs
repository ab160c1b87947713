//! Serves Hugging Face folders: embedders, rerankers and text classifiers.
//!
//! A request's texts become sequences in `inputs`, wait in the `queue`, and run on a `backend` in batches
//! that are budgeted in tokens. That is the built-in `encoder` for BERT and its relatives, and the folder's
//! ONNX file for any other architecture. No code from a folder is ever run.

mod backend;
mod counts;
mod deferred;
mod encoder;
mod executor;
mod files;
mod folder;
mod head;
mod inputs;
mod load;
mod model;
mod outputs;
mod parameters;
mod prompts;
mod queue;
mod sequence;
mod signatures;
mod tokenizer;
mod weights;

use std::path::Path;
use std::sync::Arc;

pub use files::choose_hub_files;
use infermux_kernels as kernels;
use infermux_model::{
    ConfigField, Error, Format, Loaded, MemoryEstimate, ModelSource, Result, Role, Runtime,
};

pub struct Text {
    onnx: Arc<dyn Runtime>,
}

impl Text {
    /// `onnx` loads the ONNX file of a folder that has one.
    pub fn new(onnx: Arc<dyn Runtime>) -> Self {
        Self { onnx }
    }
}

impl Runtime for Text {
    fn formats(&self) -> &'static [Format] {
        &[Format {
            backend: "text",
            markers: &["config.json", "modules.json"],
            role: Role::Weights,
            config_fields: &[
                ConfigField::OpLibraries,
                ConfigField::GraphOptimization,
                ConfigField::GpuAccelerators,
            ],
            ..Format::DEFAULT
        }]
    }

    fn detect(&self, _format: &Format, path: &Path) -> bool {
        files::is_model(path)
    }

    fn memory(&self, format: &Format, path: &Path) -> MemoryEstimate {
        match files::graph(path) {
            Some(graph) if !weights::Weights::are_in(path) => self.onnx.memory(format, &graph),
            // Weights are packed a layer at a time.
            _ => MemoryEstimate::Shared { load_copies: 1 },
        }
    }

    fn is_transient(&self, error: &Error) -> bool {
        self.onnx.is_transient(error)
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        load::load(&self.onnx, source)
    }
}
