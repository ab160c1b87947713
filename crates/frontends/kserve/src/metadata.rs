//! What the server and its models say of themselves.

use std::sync::Arc;

use infermux_engine::{Code, Error, Model, ModelHandle, Result, TensorSpec, VersionChoice};
use infermux_wire::inference::model_metadata_response::TensorMetadata;
use infermux_wire::inference::{ModelMetadataResponse, ServerMetadataResponse};

use crate::State;
use crate::inference::find_signature;

const EXTENSIONS: [&str; 12] = [
    "classification",
    "sequence",
    "model_repository",
    "model_repository(unload_dependents)",
    "schedule_policy",
    "model_configuration",
    "system_shared_memory",
    "binary_tensor_data",
    "parameters",
    "statistics",
    "trace",
    "logging",
];

/// Puts an unknown label in the words that Triton has for a version that is no number.
pub(crate) fn reword(error: Error, version: &VersionChoice) -> Error {
    match version {
        VersionChoice::Label(text) if error.code() == Code::InvalidArgument => {
            let opening = match text.parse::<i64>() {
                Ok(_negative) => "invalid model version specified",
                Err(_) => "failed to get model version from specified version string",
            };
            let message =
                format!("{opening} '{text:.40}': it is not a version number, nor a label of the model");
            Error::invalid(message).with_any_hint(error.hint())
        }
        _ => error,
    }
}

pub(crate) async fn find(state: &State, name: &str, version_text: &str) -> Result<Arc<Model>> {
    let version = VersionChoice::parse(version_text);
    state.server.model(name, &version).await.map_err(|error| reword(error, &version))
}

pub(crate) async fn resolve(state: &State, name: &str, version_text: &str) -> Result<ModelHandle> {
    let version = VersionChoice::parse(version_text);
    state.server.resolve(name, &version).await.map_err(|error| reword(error, &version))
}

pub(crate) fn is_ready(state: &State, name: &str, version_text: &str) -> bool {
    state.server.ready_model(name, &VersionChoice::parse(version_text)).is_ok_and(|model| model.is_ready())
}

pub(crate) fn server(state: &State) -> ServerMetadataResponse {
    let cuda = infermux_gpu::gpus().is_ok().then_some("cuda_shared_memory");
    ServerMetadataResponse {
        name: state.options.server_name.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        extensions: EXTENSIONS.into_iter().chain(cuda).map(String::from).collect(),
    }
}

/// `version` is as the request has it.
pub(crate) fn model(
    state: &State,
    model: &Model,
    version: &str,
    signature: &str,
) -> Result<ModelMetadataResponse> {
    let signature = &model.signatures()[find_signature(model, signature)?];
    let mut versions = vec![model.version()];
    if version.is_empty() {
        let ready = state.server.ready_models();
        versions
            .extend(ready.iter().filter(|other| other.name() == model.name()).map(|other| other.version()));
        versions.sort_unstable();
        versions.dedup();
    }
    let image_input =
        model.spec().preprocessed.map(|index| model.signatures()[index].inputs[0].name.to_string());
    Ok(ModelMetadataResponse {
        name: model.name().to_string(),
        versions: versions.iter().map(i64::to_string).collect(),
        platform: model.platform().to_owned(),
        inputs: signature.inputs.iter().map(tensor).collect(),
        outputs: signature.outputs.iter().map(tensor).collect(),
        schema: String::new(),
        image_input: image_input.unwrap_or_default(),
    })
}

/// The protocol has no way to say that the rank is unknown.
fn tensor(spec: &TensorSpec) -> TensorMetadata {
    TensorMetadata {
        name: spec.name.to_string(),
        datatype: spec.datatype.name().to_owned(),
        shape: spec.dims.clone().unwrap_or_else(|| vec![-1]),
    }
}
