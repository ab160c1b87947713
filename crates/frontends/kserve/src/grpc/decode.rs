//! Reads a `ModelInferRequest`. Raw tensors are borrowed from the message.

use std::collections::BTreeMap;

use bytes::Bytes;
use infermux_engine::{Error, Parameter, Result};
use infermux_tensor::{DataType, Element, MAX_RANK, Name, Shape, Tensor, TensorError};
use infermux_web::offload;
use infermux_wire::inference::infer_parameter::ParameterChoice;
use infermux_wire::inference::model_infer_request::InferInputTensor;
use infermux_wire::inference::{InferParameter, InferTensorContents, ModelInferRequest};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::inference::{Inference, Input, about, datatype, dimension};
use crate::parameters::{MAX_ENTRIES, Side, TensorParameters, check_count};

const RAW_INPUT_CONTENTS: u32 = 7;

pub(super) struct Decoded {
    pub model: String,
    pub version: String,
    pub id: Name,
    /// An error here fails only this request, and does not end a stream.
    pub inference: Result<Inference>,
}

pub(super) async fn request(message: Bytes) -> Result<Decoded> {
    let cost = if message.len() > 2 * MAX_ENTRIES { measure_decoded(&message)? } else { 0 };
    offload(cost, move || {
        infermux_wire::check_growth::<ModelInferRequest>(&message)?;
        let mut request = ModelInferRequest::decode(message).map_err(malformed)?;
        let (model, version) =
            (std::mem::take(&mut request.model_name), std::mem::take(&mut request.model_version));
        let mut inference = Inference::default();
        inference.request.id = Name::new(&request.id);
        inference.identify();
        let id = inference.request.id.clone();
        let inference = fill(&mut inference, &model, request).map(|()| inference);
        Ok(Decoded { model, version, id, inference })
    })
    .await
}

pub(super) fn malformed(cause: prost::DecodeError) -> Error {
    Error::invalid(format!("the request message is malformed: {cause}"))
}

/// How many bytes must really be decoded. Entries are counted first, since two bytes on the wire
/// can make a few hundred in memory.
fn measure_decoded(mut rest: &[u8]) -> Result<usize> {
    let (mut cost, mut counts) = (0, [0; RAW_INPUT_CONTENTS as usize + 1]);
    while !rest.is_empty() {
        let before = rest.len();
        let (tag, kind) = decode_key(&mut rest).map_err(malformed)?;
        skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
        cost += if tag == RAW_INPUT_CONTENTS { 0 } else { before - rest.len() };
        let count = &mut counts[if tag <= RAW_INPUT_CONTENTS { tag as usize } else { 0 }];
        *count += 1;
        check_count(*count, "inputs, outputs or parameters")?;
    }
    Ok(cost)
}

fn fill(inference: &mut Inference, model: &str, request: ModelInferRequest) -> Result<()> {
    for (key, value) in request.parameters {
        inference.set_parameter(&key, parameter(&key, value)?)?;
    }
    let is_raw = !request.raw_input_contents.is_empty();
    let mut raw = request.raw_input_contents.into_iter();
    for InferInputTensor { name, datatype: type_name, shape: dims, parameters, contents } in request.inputs {
        let with_name = |error| about("input", &name, error);
        let place = tensor_parameters(Side::Input, parameters)
            .and_then(|mut all| all.take_range())
            .map_err(with_name)?;
        let (datatype, shape) = (datatype(&type_name).map_err(with_name)?, shape(&dims).map_err(with_name)?);
        let input = Input { name: Name::new(&name), datatype, shape };
        let contents = contents.filter(|contents| *contents != InferTensorContents::default());
        match (place, contents) {
            (Some(place), None) => inference.add_shared(input, place)?,
            (Some(_), Some(_)) => {
                return Err(with_name(Error::invalid(
                    "it must set only one of 'contents' and 'shared_memory_region'",
                )));
            }
            (None, Some(_)) if is_raw => {
                return Err(Error::invalid(format!(
                    "contents field must not be specified when using raw_input_contents \
                     for '{name:.256}' for model '{model:.256}'"
                )));
            }
            (None, None) if is_raw => {
                let bytes = raw
                    .next()
                    .ok_or_else(|| with_name(Error::invalid("raw_input_contents has no entry for it")))?;
                inference.add_bytes(input, bytes)?;
            }
            (None, contents) => {
                let tensor = typed(&input, contents.unwrap_or_default()).map_err(with_name)?;
                inference.add_tensor(input, tensor)?;
            }
        }
    }
    if raw.len() > 0 {
        return Err(Error::invalid(format!(
            "unexpected additional input data: raw_input_contents has {} more entries than there are inputs",
            raw.len()
        )));
    }
    for output in request.outputs {
        let parameters = tensor_parameters(Side::Output, output.parameters);
        inference
            .add_output(&output.name, parameters.map_err(|error| about("output", &output.name, error))?)?;
    }
    Ok(())
}

