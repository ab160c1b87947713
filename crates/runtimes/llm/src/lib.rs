//! Serves language models by starting, watching and fronting an engine that speaks OpenAI's API.
//!
//! Each version has one `engine` process. The `executor` gives it OpenAI's own requests through `relay`, and
//! the tensors of Triton's vLLM backend through `generate`. Queueing and batching are the engine's.

mod chunks;
mod config;
mod engine;
mod executor;
mod files;
mod generate;
mod media;
mod metrics;
mod object;
mod relay;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

pub use files::choose_hub_files;
use infermux_model::{
    ChatInfo, Executor, Format, Interface, Loaded, MemoryEstimate, ModelSource, Result, Role, Runtime,
};
use infermux_tensor::Name;
use parking_lot::Mutex;

use self::engine::{Engine, Program};
use self::executor::Generator;
use self::metrics::{Metrics, TokenCounts};

const GGUF: Format = Format {
    backend: "llama_cpp",
    filename: "model.gguf",
    extensions: &["gguf"],
    role: Role::Weights,
    ..Format::DEFAULT
};

/// Triton's `model.json` is a marker and no default file name, since XGBoost's files are often so called.
const VLLM: Format = Format {
    backend: "vllm",
    markers: &[files::CONFIG, files::MODEL_JSON],
    role: Role::Weights,
    ..Format::DEFAULT
};

#[derive(Default)]
pub struct LanguageModels {
    /// By model. They outlast its versions.
    unreported: Mutex<HashMap<Name, Arc<TokenCounts>>>,
}

impl Runtime for LanguageModels {
    fn formats(&self) -> &'static [Format] {
        &[GGUF, VLLM]
    }

    fn detect(&self, format: &Format, path: &Path) -> bool {
        if *format == GGUF { files::is_first_gguf(path) } else { files::is_model_folder(path) }
    }

    fn memory(&self, format: &Format, _path: &Path) -> MemoryEstimate {
        MemoryEstimate::PerInstance { base: if *format == GGUF { 256 << 20 } else { 2 << 30 }, instances: 1 }
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        let signatures = executor::signatures();
        let config = config::complete(source, &signatures[0]);
        let program = Program::new(source, source.format == GGUF)?;
        let engine = Engine::start(program)?;
        let unreported = self.unreported.lock().entry(source.name.clone()).or_default().clone();
        let engine_name = engine.program().name.clone();
        let generator = Generator::new(source, engine, Metrics::new(source, unreported));
        Ok(Loaded {
            signatures,
            interface: Interface::Chat(Arc::new(ChatInfo { hub_id: source.hub_id.clone() })),
            config: Some(config),
            ..Loaded::new(engine_name, Executor::Requests(Arc::new(generator)))
        })
    }
}
