//! The parts of an `MLmodel` file that serving needs.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use infermux_model::{Error, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub const FILE: &str = "MLmodel";
const MAX_BYTES: u64 = 8 << 20;
const REMEDY: &str = "check that it is whole, and as MLflow's `save_model` or `log_model` wrote it";

#[derive(Debug, Deserialize)]
pub struct Manifest {
    pub flavors: Flavors,
    pub signature: Option<WrittenSignature>,
}

#[derive(Debug, Deserialize)]
pub struct Flavors {
    pub python_function: Option<PythonFunction>,
    pub sklearn: Option<Library>,
    pub xgboost: Option<Library>,
    pub lightgbm: Option<Library>,
    pub onnx: Option<Library>,
}

#[derive(Debug, Deserialize)]
pub struct PythonFunction {
    pub loader_module: String,
    /// The method that stands for `predict`.
    pub predict_fn: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Library {
    /// The model's file, within the folder.
    #[serde(alias = "pickled_model")]
    pub data: String,
    pub model_class: Option<String>,
    pub serialization_format: Option<String>,
    /// What MLflow's own loader would trust.
    pub skops_trusted_types: Option<Vec<String>>,
    pub onnx_session_options: Option<IgnoredAny>,
}

/// Each field is a text that holds JSON.
#[derive(Debug, Deserialize)]
pub struct WrittenSignature {
    pub inputs: Option<String>,
    pub params: Option<String>,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Self> {
        let (path, mut text) = (folder.join(FILE), String::new());
        // Opening a pipe would block.
        if !path.is_file() {
            return Err(invalid("it is not a file"));
        }
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(invalid)?;
        if text.len() as u64 > MAX_BYTES {
            return Err(invalid(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
        }
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Result<Self> {
        serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).map_err(invalid)
    }
}

pub fn invalid(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string();
    // The rest is a drawing of the line.
    let cause = cause.lines().next().unwrap_or_default().trim_start_matches("error: ");
    Error::invalid(format!("cannot read MLflow's {FILE}: {cause}")).with_hint(REMEDY)
}
