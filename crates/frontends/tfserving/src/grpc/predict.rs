//! The Predict call: `TensorProto`s in and out.

use std::collections::BTreeMap;
use std::time::Instant;

use infermux_engine::memory::Reservation;
use infermux_engine::{Error, Result, Stage, TensorSpec};
use infermux_tensor::{Name, NamedTensor, Tensor};
use infermux_web::grpc::encode;
use infermux_web::offload;
use infermux_wire::tensorflow::serving::PredictResponse;
use infermux_wire::tensorflow::{DataType, TensorProto};

use crate::target::{Method, Target};
use crate::{Api, MAX_GROWTH, excerpt, listing};

/// The memory that even an empty string takes on its way into a graph.
const STRING_COST: usize = 64;

impl Api {
    /// `length` is that of the whole request message.
    pub(super) async fn predict(
        &self,
        target: Target,
        inputs: BTreeMap<String, TensorProto>,
        filter: Vec<String>,
        length: usize,
        deadline: Option<Instant>,
    ) -> Result<Vec<u8>> {
        // The core fills in and casts a table model's columns, and then checks them.
        let target = if target.model.interface().table().is_some() {
            Target::at(&target.model, target.model.spec().signature_for(inputs.keys().map(String::as_str)))
        } else if let Some(text) = target.text_instead().filter(|text| check_inputs(text, &inputs).is_ok()) {
            text
        } else {
            check_inputs(&target, &inputs).map(|()| target)?
        };
        let filter = check_filter(&target, &filter)?;
        // A varint of one byte may stand for eight.
        let limit = length.saturating_mul(8).saturating_add(MAX_GROWTH);
        let decoding = Instant::now();
        let inputs = offload(inputs.values().map(bytes_to_fill).fold(0, usize::saturating_add), move || {
            to_tensors(inputs, limit)
        });
        let inputs = inputs.await?;
        target.model.record(Stage::Decode, decoding);
        let outputs = self.run(&target, Method::Predict, inputs, filter, deadline).await?;
        let as_content = self.options.tensor_content;
        offload(outputs.iter().map(|output| output.tensor.data().len()).sum(), move || {
            let encoding = Instant::now();
            let sizes = outputs.iter().map(|output| bytes_to_encode(&output.tensor, as_content));
            let _room = Reservation::new(sizes.fold(0, usize::saturating_add), &outputs)?;
            let outputs = outputs.iter().map(|NamedTensor { name, tensor }| {
                // Only the stored signature tells a quantised type from a plain one.
                let stored = target.stored().and_then(|stored| stored.outputs.get(name.as_str()));
                let dtype = stored.map(|info| DataType::dereferenced(info.dtype));
                let dtype = dtype.filter(|dtype| dtype.layout() == Some(tensor.datatype()));
                let dtype = dtype.unwrap_or_else(|| DataType::of(tensor.datatype()));
                (name.to_string(), TensorProto::from_tensor(tensor, dtype, as_content))
            });
            let answer =
                encode(&PredictResponse { outputs: outputs.collect(), model_spec: Some(target.spec()) });
            target.model.record(Stage::Encode, encoding);
            answer
        })
        .await
    }
}

fn check_inputs(target: &Target, inputs: &BTreeMap<String, TensorProto>) -> Result<()> {
    let signature = target.signature();
    let missing =
        signature.inputs.iter().find(|spec| !spec.optional && !inputs.contains_key(spec.name.as_str()));
    let unknown = inputs.keys().find(|name| signature.input(name).is_none()).map(|name| excerpt(name));
    let (sent, expected) = (inputs.len(), signature.inputs.len());
    let message = match (unknown, missing) {
        (None, None) => {
            return inputs.iter().try_for_each(|(name, proto)| check_type(signature.input(name), proto));
        }
        (Some(name), _) if sent == expected => format!("input tensor alias not found in signature: {name}"),
        (Some(name), _) => {
            format!("input size does not match signature: {sent}!={expected}; '{name}' is unknown")
        }
        (_, Some(spec)) => {
            format!("input size does not match signature: {sent}!={expected}; '{}' is missing", spec.name)
        }
    };
    Err(Error::invalid(message).with_hint(format!("the inputs are {}", names(&signature.inputs))))
}

