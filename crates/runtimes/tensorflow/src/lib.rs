//! The TensorFlow runtime: SavedModels and frozen graphs, run by TensorFlow's own C library.
//!
//! The library is opened when the first model needs it, so a server without TensorFlow starts as
//! fast as ever, and fails only those models.

mod edit;
#[allow(unsafe_code)]
mod ffi;
mod frozen;
mod model;
mod options;
mod reach;
mod replicas;
mod saved_model;
mod warmup;
mod wiring;
mod working;

use std::path::Path;
use std::sync::Arc;

use infermux_gpu::{Auto, Device, Placement};
use infermux_model::{
    BatchExecutor, Call, ConfigField, Error, Executor, Format, Interface, Loaded, ModelSource, Result,
    Runtime, Unreadable,
};
use infermux_system::environment;
use infermux_system::watchdog::call_watched;
use infermux_wire::tensorflow::Description;

use crate::ffi::{Api, Session};
use crate::model::Model;
pub use crate::options::Options;
use crate::replicas::Replicas;
use crate::wiring::Wiring;

const SAVED_MODEL: Format = Format {
    backend: "tensorflow",
    platform: "tensorflow_savedmodel",
    filename: "model.savedmodel",
    markers: &["saved_model.pb", "saved_model.pbtxt"],
    describes_tensors: true,
    config_fields: &[ConfigField::OpLibraries, ConfigField::GpuIo],
    ..Format::DEFAULT
};

const FROZEN_GRAPH: Format = Format {
    platform: "tensorflow_graphdef",
    filename: "model.graphdef",
    extensions: &["graphdef", "pb"],
    markers: &[],
    ..SAVED_MODEL
};

pub struct TensorFlow {
    options: Options,
}

impl TensorFlow {
    pub fn new(options: Options) -> Self {
        ffi::quieten();
        Self { options }
    }

    fn open(&self, source: &ModelSource) -> Result<Loaded> {
        let options = self.options.for_model(&source.config)?;
        let api = Api::get(options.library.as_deref())?;
        options.op_libraries.iter().try_for_each(|path| api.load_ops(path))?;
        let place = |auto| Placement::new(&source.config, auto, || usable_gpus(api, &options));
        let mut placement = place(if options.graph_places_itself { Auto::Model } else { Auto::Gpus(1) })?;
        placement.report();
        let load = |device| load_on(device, api, source, &options);
        let (model, description) = load(placement.device(0))?;
        // Copies of a model that keeps state would drift apart.
        if placement.uses_gpus() && !(0..model.entries.len()).all(|index| model.is_stateless(index)) {
            placement = place(Auto::Model)?;
        }
        if wiring::is_asked_for(&source.config) && !placement.uses_gpus() {
            tracing::warn!(model = source.config.name, "gpu_io is ignored: no instance has KIND_GPU");
        }
        let instances = placement.instances().unwrap_or_else(environment::cores);
        let mut signatures = model.signatures();
        signatures.iter_mut().for_each(|signature| signature.concurrency = placement.batches_in_flight());
        let may_use_gpus = placement.device(0) == Device::Model && usable_gpus(api, &options).is_ok();
        let model: Box<dyn BatchExecutor> = match placement.uses_gpus() || may_use_gpus {
            true => Box::new(Replicas::load(model, &placement, instances, |device| Ok(load(device)?.0))?),
            false => Box::new(model),
        };
        Ok(Loaded {
            mlflow: None,
            engine: format!("tensorflow {}", api.version()),
            signatures,
            instances,
            executor: Executor::Batch(model),
            config: Some(placement.config),
            interface: Interface::SavedModel(Arc::new(description)),
        })
    }
}

/// The GPUs that TensorFlow can use, or why there are none.
fn usable_gpus(api: &'static Api, options: &Options) -> Result<Vec<usize>> {
    let mut gpus = infermux_gpu::visible()?;
    open_gpus(api)?;
    let count = Session::from_graph_def(api, &[], &options.session)?.gpu_count()?;
    gpus.retain(|&gpu| gpu < count);
    if gpus.is_empty() {
        return Err(Error::invalid(format!("TensorFlow {} finds no GPU through CUDA", api.version()))
            .with_hint(
                "`pip uninstall -y tensorflow-cpu tensorflow && pip install 'tensorflow[and-cuda]'`",
            ));
    }
    Ok(gpus)
}

