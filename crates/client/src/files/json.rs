//! JSON in three forms: a V2 request or a captured one, an object of values by input, or the only input's value.

use bytes::Bytes;
use infermux_tensor::NamedTensor;
use infermux_tensor::json::{Builder, Dialect, Kind, Reader};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::only;
use crate::error::{Context, printable};
use crate::protocol::rest;
use crate::{RequestedOutput, Result, Spec};

/// What a V2 request asks for, beside its inputs.
#[derive(Debug, Default, PartialEq)]
pub struct RequestOptions {
    pub outputs: Vec<RequestedOutput>,
    pub parameters: Map<String, Value>,
}

pub fn read(
    text: &str,
    specs: &[Spec],
    options: &mut RequestOptions,
    notes: &mut Vec<String>,
) -> Result<Vec<NamedTensor>> {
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
            } else if !is_input && key == "outputs" {
                options.outputs = outputs(reader.skip()?, notes)?;
            } else if !is_input && key == "parameters" {
                options.parameters = parameters(reader.skip()?)?;
            } else if !is_input && key == "id" {
                notes.push("the request's `id` is not sent".into());
                reader.skip()?;
            } else {
                inputs.push(value(&mut reader, Spec::find(specs, &key)?)?);
            }
        }
    }
    reader.finish()?;
    Ok(inputs)
}

fn outputs(json: &[u8], notes: &mut Vec<String>) -> Result<Vec<RequestedOutput>> {
    #[derive(Deserialize)]
    struct Written {
        name: String,
        parameters: Option<Parameters>,
    }
    #[derive(Default, Deserialize)]
    struct Parameters {
        classification: Option<u32>,
        #[serde(flatten)]
        others: Map<String, Value>,
    }
    let written: Option<Vec<Written>> = serde_json::from_slice(json).context("the request's `outputs`")?;
    let output = |Written { name, parameters }| {
        let Parameters { classification, others } = parameters.unwrap_or_default();
        // The protocol decides how tensors travel.
        let unsent = others.keys().filter(|key| *key != "binary_data");
        notes.extend(unsent.map(|key| format!("an output's `{}` is not sent", printable(key, 100))));
        RequestedOutput { name, classes: classification.unwrap_or_default() }
    };
    Ok(written.into_iter().flatten().map(output).collect())
}

fn parameters(json: &[u8]) -> Result<Map<String, Value>> {
    let written: Option<Map<String, Value>> =
        serde_json::from_slice(json).context("the request's `parameters`")?;
    let is_sent = |(key, value): &(String, Value)| key != "binary_data_output" && !value.is_null();
    Ok(written.into_iter().flatten().filter(is_sent).collect())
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
