//! V2 over gRPC.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http::{Request, Response};
use http_body_util::Full;
use infermux_tensor::cast::{self, Number};
use infermux_tensor::schema::Schema;
use infermux_tensor::{DataType, NamedTensor, Tensor};
use infermux_wire::inference::infer_parameter::ParameterChoice;
use infermux_wire::inference::model_infer_request::{InferInputTensor, InferRequestedOutputTensor};
use infermux_wire::inference::{
    InferParameter, InferTensorContents, ModelInferRequest, ModelInferResponse, ModelMetadataRequest,
    ModelMetadataResponse,
};
use prost::Message;
use serde_json::Value;

use super::{Metadata, datatype};
use crate::connection::Call;
use crate::error::{Context, fail};
use crate::target::Endpoint;
use crate::{RequestedOutput, Result, Spec, Target};

/// A flag for compression, and the message's length.
const PREFIX: usize = 5;

fn call(endpoint: &Endpoint, method: &str, message: &impl Message) -> Result<Call> {
    let length = u32::try_from(message.encoded_len()).context("the request is too large for gRPC")?;
    let mut body = [&[0][..], &length.to_be_bytes()].concat();
    message.encode(&mut body).context("the request")?;
    let Endpoint { authority, prefix, tls, .. } = endpoint;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let head =
        Request::post(format!("{scheme}://{authority}{prefix}/inference.GRPCInferenceService/{method}"));
    let head = head.header(CONTENT_TYPE, "application/grpc").header(TE, "trailers");
    let mut call = head.body(Full::from(body)).context("the URL")?;
    call.headers_mut().extend(endpoint.headers.clone());
    Ok(call)
}

fn message<M: Message + Default>(answer: Response<Bytes>) -> Result<M> {
    let body = answer.into_body();
    if body.len() < PREFIX || body[0] != 0 {
        fail!("the answer holds no uncompressed gRPC message");
    }
    M::decode(body.slice(PREFIX..)).context("the answer is not KServe V2")
}

pub fn ask_metadata(endpoint: &Endpoint, target: &Target) -> Result<Call> {
    let version = target.version.clone().unwrap_or_default();
    call(endpoint, "ModelMetadata", &ModelMetadataRequest { name: target.model.clone(), version })
}

pub fn metadata(answer: Response<Bytes>) -> Result<Metadata> {
    let ModelMetadataResponse { inputs, outputs, schema, image_input, .. } = message(answer)?;
    Ok(Metadata {
        inputs: inputs
            .iter()
            .map(|it| Spec::new(&it.name, &it.datatype, &it.shape))
            .collect::<Result<_>>()?,
        outputs: outputs.iter().flat_map(|it| Spec::new(&it.name, &it.datatype, &it.shape)).collect(),
        schema: serde_json::from_str::<Schema>(&schema).ok().map(Into::into),
        image_input: Some(image_input).filter(|name| !name.is_empty()),
    })
}

pub fn ask_inference(endpoint: &Endpoint, target: &Target, inputs: &[NamedTensor]) -> Result<Call> {
    let describe = |NamedTensor { name, tensor }: &NamedTensor| InferInputTensor {
        name: name.to_string(),
        datatype: tensor.datatype().name().into(),
        shape: tensor.shape().iter().map(|&length| length as i64).collect(),
        ..Default::default()
    };
    let request = ModelInferRequest {
        model_name: target.model.clone(),
        model_version: target.version.clone().unwrap_or_default(),
        parameters: target.parameters.iter().map(|(key, value)| (key.clone(), parameter(value))).collect(),
        inputs: inputs.iter().map(describe).collect(),
        outputs: target.outputs.iter().map(requested).collect(),
        raw_input_contents: inputs.iter().map(|input| input.tensor.data().clone()).collect(),
        ..Default::default()
    };
    call(endpoint, "ModelInfer", &request)
}

fn requested(output: &RequestedOutput) -> InferRequestedOutputTensor {
    let classes =
        (output.classes > 0).then(|| ("classification".to_owned(), parameter(&output.classes.into())));
    InferRequestedOutputTensor { name: output.name.clone(), parameters: classes.into_iter().collect() }
}

fn parameter(value: &Value) -> InferParameter {
    let choice = (value.as_bool().map(ParameterChoice::BoolParam))
        .or(value.as_i64().map(ParameterChoice::Int64Param))
        .or(value.as_u64().map(ParameterChoice::Uint64Param))
        .or(value.as_f64().map(ParameterChoice::DoubleParam))
        .or(value.as_str().map(|text| ParameterChoice::StringParam(text.to_owned())));
    InferParameter { parameter_choice: choice }
}

pub fn outputs(answer: Response<Bytes>) -> Result<Vec<NamedTensor>> {
    let response: ModelInferResponse = message(answer)?;
    let mut raw = response.raw_output_contents.into_iter();
    let mut outputs = Vec::new();
    for output in response.outputs {
        let shape: Vec<usize> = output.shape.iter().map(|&it| it.try_into().unwrap_or(usize::MAX)).collect();
        let tensor = match raw.next() {
            Some(data) => Tensor::new(datatype(&output.datatype)?, &shape, data).map_err(Into::into),
            None => from_contents(datatype(&output.datatype)?, &shape, output.contents.unwrap_or_default()),
        };
        outputs.push(NamedTensor::new(output.name, tensor.context("an output is malformed")?));
    }
    Ok(outputs)
}

/// Some servers answer in typed fields, of which each tensor fills one.
fn from_contents(datatype: DataType, shape: &[usize], contents: InferTensorContents) -> Result<Tensor> {
    if datatype == DataType::Bytes {
        return Ok(Tensor::from_strings(shape, &contents.bytes_contents)?);
    }
    let integers = (contents.bool_contents.into_iter().map(i128::from))
        .chain(contents.int_contents.into_iter().map(i128::from))
        .chain(contents.int64_contents.into_iter().map(i128::from))
        .chain(contents.uint_contents.into_iter().map(i128::from))
        .chain(contents.uint64_contents.into_iter().map(i128::from));
    let floats = contents.fp32_contents.into_iter().map(f64::from).chain(contents.fp64_contents);
    Ok(cast::tensor(datatype, shape, integers.map(Number::Integer).chain(floats.map(Number::Float)))?)
}
