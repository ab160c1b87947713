//! The TensorFlow runtime: SavedModels and frozen graphs, run by TensorFlow's own C library.
//!
//! The library is opened when the first model needs it, so a server without TensorFlow starts as
//! fast as ever, and fails only those models.

#[allow(unsafe_code)]
mod ffi;
mod frozen;
mod model;
mod options;
mod reach;
mod saved_model;
mod warmup;

use std::path::Path;

use infermux_core::{Error, Executor, Format, Loaded, ModelSource, Result, Runtime, config, environment};

use crate::ffi::Api;
pub use crate::options::Options;

const SAVED_MODEL: Format = Format {
    backend: "tensorflow",
    platform: "tensorflow_savedmodel",
    filename: "model.savedmodel",
    extensions: &[],
    markers: &["saved_model.pb", "saved_model.pbtxt"],
};

const FROZEN_GRAPH: Format = Format {
    backend: "tensorflow",
    platform: "tensorflow_graphdef",
    filename: "model.graphdef",
    extensions: &["graphdef", "pb"],
    markers: &[],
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
        let is_frozen = source.format == FROZEN_GRAPH && !source.path.is_dir();
        let api = Api::get(options.library.as_deref())?;
        options.op_libraries.iter().try_for_each(|path| api.load_ops(path))?;
        let (model, mut description) = match is_frozen {
            true => frozen::load(api, source, &options)?,
            false => saved_model::load(api, &source.path, &options)?,
        };
        if !is_frozen {
            description.warmup = warmup::replay(&model, &source.path, options.warmup_iterations)?;
        }
        Ok(Loaded {
            engine: format!("tensorflow {}", api.version()),
            signatures: model.signatures(),
            instances: config::instance_count(&source.config).unwrap_or_else(environment::cores),
            executor: Executor::Native(Box::new(model)),
            config: None,
            description: Some(Box::new(description)),
        })
    }
}

impl Runtime for TensorFlow {
    fn formats(&self) -> &'static [Format] {
        &[SAVED_MODEL, FROZEN_GRAPH]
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
    let explained = Error::new(error.code(), message.split_whitespace().collect::<Vec<_>>().join(" "));
    match hint {
        Some(hint) => explained.with_hint(hint),
        None => explained,
    }
}