fn shape(dims: &[i64]) -> Result<Shape> {
    if dims.len() > MAX_RANK {
        return Err(Error::invalid(TensorError::RankTooHigh(dims.len()).to_string()));
    }
    dims.iter().map(|&length| dimension(length)).collect()
}

fn parameter(key: &str, parameter: InferParameter) -> Result<Parameter> {
    Ok(match parameter.parameter_choice {
        Some(ParameterChoice::BoolParam(flag)) => Parameter::Bool(flag),
        Some(ParameterChoice::Int64Param(number)) => Parameter::Int(number),
        Some(ParameterChoice::Uint64Param(number)) => Parameter::Uint(number),
        Some(ParameterChoice::DoubleParam(number)) => Parameter::Float(number),
        Some(ParameterChoice::StringParam(text)) => Parameter::Text(text),
        None => return Err(Error::invalid(format!("the parameter '{key:.256}' has no value"))),
    })
}

fn tensor_parameters(side: Side, given: BTreeMap<String, InferParameter>) -> Result<TensorParameters> {
    let mut parameters = TensorParameters::default();
    given.into_iter().try_for_each(|(key, value)| parameters.set(side, &key, || parameter(&key, value)))?;
    Ok(parameters)
}

/// The tensor in whichever field of `contents` suits its datatype; the others must be empty.
fn typed(input: &Input, mut contents: InferTensorContents) -> Result<Result<Tensor, TensorError>> {
    use std::mem::take;
    let Input { datatype, shape, .. } = input;
    let (field, tensor) = match datatype {
        DataType::Bool => {
            let bytes: Vec<u8> = take(&mut contents.bool_contents).into_iter().map(u8::from).collect();
            ("bool_contents", Tensor::new(DataType::Bool, shape, bytes))
        }
        DataType::I8 => ("int_contents", narrow::<i8, _>(shape, take(&mut contents.int_contents))?),
        DataType::I16 => ("int_contents", narrow::<i16, _>(shape, take(&mut contents.int_contents))?),
        DataType::I32 => ("int_contents", Tensor::from_slice(shape, &take(&mut contents.int_contents))),
        DataType::I64 => ("int64_contents", Tensor::from_slice(shape, &take(&mut contents.int64_contents))),
        DataType::U8 => ("uint_contents", narrow::<u8, _>(shape, take(&mut contents.uint_contents))?),
        DataType::U16 => ("uint_contents", narrow::<u16, _>(shape, take(&mut contents.uint_contents))?),
        DataType::U32 => ("uint_contents", Tensor::from_slice(shape, &take(&mut contents.uint_contents))),
        DataType::U64 => ("uint64_contents", Tensor::from_slice(shape, &take(&mut contents.uint64_contents))),
        DataType::F32 => ("fp32_contents", Tensor::from_slice(shape, &take(&mut contents.fp32_contents))),
        DataType::F64 => ("fp64_contents", Tensor::from_slice(shape, &take(&mut contents.fp64_contents))),
        DataType::Bytes => {
            ("bytes_contents", Tensor::from_strings(shape, take(&mut contents.bytes_contents)))
        }
        _ => ("raw_input_contents", Tensor::new(*datatype, shape, Bytes::new())),
    };
    if contents != InferTensorContents::default() {
        return Err(Error::invalid(format!(
            "unexpected explicit tensor data: {datatype} belongs in {field}"
        )));
    }
    Ok(tensor)
}

fn narrow<T, Wide>(shape: &[usize], values: Vec<Wide>) -> Result<Result<Tensor, TensorError>>
where
    T: Element + TryFrom<Wide>,
    Wide: Copy + std::fmt::Display,
{
    let out_of_range = |value| Error::invalid(format!("{value} is out of range for {}", T::DATATYPE));
    let values = values.into_iter().map(|value| T::try_from(value).map_err(|_| out_of_range(value)));
    Ok(Tensor::from_slice(shape, &values.collect::<Result<Vec<T>>>()?))
}
