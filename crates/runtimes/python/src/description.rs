//! What a worker reports of its load.

use std::time::Duration;

use infermux_engine::{Code, Error, Result, Signature, TensorSpec};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::payload::datatype_named;

pub enum Progress {
    /// The configuration is final, so other workers may start. `Some` if loading changed it.
    Configured(Option<Value>),
    Loaded(Box<Description>),
}

#[derive(Debug, Clone, Deserialize)]
pub struct Description {
    pub signatures: Vec<DescribedSignature>,
    from_config: bool,
    pub instances: usize,
    timeout: Option<f64>,
    pub engine: String,
    pub extra: Value,
    pub config: Option<Value>,
    pub gpu_obstacle: String,
    pub takes_device_tensors: bool,
    pub gives_device_tensors: bool,
    pub uploads_inputs: bool,
    pub checks_readiness: bool,
    pub runs_ahead: bool,
    pub has_metrics: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct DescribedSignature {
    name: String,
    inputs: Vec<DescribedTensor>,
    outputs: Vec<DescribedTensor>,
    max_batch_size: usize,
    concurrency: usize,
    streams: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
struct DescribedTensor {
    name: String,
    datatype: String,
    dims: Option<Vec<i64>>,
    optional: bool,
    labels: Vec<String>,
}

impl Description {
    pub fn timeout(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.timeout?).ok()
    }

    pub fn to_signatures(&self) -> Result<Vec<Signature>> {
        if self.from_config {
            return Ok(Vec::new());
        }
        let signature = |described: &DescribedSignature| {
            Ok(Signature {
                name: described.name.as_str().into(),
                inputs: described.inputs.iter().map(DescribedTensor::to_spec).collect::<Result<_>>()?,
                outputs: described.outputs.iter().map(DescribedTensor::to_spec).collect::<Result<_>>()?,
                max_batch_size: described.max_batch_size,
                concurrency: described.concurrency,
                streams: described.streams,
            })
        };
        self.signatures.iter().map(signature).collect()
    }
}

impl DescribedTensor {
    fn to_spec(&self) -> Result<TensorSpec> {
        let datatype = datatype_named(&self.datatype).ok_or_else(|| {
            Error::invalid(format!("'{}' has the unknown datatype '{}'", self.name, self.datatype))
        })?;
        Ok(TensorSpec {
            optional: self.optional,
            labels: self.labels.as_slice().into(),
            ..TensorSpec::new(self.name.as_str(), datatype, self.dims.clone())
        })
    }
}

#[derive(Deserialize)]
pub struct Failure {
    message: String,
    missing_module: Option<String>,
}

impl Failure {
    pub fn into_error(self) -> Error {
        let error = Error::new(Code::FailedPrecondition, self.message);
        let Some(module) = self.missing_module else { return error };
        let package = match module.as_str() {
            "PIL" => "pillow",
            "cv2" => "opencv-python-headless",
            "sklearn" => "scikit-learn",
            "skimage" => "scikit-image",
            "yaml" => "pyyaml",
            same => same,
        };
        error.with_hint(format!(
            "if it is a library, `pip install {package}` in the model's Python environment, or choose another with --python"
        ))
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::internal(format!("the worker's message is wrong: {error}")))
}
