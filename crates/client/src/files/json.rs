//! JSON in three forms: a V2 request or a captured one, an object of values by input, or the only input's value.

use bytes::Bytes;
use infermux_tensor::NamedTensor;
use infermux_tensor::json::{Builder, Dialect, Kind, Reader};

use super::only;
use crate::error::{Context, printable};
use crate::protocol::rest;
use crate::{Result, Spec};

pub fn read(text: &str, specs: &[Spec], notes: &mut Vec<String>) -> Result<Vec<NamedTensor>> {
    let mut reader = Reader::new(text.as_bytes(), Dialect::TensorFlow);
    let mut inputs = Vec::new();
    if reader.peek()? != Kind::Object || reader.at_base64() {
        inputs.push(value(&mut reader, only(specs)?)?);
    } else {
        let mut is_captured = false;
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            let is_input = specs.iter().any(|spec| spec.name == key);
            if key == "inputs" && at_tensor_objects(reader.clone())? {
                inputs.extend(rest::tensors(&mut reader, Bytes::new())?);
            } else if is_captured || key == "infermux_capture" {
                is_captured = true;
                reader.skip()?;
            } else if !is_input && ["id", "outputs", "parameters"].contains(&&*key) {
                notes.push(format!("the request's `{}` is not sent", printable(&key, 20)));
                reader.skip()?;
            } else {
                inputs.push(value(&mut reader, Spec::find(specs, &key)?)?);
            }
        }
    }
    reader.finish()?;
    Ok(inputs)
}

/// A model may well have an input that is called `inputs`.
fn at_tensor_objects(mut reader: Reader<'_>) -> Result<bool> {
    if reader.peek()? != Kind::List {
        return Ok(false);
    }
    reader.begin_list()?;
    Ok(reader.next_item()? && reader.peek()? == Kind::Object && !reader.at_base64())
}

fn value(reader: &mut Reader<'_>, spec: &Spec) -> Result<NamedTensor> {
    let mut builder = Builder::new(spec.datatype);
    let shape = builder.read_nested(reader).context(format_args!("input {spec}"))?;
    Ok(NamedTensor::new(spec.name.as_str(), builder.finish(&shape)?))
}
