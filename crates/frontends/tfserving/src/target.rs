//! Finds the model and signature that a request means, and runs it there.

use std::sync::Arc;
use std::time::Instant;

use infermux_engine::{Code, Error, Model, ModelHandle, Payload, Request, Result, Signature, VersionChoice};
use infermux_tensor::{Name, NamedTensor, Shape};
use infermux_wire::tensorflow::serving::ModelSpec;
use infermux_wire::tensorflow::serving::model_spec::VersionChoice as WireVersion;
use infermux_wire::tensorflow::{DEFAULT_SIGNATURE, SignatureDef};

use crate::{Api, excerpt, listing};

/// Which call is being made. TensorFlow Serving words the same failure differently for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    RestPredict,
    Predict,
    Classify,
    Regress,
}

/// One signature of one version, which stays loaded while this is held.
#[derive(Clone)]
pub struct Target {
    pub model: ModelHandle,
    index: usize,
}

impl Target {
    pub fn find(model: &ModelHandle, name: &str, method: Method) -> Result<Self> {
        let stored = model.interface().saved_model();
        let wanted = if name.is_empty() { DEFAULT_SIGNATURE } else { name };
        let index = model.spec().signature_named(wanted);
        // Other kinds of model have a default, whatever it is called.
        if let Some(index) = index.or((stored.is_none() && wanted == DEFAULT_SIGNATURE).then_some(0)) {
            return Ok(Self { model: model.clone(), index });
        }
        if let Some(cause) = stored.and_then(|stored| stored.uncallable.get(wanted)) {
            return Err(Error::invalid(format!("signature '{wanted}' cannot be called: {cause}")));
        }
        let wanted = excerpt(wanted);
        let error = match method {
            Method::RestPredict => {
                Error::invalid(format!("Serving signature name: \"{wanted}\" not found in signature def"))
            }
            Method::Predict => {
                Error::new(Code::FailedPrecondition, format!("Serving signature key \"{wanted}\" not found"))
            }
            _ => Error::invalid(format!("No signature was found with the name: {wanted}")),
        };
        let names = listing(model.tensor_signatures().map(|(index, _)| signature_name(model, index)));
        Err(error.with_hint(format!("set signature_name to one of {names}")))
    }

    pub fn at(model: &ModelHandle, index: usize) -> Self {
        Self { model: model.clone(), index }
    }

    /// A text model's task, if this is the tensors of its ONNX file, which come first and have no name.
    pub fn text_instead(&self) -> Option<Self> {
        let is_tensors = self.model.interface().text().is_some() && self.signature().name.is_empty();
        is_tensors.then(|| Self::at(&self.model, self.index + 1))
    }

    pub fn signature(&self) -> &Signature {
        &self.model.signatures()[self.index]
    }

    pub fn name(&self) -> &str {
        signature_name(&self.model, self.index)
    }

    /// The signature as a SavedModel stores it.
    pub fn stored(&self) -> Option<&SignatureDef> {
        self.model.interface().saved_model()?.signatures.get(self.name())
    }

    /// What an answer says about where it came from.
    pub fn spec(&self) -> ModelSpec {
        ModelSpec { signature_name: self.name().to_owned(), ..model_spec(&self.model) }
    }
}

/// A model that is not TensorFlow's lists its first signature as the default.
pub fn signature_name(model: &Model, index: usize) -> &str {
    match index == 0 && model.interface().saved_model().is_none() {
        true => DEFAULT_SIGNATURE,
        false => &model.signatures()[index].name,
    }
}

pub fn model_spec(model: &Model) -> ModelSpec {
    let version_choice = Some(WireVersion::Version(model.version()));
    ModelSpec { name: model.name().to_string(), version_choice, signature_name: String::new() }
}

impl Api {
    pub(crate) async fn model(&self, name: &str, version: &VersionChoice) -> Result<ModelHandle> {
        let found = self.server.resolve(name, version).await.and_then(ModelHandle::unless_retired);
        found.map_err(|error| not_served(name, version, error))
    }

