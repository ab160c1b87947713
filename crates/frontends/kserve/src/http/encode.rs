//! Writes an inference's answer.

use bytes::Bytes;
use infermux_engine::memory::Reservation;
use infermux_engine::{Error, Parameter, Response, Result};
use infermux_tensor::json::{Floats, Style, Unwritable, most_flat_bytes, write_flat, write_string};
use infermux_tensor::{Name, NamedTensor, Tensor};

use crate::Options;
use crate::inference::{Outputs, about};

/// A binary tensor up to this size is cheaper to copy than to send as a piece of its own.
const COPIED_BYTES: usize = 4096;

pub(super) struct Encoded {
    /// Or CSV, if that was asked for.
    pub json: Vec<u8>,
    /// The tensors that follow the JSON, if any output is binary.
    pub binary: Option<Vec<Bytes>>,
}

pub(super) fn style(options: &Options) -> Style {
    Style {
        floats: if options.widen_floats { Floats::Widened } else { Floats::Shortest },
        ..Style::default()
    }
}

pub(super) fn answer(outputs: &Outputs, response: Response, style: Style) -> Result<Encoded> {
    let mut json = Vec::with_capacity(512);
    let out = &mut json;
    let mut binary: Option<Vec<Bytes>> = None;
    open(out, outputs);
    for (index, (key, value)) in response.parameters.iter().enumerate() {
        out.extend_from_slice(if index == 0 { br#","parameters":{"# } else { b"," });
        write_string(out, key);
        out.push(b':');
        parameter(out, value);
    }
    if !response.parameters.is_empty() {
        out.push(b'}');
    }
    out.extend_from_slice(br#","outputs":["#);
    let tensors = outputs.deliver(response.payload)?;
    let _room =
        make_room(out, &tensors, style, |name| !outputs.is_binary(name) && outputs.place(name).is_none())?;
    for NamedTensor { name, tensor } in tensors {
        describe(out, &name, &tensor);
        if outputs.is_binary(&name) {
            out.extend_from_slice(br#","parameters":{"binary_data_size":"#);
            integer(out, tensor.data().len());
            out.push(b'}');
            binary.get_or_insert_default().push(tensor.into_data());
        } else if outputs.place(&name).is_none() {
            out.extend_from_slice(br#","data":"#);
            write_flat(out, &tensor, style).map_err(|cause| unwritable(&name, &cause))?;
        }
        out.extend_from_slice(b"},");
    }
    close(out, b']');
    out.push(b'}');
    Ok(Encoded { json, binary })
}

pub(super) fn csv(outputs: &Outputs, response: Response) -> Result<Encoded> {
    let mut tensors = outputs.deliver(response.payload)?;
    tensors.retain(|output| outputs.place(&output.name).is_none());
    let text = infermux_web::rows::csv(&outputs.model.signatures()[outputs.signature], &tensors)?;
    Ok(Encoded { json: text, binary: None })
}

/// Reserves memory for the JSON of those of `tensors` that are `written`, which can be several times their
/// size.
pub(super) fn make_room(
    out: &mut Vec<u8>,
    tensors: &[NamedTensor],
    style: Style,
    written: impl Fn(&Name) -> bool,
) -> Result<Reservation> {
    let sizes = tensors.iter().filter(|it| written(&it.name)).map(|it| most_flat_bytes(&it.tensor, style));
    Reservation::for_buffer(out, sizes.fold(0, usize::saturating_add), tensors).map_err(|error| {
        error
            .with_hint(r#"as JSON its answer is several times larger than with "binary_data": true, or gRPC"#)
    })
}

/// The pieces of the body.
pub(super) fn join(mut json: Vec<u8>, binary: Option<Vec<Bytes>>) -> Vec<Bytes> {
    let mut tensors = binary.unwrap_or_default();
    let small = tensors.iter().take_while(|tensor| tensor.len() <= COPIED_BYTES).count();
    tensors.drain(..small).for_each(|tensor| json.extend_from_slice(&tensor));
    tensors.insert(0, json.into());
    tensors
}

/// Opens the object, with the fields that every answer has.
pub(super) fn open(out: &mut Vec<u8>, outputs: &Outputs) {
    out.push(b'{');
    if !outputs.id.is_empty() {
        out.extend_from_slice(br#""id":"#);
        write_string(out, &outputs.id);
        out.push(b',');
    }
    out.extend_from_slice(br#""model_name":"#);
    write_string(out, outputs.model.name());
    out.extend_from_slice(br#","model_version":""#);
    integer(out, outputs.model.version());
    out.push(b'"');
}

pub(super) fn unwritable(name: &str, cause: &Unwritable) -> Error {
    let hint = r#"ask `infer` for it with "parameters": {"binary_data": true}, or use gRPC"#;
    about("output", name, Error::invalid(cause.to_string()).with_hint(hint))
}

pub(super) fn parameter_value(parameter: &Parameter) -> serde_json::Value {
    match parameter {
        &Parameter::Bool(flag) => flag.into(),
        &Parameter::Int(number) => number.into(),
        &Parameter::Uint(number) => number.into(),
        &Parameter::Float(number) => number.into(),
        Parameter::Text(text) => text.as_str().into(),
    }
}

fn parameter(out: &mut Vec<u8>, parameter: &Parameter) {
    out.extend_from_slice(parameter_value(parameter).to_string().as_bytes());
}

fn describe(out: &mut Vec<u8>, name: &str, tensor: &Tensor) {
    out.extend_from_slice(br#"{"name":"#);
    write_string(out, name);
    out.extend_from_slice(br#","datatype":""#);
    out.extend_from_slice(tensor.datatype().name().as_bytes());
    out.extend_from_slice(br#"","shape":["#);
    for &length in tensor.shape() {
        integer(out, length);
        out.push(b',');
    }
    close(out, b']');
}

fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