fn check_type(spec: Option<&TensorSpec>, proto: &TensorProto) -> Result<()> {
    let Some(spec) = spec.filter(|spec| proto.dtype().layout() != Some(spec.datatype)) else { return Ok(()) };
    let (wanted, given) = (DataType::of(spec.datatype).as_str_name(), proto.dtype().as_str_name());
    Err(Error::invalid(format!("Expects input '{}' to be {wanted} but {given} is provided", spec.name))
        .with_hint("nothing is cast, so give `make_tensor_proto` the dtype"))
}

fn check_filter(target: &Target, filter: &[String]) -> Result<Vec<Name>> {
    let signature = target.signature();
    let mut wanted = Vec::new();
    for alias in filter {
        let spec = signature.output(alias).ok_or_else(|| {
            Error::invalid(format!("output tensor alias not found in signature: {}", excerpt(alias)))
                .with_hint(format!("the outputs are {}", names(&signature.outputs)))
        })?;
        if wanted.contains(&spec.name) {
            return Err(Error::invalid(format!("duplicate output tensor alias: {alias}")));
        }
        wanted.push(spec.name.clone());
    }
    Ok(wanted)
}

/// Roughly the work of converting `proto`. Numbers in `tensor_content` are only borrowed.
fn bytes_to_fill(proto: &TensorProto) -> usize {
    if !proto.tensor_content.is_empty() && proto.dtype() != DataType::DtString {
        return 0;
    }
    let dims = proto.tensor_shape.iter().flat_map(|shape| &shape.dim);
    let each = 1 + proto.string_val.last().map_or(0, |text| text.len());
    dims.fold(each, |size, dim| size.saturating_mul(dim.size as usize))
}

/// The most that `tensor` takes as a `TensorProto` and then as bytes.
fn bytes_to_encode(tensor: &Tensor, as_content: bool) -> usize {
    use infermux_tensor::DataType::{Bytes, Complex64, Complex128, F32, F64};
    /// A varint, and the widest field that holds one.
    const INTEGER: usize = 10 + 8;
    let (bytes, count) = (tensor.byte_size(), tensor.element_count());
    match tensor.datatype() {
        Bytes => 2 * bytes + count * STRING_COST,
        _ if as_content => bytes,
        F32 | F64 | Complex64 | Complex128 => 2 * bytes,
        _ => count.saturating_mul(INTEGER),
    }
}

/// How many strings the shape holds beyond those that were sent.
fn repeated_strings(proto: &TensorProto) -> usize {
    if proto.dtype() != DataType::DtString || !proto.tensor_content.is_empty() {
        return 0;
    }
    let dims = proto.tensor_shape.iter().flat_map(|shape| &shape.dim);
    let count = dims.map(|dim| dim.size.max(0) as usize).fold(1, usize::saturating_mul);
    count.saturating_sub(proto.string_val.len())
}

/// The tensors share `limit`.
fn to_tensors(inputs: BTreeMap<String, TensorProto>, mut limit: usize) -> Result<Vec<NamedTensor>> {
    let convert = |(name, proto): (String, TensorProto)| {
        let repeats = repeated_strings(&proto);
        limit = limit.checked_sub(repeats.saturating_mul(STRING_COST)).ok_or_else(|| {
            Error::invalid(format!("tensor parsing error: {name}: its shape needs {repeats} more strings"))
                .with_hint("send them all, or correct the shape")
        })?;
        let tensor = proto.to_tensor(limit);
        let tensor =
            tensor.map_err(|error| Error::invalid(format!("tensor parsing error: {name}: {error}")))?;
        limit = limit.saturating_sub(tensor.data().len());
        Ok(NamedTensor::new(name, tensor))
    };
    inputs.into_iter().map(convert).collect()
}

fn names(specs: &[TensorSpec]) -> String {
    listing(specs.iter().map(|spec| &spec.name))
}
