//! The states of a model's versions, and its signatures.

use infermux_engine::{Code, Error, Model, Result, TensorSpec, VersionChoice, VersionState, VersionStatus};
use infermux_wire::tensorflow::serving::model_version_status::State;
use infermux_wire::tensorflow::serving::{
    GetModelStatusResponse, ModelVersionStatus, SignatureDefMap, StatusProto,
};
use infermux_wire::tensorflow::tensor_info::Encoding;
use infermux_wire::tensorflow::{DataType, SignatureDef, TensorInfo, TensorShapeProto};

use crate::target::signature_name;
use crate::{Api, excerpt, wire_code};

impl Api {
    /// Succeeds whatever the states are, as long as some version is known.
    pub(crate) fn status(&self, name: &str, choice: &VersionChoice) -> Result<GetModelStatusResponse> {
        self.server.authorize_model(name)?;
        let number = match choice {
            VersionChoice::Latest => None,
            VersionChoice::Number(number) => Some(*number),
            // TensorFlow Serving ignores the label, so an unknown one is no error.
            VersionChoice::Label(_) => {
                self.server.ready_model(name, choice).ok().map(|model| model.version())
            }
        };
        let statuses = self.server.statuses(Some(name));
        let wanted = statuses.iter().filter(|status| number.is_none() || status.version == number);
        let model_version_status: Vec<_> = wanted.filter_map(version_status).collect();
        if !model_version_status.is_empty() {
            return Ok(GetModelStatusResponse { model_version_status });
        }
        let message = match number {
            Some(number) => format!("Could not find version {number} of model {}", excerpt(name)),
            None => format!("Could not find any versions of model {}", excerpt(name)),
        };
        let cause =
            statuses.iter().find(|status| status.version.is_none()).and_then(|status| status.error.as_ref());
        let cause = cause.map(|cause| cause.hint().unwrap_or(cause.message()).to_owned());
        let hint = cause.or_else(|| self.server.ready_model(name, choice).err()?.hint().map(str::to_owned));
        Err(Error::new(Code::NotFound, message).with_any_hint(hint))
    }
}

fn version_status(status: &VersionStatus) -> Option<ModelVersionStatus> {
    let state = match status.state {
        VersionState::Idle => State::Start,
        VersionState::Loading => State::Loading,
        VersionState::Ready => State::Available,
        VersionState::Unloading => State::Unloading,
        VersionState::Unloaded | VersionState::Failed => State::End,
    };
    let error = status.error.as_ref().map(|error| StatusProto {
        error_code: wire_code(error.code()) as i32,
        error_message: error.to_string(),
    });
    Some(ModelVersionStatus {
        version: status.version?,
        state: state as i32,
        status: Some(error.unwrap_or_default()),
    })
}

/// A SavedModel's own signatures, as stored. Any other model's are put in the same form.
pub fn signatures(model: &Model) -> SignatureDefMap {
    let stored = model.interface().saved_model().map(|stored| stored.signatures.clone()).unwrap_or_default();
    let lacks = |index| stored.is_empty() || model.spec().preprocessed == Some(index);
    let signatures =
        model.tensor_signatures().filter(|(index, _)| lacks(*index)).map(|(index, signature)| {
            let definition = SignatureDef {
                inputs: signature.inputs.iter().map(tensor_info).collect(),
                outputs: signature.outputs.iter().map(tensor_info).collect(),
                method_name: "tensorflow/serving/predict".to_owned(),
                ..SignatureDef::default()
            };
            (signature_name(model, index).to_owned(), definition)
        });
    SignatureDefMap { signature_def: signatures.chain(stored.clone()).collect() }
}

fn tensor_info(spec: &TensorSpec) -> (String, TensorInfo) {
    let info = TensorInfo {
        dtype: DataType::of(spec.datatype) as i32,
        tensor_shape: Some(TensorShapeProto::new(spec.dims.clone().map(Vec::into_iter))),
        encoding: Some(Encoding::Name(spec.name.to_string())),
    };
    (spec.name.to_string(), info)
}