    /// Unlike [`Self::model`], never a canary.
    pub(crate) async fn described(&self, name: &str, version: &VersionChoice) -> Result<Arc<Model>> {
        self.server.model(name, version).await.map_err(|error| not_served(name, version, error))
    }

    /// Returns `outputs`, or all of them if that is empty.
    pub(crate) async fn run(
        &self,
        target: &Target,
        method: Method,
        inputs: Vec<NamedTensor>,
        outputs: Vec<Name>,
        deadline: Option<Instant>,
    ) -> Result<Vec<NamedTensor>> {
        let mismatch = ShapeMismatch::among(target.signature(), &inputs);
        let request = Request {
            signature: target.index,
            payload: Payload::Tensors(inputs),
            outputs,
            deadline,
            lax_shapes: target.model.interface().saved_model().is_some(),
            ..Request::default()
        };
        match self.server.infer(&target.model, request).single().await {
            Ok(response) => {
                if let (Some(metrics), Some(timing)) = (&self.metrics, &response.timing) {
                    metrics.ran(target.model.name(), method, timing);
                }
                Ok(response.payload.into_tensors())
            }
            Err(error) => Err(match (error.code(), mismatch) {
                (Code::DeadlineExceeded, _) => timed_out(&error),
                (
                    Code::InvalidArgument | Code::Unimplemented | Code::Internal | Code::Unknown,
                    Some(mismatch),
                ) => error.with_hint(mismatch.hint(target.signature())),
                _ => error,
            }),
        }
    }
}

fn not_served(name: &str, version: &VersionChoice, error: Error) -> Error {
    let request = match version {
        _ if error.code() != Code::NotFound => return error,
        VersionChoice::Latest => format!("Latest({})", excerpt(name)),
        VersionChoice::Number(number) => format!("Specific({}, {number})", excerpt(name)),
        VersionChoice::Label(label) => format!("Specific({}, {})", excerpt(name), excerpt(label)),
    };
    Error::new(Code::NotFound, format!("Servable not found for request: {request}"))
        .with_hint(error.hint().unwrap_or("check the name, and the model's status at GET /v1/models/NAME"))
}

fn timed_out(error: &Error) -> Error {
    const WORDS: &str = "Timed out waiting for notification";
    match error.message().starts_with(WORDS) {
        true => error.clone(),
        false => error.clone().prefixed(format_args!("{WORDS}: ")),
    }
}

/// An input whose shape is not the signature's. Graphs often cope, so this only explains a failure.
struct ShapeMismatch {
    input: usize,
    shape: Shape,
}

impl ShapeMismatch {
    fn among(signature: &Signature, inputs: &[NamedTensor]) -> Option<Self> {
        signature.inputs.iter().enumerate().find_map(|(input, spec)| {
            let shape = inputs.iter().find(|given| given.name == spec.name)?.tensor.shape();
            (!spec.accepts(shape)).then(|| Self { input, shape: Shape::from_slice(shape) })
        })
    }

    fn hint(&self, signature: &Signature) -> String {
        let (spec, shape) = (&signature.inputs[self.input], &self.shape[..]);
        let dims = spec.dims.as_deref().unwrap_or_default();
        let remedy = match (dims.first(), shape.first()) {
            _ if shape.len() + 1 == dims.len() => {
                ", so it may lack the batch dimension: wrap it in one more list".to_owned()
            }
            _ if shape.len() == dims.len() + 1 => ", which is one level of lists too many".to_owned(),
            (Some(&size), Some(&rows)) if shape.len() == dims.len() && size > 0 && size as usize != rows => {
                format!(
                    ": it is fixed to a batch size of {size}, so send that many rows, or export it with None there"
                )
            }
            _ => String::new(),
        };
        format!(
            "input '{}' came with shape {shape:?}, and the signature declares {dims:?}{remedy}",
            spec.name
        )
    }
}
