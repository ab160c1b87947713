//! Writes a `ModelInferResponse`, as pieces, so that large tensors are sent from where they lie.

use bytes::Bytes;
use infermux_engine::{Error, Parameter, Response, Result};
use infermux_tensor::NamedTensor;
use infermux_web::grpc::{PREFIX, encode, prefix};
use infermux_wire::inference::infer_parameter::ParameterChoice;
use infermux_wire::inference::model_infer_response::InferOutputTensor;
use infermux_wire::inference::{InferParameter, ModelInferResponse, ModelStreamInferResponse};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost::{Message, length_delimiter_len};

use crate::inference::Outputs;

/// A tensor up to this size is cheaper to copy than to send as a piece of its own.
const COPIED_BYTES: usize = 4096;

const RAW_OUTPUT_CONTENTS: u32 = 6;
const INFER_RESPONSE: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    Unary,
    /// The response goes inside a `ModelStreamInferResponse`, and says whether it is the last.
    Stream {
        is_final: bool,
    },
}

pub(super) fn answer(outputs: &Outputs, response: Response, call: Call) -> Result<Vec<Bytes>> {
    let mut tensors = outputs.deliver(response.payload)?;
    let mut head = ModelInferResponse {
        model_name: outputs.model.name().as_str().into(),
        model_version: itoa::Buffer::new().format(outputs.model.version()).into(),
        id: outputs.id.as_str().into(),
        parameters: response
            .parameters
            .into_iter()
            .map(|(key, value)| (key.into(), parameter(value)))
            .collect(),
        outputs: tensors.iter().map(describe).collect(),
        raw_output_contents: Vec::new(),
    };
    if let Call::Stream { is_final } = call {
        head.parameters.extend([final_flag(is_final)]);
    }
    // Clients find an output's data by its position, so one in shared memory keeps an empty entry.
    let contents: smallvec::SmallVec<[Bytes; 4]> = tensors
        .drain(..)
        .map(
            |named| {
                if outputs.place(&named.name).is_some() { Bytes::new() } else { named.tensor.into_data() }
            },
        )
        .collect();

    let head_length = head.encoded_len();
    let length = head_length + contents.iter().map(|bytes| field_length(bytes.len())).sum::<usize>();
    let mut out = Vec::with_capacity(length.min(head_length + COPIED_BYTES) + 2 * PREFIX + 8);
    if call == Call::Unary {
        out.extend(prefix(length)?);
    } else {
        out.extend(prefix(field_length(length))?);
        open_field(&mut out, INFER_RESPONSE, length);
    }
    head.encode_raw(&mut out);
    let mut pieces = Vec::new();
    for bytes in contents {
        open_field(&mut out, RAW_OUTPUT_CONTENTS, bytes.len());
        if bytes.len() <= COPIED_BYTES {
            out.extend_from_slice(&bytes);
        } else {
            pieces.extend([std::mem::take(&mut out).into(), bytes]);
        }
    }
    pieces.extend((!out.is_empty()).then(|| out.into()));
    Ok(pieces)
}

/// The message by which a stream says that one request failed.
pub(super) fn failure(id: &str, error: &Error, is_final: bool) -> Result<Bytes> {
    let response =
        ModelInferResponse { id: id.into(), parameters: [final_flag(is_final)].into(), ..<_>::default() };
    // An empty message would read as success.
    let error_message =
        Some(error.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "failed".into());
    encode(&ModelStreamInferResponse { error_message, infer_response: Some(response) }).map(Bytes::from)
}

fn describe(NamedTensor { name, tensor }: &NamedTensor) -> InferOutputTensor {
    InferOutputTensor {
        name: name.as_str().into(),
        datatype: tensor.datatype().name().into(),
        shape: tensor.shape().iter().map(|&length| length as i64).collect(),
        ..InferOutputTensor::default()
    }
}

fn final_flag(is_final: bool) -> (String, InferParameter) {
    ("triton_final_response".into(), parameter(Parameter::Bool(is_final)))
}

fn parameter(parameter: Parameter) -> InferParameter {
    let choice = match parameter {
        Parameter::Bool(flag) => ParameterChoice::BoolParam(flag),
        Parameter::Int(number) => ParameterChoice::Int64Param(number),
        Parameter::Uint(number) => ParameterChoice::Uint64Param(number),
        Parameter::Float(number) => ParameterChoice::DoubleParam(number),
        Parameter::Text(text) => ParameterChoice::StringParam(text),
    };
    InferParameter { parameter_choice: Some(choice) }
}

fn open_field(out: &mut Vec<u8>, tag: u32, length: usize) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Both tags take one byte.
fn field_length(length: usize) -> usize {
    1 + length_delimiter_len(length) + length
}
