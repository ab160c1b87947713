//! What a worker reports of its load.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use infermux_model::service::ServiceInfo;
use infermux_model::{Code, Error, Result, Signature, TensorSpec};
use infermux_tensor::schema::Schema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::payload::datatype_named;

pub enum Progress {
    /// The configuration is final, so other workers may start. `Some` if loading changed it.
    Configured(Option<Value>),
    Loaded(Box<Description>),
}

/// The progress of workers that were started together. Its methods block.
pub struct Loads(pub(crate) Receiver<Result<Progress>>);

impl Loads {
    pub fn next_progress(&self) -> Result<Progress> {
        self.0.recv().map_err(|_| Error::internal("the server stopped during the load"))?
    }

    pub fn next_loaded(&self) -> Result<Description> {
        loop {
            if let Progress::Loaded(description) = self.next_progress()? {
                return Ok(*description);
            }
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
pub struct Description {
    pub(crate) signatures: Vec<DescribedSignature>,
    from_config: bool,
    pub instances: usize,
    timeout: Option<f64>,
    pub engine: String,
    #[serde(deserialize_with = "shared")]
    pub service: Option<Arc<ServiceInfo>>,
    #[serde(default, deserialize_with = "shared")]
    pub schema: Option<Arc<Schema>>,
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
    pub(crate) fn timeout(&self) -> Option<Duration> {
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
    hint: Option<String>,
}

impl Failure {
    pub fn into_error(self) -> Error {
        self.hint.into_iter().fold(Error::new(Code::FailedPrecondition, self.message), Error::with_hint)
    }
}

pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::internal(format!("the worker's message is wrong: {error}")))
}

fn shared<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    json: D,
) -> Result<Option<Arc<T>>, D::Error> {
    Ok(Option::<T>::deserialize(json)?.map(Arc::new))
}