/// TensorFlow opens every GPU for its first session, and ends the process if one is too full for that.
fn open_gpus(api: &Api) -> Result<()> {
    match infermux_gpu::gpus() {
        Ok(gpus) if api.is_built_for_gpus() => gpus.iter().try_for_each(|gpu| gpu.enter().map(drop)),
        _ => Ok(()),
    }
}

fn load_on(
    device: Device,
    api: &'static Api,
    source: &ModelSource,
    options: &Options,
) -> Result<(Model, Description)> {
    let mut options = options.clone();
    if device == Device::Cpu && infermux_gpu::gpus().is_ok() {
        options.session.device_count.insert("GPU".into(), 0);
    } else {
        open_gpus(api)?;
    }
    // A graph goes to GPU 0 by itself.
    let gpu = if let Device::Gpu(gpu @ 1..) = device { Some(gpu) } else { None };
    let load = |wiring: Option<&Wiring>| {
        if source.format == FROZEN_GRAPH && !source.path.is_dir() {
            return frozen::load(api, source, &options, gpu, wiring);
        }
        let (model, mut description) = saved_model::load(api, &source.path, &options, gpu, wiring)?;
        let is_on_gpu = device != Device::Cpu && infermux_gpu::gpus().is_ok();
        let call = |call: Call<'_>| call_watched(source, &model, is_on_gpu, call);
        let subject = warmup::Subject { model: &model, call: &call };
        description.warmup = warmup::replay(&subject, &source.path, options.warmup_iterations)?;
        Ok((model, description))
    };
    let Device::Gpu(id) = device else { return load(None) };
    let wired = Wiring::new(api, id, &source.config, &options.session).and_then(|wiring| load(Some(&wiring)));
    wired.or_else(|cause| {
        let loaded = load(None)?;
        tracing::info!(model = source.config.name, gpu = id, "tensors pass through the host: {cause}");
        Ok(loaded)
    })
}

impl Runtime for TensorFlow {
    fn formats(&self) -> &'static [Format] {
        &[SAVED_MODEL, FROZEN_GRAPH]
    }

    fn unreadable(&self) -> &'static [Unreadable] {
        const EXPORT: &str = "export it as a SavedModel with `model.export(\"NAME/1\")`, and serve that";
        &[
            Unreadable { suffix: ".keras", kind: "a Keras archive", remedy: EXPORT },
            Unreadable { suffix: ".h5", kind: "a Keras HDF5 file", remedy: EXPORT },
            Unreadable { suffix: ".hdf5", kind: "a Keras HDF5 file", remedy: EXPORT },
            Unreadable {
                suffix: ".tflite",
                kind: "a TensorFlow Lite model",
                remedy: "serve the SavedModel that it was converted from",
            },
        ]
    }

    fn load(&self, source: &ModelSource) -> Result<Loaded> {
        self.open(source).map_err(|error| explain(error, &source.path))
    }
}

/// Takes the model's folder out of one of TensorFlow's messages, since clients read them, and adds
/// the remedy for the failures that have one.
fn explain(error: Error, folder: &Path) -> Error {
    let message = match folder.to_str().map(|folder| folder.trim_end_matches('/')) {
        Some(folder) if folder.contains('/') => {
            error.message().replace(&format!("{folder}/"), "").replace(folder, "the model's folder")
        }
        _ => error.message().to_owned(),
    };
    let hint = error.hint().or(if message.contains(model::UNKNOWN_OP) {
        Some("name the library that defines the op with --tensorflow-op-library, or install a newer TensorFlow")
    } else if model::MISSING_VARIABLE.iter().any(|text| message.contains(text)) {
        Some("the export lacks its variables; write a Keras 3 model with `model.export(PATH)`, not `tf.saved_model.save`")
    } else {
        None
    });
    Error::new(error.code(), message.split_whitespace().collect::<Vec<_>>().join(" ")).with_any_hint(hint)
}
