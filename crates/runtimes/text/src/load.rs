//! Chooses what runs a folder, and whether it answers tensors beside text.
//!
//! A folder with an ONNX file at its top is an ONNX model too, and that file's tensors are its default
//! signature. If such a folder turns out to be no text model, it is served as the ONNX model alone.

use std::path::Path;
use std::sync::Arc;

use infermux_model::{
    BatchExecutor, Batching, Error, Executor, Interface, Loaded, ModelSource, Result, Runtime, Signature,
    TextEngine, TextSettings,
};
use infermux_system::environment;
use infermux_wire::inference::ModelConfig;
use infermux_wire::inference::model_instance_group::Kind;

use crate::backend::{Graph, GraphBackend, NativeBackend};
use crate::deferred::Deferred;
use crate::encoder::Architecture;
use crate::executor::TextExecutor;
use crate::files;
use crate::folder::Folder;
use crate::kernels::Precision;
use crate::model::TextModel;
use crate::signatures::Method;
use crate::weights::Weights;

/// A folder's ONNX file, as its own runtime loaded it.
struct Onnx {
    engine: String,
    executor: Arc<dyn BatchExecutor>,
    signature: Signature,
    /// 0 until it has loaded.
    instances: usize,
    config: Option<ModelConfig>,
}

/// The text model, what runs it, and how many of its batches may run at once.
type Text = (TextModel, String, usize);

pub fn load(runtime: &Arc<dyn Runtime>, source: &ModelSource) -> Result<Loaded> {
    let Some(top_graph) = files::top_graph(&source.path) else {
        let text = load_text(runtime, source, &mut None)?;
        let (options, name) = (&source.options, &source.name);
        if options.latency_target.is_some() || matches!(options.batching, Batching::Fixed(_)) {
            tracing::warn!(model = %name, "`batching` and a latency target have no effect on text; hint: set `batch_tokens`");
        }
        return Ok(assemble(source, text, None));
    };
    let (graph_source, mut onnx) = (graph_source(runtime, source, &top_graph), None);
    let text = match load_text(runtime, source, &mut onnx) {
        Ok(text) => text,
        // Settings for text show that tensors alone will not do.
        Err(error) if source.options.text != TextSettings::default() || error.is_transient() => {
            return Err(error);
        }
        Err(error) => {
            drop(onnx);
            let loaded = runtime.load(&graph_source)?;
            tracing::warn!(model = %source.name, %error, "the model takes tensors, but no text");
            return Ok(loaded);
        }
    };
    let tensors = match onnx.or_else(|| defer(runtime, &graph_source)) {
        Some(onnx) => onnx,
        None => load_onnx(runtime, &graph_source)?,
    };
    Ok(assemble(source, text, Some(tensors)))
}

/// Leaves the ONNX file in `onnx`, if it had to be loaded.
fn load_text(runtime: &Arc<dyn Runtime>, source: &ModelSource, onnx: &mut Option<Onnx>) -> Result<Text> {
    let (folder, settings) = (Folder::read(&source.path)?, &source.options.text);
    let groups = &source.config.instance_group;
    let native = if settings.engine == TextEngine::Onnx {
        Err(Error::invalid("its settings have `engine = \"onnx\"`"))
    } else if groups.iter().any(|group| group.kind() == Kind::Gpu || !group.gpus.is_empty()) {
        Err(Error::invalid("it is to run on a GPU"))
    } else {
        Architecture::read(&folder.config)
            .and_then(|it| if Weights::are_in(&folder.path) { Ok(it) } else { Err(files::no_weights()) })
    };
    let cause = match native {
        Ok(architecture) => {
            let counted: usize = groups.iter().map(|group| group.count.max(0) as usize).sum();
            let instances = if counted > 0 { counted } else { environment::cores() };
            let precision = if settings.is_int8() { Precision::Int8 } else { Precision::Float32 };
            let backend =
                || Ok(Box::new(NativeBackend::load(&folder, &architecture, precision, instances)?) as _);
            let model = TextModel::load(source, &folder, false, backend)?;
            let engine = format!("text ({})", model.info.precision);
            return Ok((model, engine, instances));
        }
        Err(cause) => cause,
    };
    let path = files::graph(&source.path).ok_or_else(|| files::needs_graph(&cause))?;
    if settings.is_int8() {
        return Err(Error::invalid(format!(
            "`precision` is for the built-in encoder, and {}",
            cause.message()
        ))
        .with_hint("remove it; a quantised ONNX file can be served instead"));
    }
    let graph_source = graph_source(runtime, source, &path);
    let Onnx { engine, executor, signature, instances, .. } = onnx.insert(load_onnx(runtime, &graph_source)?);
    let graph = Graph { source: graph_source, executor: executor.clone(), signature: signature.clone() };
    let backend = || Ok(Box::new(GraphBackend::load(&folder, graph)?) as _);
    Ok((TextModel::load(source, &folder, executor.gpu_instances() > 0, backend)?, engine.clone(), *instances))
}

/// What the ONNX runtime would have been given, had the engine chosen it for `path`.
fn graph_source(runtime: &Arc<dyn Runtime>, source: &ModelSource, path: &Path) -> ModelSource {
    let format = runtime.formats().first().copied().unwrap_or(source.format);
    let config = ModelConfig {
        backend: format.backend.into(),
        platform: format.platform.into(),
        default_model_filename: path.file_name().unwrap_or_default().to_string_lossy().into(),
        ..source.config.clone()
    };
    ModelSource { format, path: path.into(), config, ..source.clone() }
}

fn load_onnx(runtime: &Arc<dyn Runtime>, source: &ModelSource) -> Result<Onnx> {
    let Loaded { engine, executor, signatures, instances, config, .. } = runtime.load(source)?;
    match (executor, signatures.into_iter().next()) {
        (Executor::Batch(executor), Some(signature)) => {
            Ok(Onnx { engine, executor: executor.into(), signature, instances: instances.max(1), config })
        }
        _ => Err(Error::internal("the ONNX runtime gave no model that runs batches")),
    }
}

/// Leaves the weights on disk, unless a configuration or a setting shows that tensors are expected.
fn defer(runtime: &Arc<dyn Runtime>, source: &ModelSource) -> Option<Onnx> {
    let (options, config) = (&source.options, &source.config);
    let is_tuned = options.batching != Batching::Automatic
        || options.padding.is_some()
        || config.max_batch_size > 0
        || config.scheduling_choice.is_some()
        || !(config.input.is_empty() && config.output.is_empty());
    let signature = (!is_tuned).then(|| runtime.read_signature(source)).flatten()?;
    let executor = Arc::new(Deferred::new(runtime.clone(), source.clone()));
    Some(Onnx { engine: String::new(), executor, signature, instances: 0, config: Some(config.clone()) })
}

fn assemble(source: &ModelSource, (model, engine, instances): Text, tensors: Option<Onnx>) -> Loaded {
    let info = Arc::new(model.info.clone());
    let mut signatures: Vec<_> = tensors.iter().map(|onnx| onnx.signature.clone()).collect();
    let text = Arc::new(TextExecutor::new(source, model, signatures.len(), instances));
    signatures.extend(Method::all(&info).iter().map(|method| method.signature(&info)));
    let (executor, instances, config) = match tensors {
        Some(onnx) => {
            let instances = if onnx.instances > 0 { onnx.instances } else { instances };
            (Executor::Both { first: onnx.executor, others: text }, instances, onnx.config)
        }
        None => (Executor::Requests(text), instances, None),
    };
    Loaded {
        signatures,
        interface: Interface::Text(info),
        instances,
        config,
        ..Loaded::new(engine, executor)
    }
}
