//! Writes the JSON of answers.

use infermux_engine::memory::Reservation;
use infermux_engine::{Error, Model, Result};
use infermux_tensor::json::{ByteStrings, Elements, Floats, Style, most_nested_bytes, write_string};
use infermux_tensor::{NamedTensor, Tensor};
use infermux_wire::tensorflow::serving::{
    ClassificationResult, GetModelStatusResponse, RegressionResult, SignatureDefMap,
};
use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::{Value, json};

use super::instances::Form;

const STYLE: Style = Style { floats: Floats::Printf, strings: ByteStrings::TextOrBase64 };

/// The most that [`predictions`] writes. Where there are several outputs, each row may name them all.
pub fn most_bytes(outputs: &[NamedTensor]) -> usize {
    let most = |NamedTensor { name, tensor }: &NamedTensor| {
        let rows = tensor.shape().first().filter(|_| outputs.len() > 1).unwrap_or(&0);
        most_nested_bytes(tensor, STYLE).saturating_add(rows.saturating_mul(name.len() + r#"{"":},"#.len()))
    };
    outputs.iter().map(most).fold(0, usize::saturating_add)
}

/// A lone output goes without its name. `size` is from [`most_bytes`].
pub fn predictions(outputs: &[NamedTensor], form: Form, size: usize) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(128);
    let _room = Reservation::for_buffer(&mut out, size, outputs)
        .map_err(|error| error.with_hint("as JSON its answer is several times larger than through gRPC"))?;
    let rows = match form {
        Form::Rows => Some(count_rows(outputs)?),
        Form::Columns => None,
    };
    out.extend_from_slice(if rows.is_some() { br#"{"predictions":"# } else { br#"{"outputs":"# });
    if let [only] = outputs {
        Column::new(only).write(&mut out, 0)?;
    } else {
        let mut columns: Vec<Column<'_>> = outputs.iter().map(Column::new).collect();
        match rows {
            Some(rows) => write_list(&mut out, 0..rows, |out, _| write_object(out, &mut columns, 1))?,
            None => write_object(&mut out, &mut columns, 0)?,
        }
    }
    out.push(b'}');
    Ok(out)
}

fn count_rows(outputs: &[NamedTensor]) -> Result<usize> {
    let mut rows = None;
    for NamedTensor { name, tensor } in outputs {
        let message = match tensor.shape().first() {
            Some(&count) if count == *rows.get_or_insert(count) => continue,
            Some(count) => {
                format!(
                    "Tensor name: {name} has inconsistent batch size: {count} expecting: {}",
                    rows.unwrap_or(0)
                )
            }
            None => format!("Tensor name: {name} has no shape information"),
        };
        return Err(Error::invalid(message)
            .with_hint("these outputs are not rows, so send 'inputs' in place of 'instances'"));
    }
    Ok(rows.unwrap_or(0))
}

struct Column<'a> {
    output: &'a NamedTensor,
    elements: Elements<'a>,
}

impl<'a> Column<'a> {
    fn new(output: &'a NamedTensor) -> Self {
        let strings = if output.name.ends_with("_bytes") { ByteStrings::Base64 } else { STYLE.strings };
        Self { output, elements: Elements::new(&output.tensor, Style { strings, ..STYLE }) }
    }

    /// Writes the next slice that lies below the first `axes` dimensions.
    fn write(&mut self, out: &mut Vec<u8>, axes: usize) -> Result<()> {
        self.elements.write(out, &self.output.tensor.shape()[axes..]).map_err(|error| {
            Error::invalid(format!(
                "Failed to write JSON value for tensor type: in '{}', {error}",
                self.output.name
            ))
            .with_hint("call it through gRPC")
        })
    }
}

fn write_object(out: &mut Vec<u8>, columns: &mut [Column<'_>], axes: usize) -> Result<()> {
    out.push(b'{');
    for (index, column) in columns.iter_mut().enumerate() {
        out.extend((index > 0).then_some(b','));
        write_string(out, &column.output.name);
        out.push(b':');
        column.write(out, axes)?;
    }
    out.push(b'}');
    Ok(())
}

fn write_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
) -> Result<()> {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(out, item)?;
    }
    out.push(b']');
    Ok(())
}

fn floats(values: impl Iterator<Item = f32>) -> Result<NamedTensor> {
    let values: Vec<f32> = values.collect();
    let tensor =
        Tensor::from_slice(&[values.len()], &values).map_err(|error| Error::internal(error.to_string()))?;
    Ok(NamedTensor::new("results", tensor))
}

pub fn classifications(result: &ClassificationResult) -> Result<Vec<u8>> {
    let scores = floats(result.classifications.iter().flat_map(|row| &row.classes).map(|class| class.score))?;
    let (mut out, mut scores) = (Vec::new(), Column::new(&scores));
    write_list(&mut out, &result.classifications, |out, row| {
        write_list(out, &row.classes, |out, class| {
            out.push(b'[');
            write_string(out, &class.label);
            out.push(b',');
            scores.write(out, 1).map(|()| out.push(b']'))
        })
    })?;
    Ok(out)
}

pub fn regressions(result: &RegressionResult) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    Column::new(&floats(result.regressions.iter().map(|regression| regression.value))?).write(&mut out, 0)?;
    Ok(out)
}

pub fn results(list: &[u8], with_alias: bool) -> Vec<u8> {
    let alias: &[&[u8]] = if with_alias { &[br#","result":"#, list] } else { &[] };
    [&[&br#"{"results":"#[..], list], alias, &[b"}"]].concat().concat()
}

/// Indented as TensorFlow Serving does it, since health probes grep for `"state": "AVAILABLE"`.
/// `readiness` is the model's name and whether it answers, which is what KServe V1 has at this path.
/// The status is added to `answer`, an object or null.
pub fn status(
    response: &GetModelStatusResponse,
    readiness: Option<(&str, bool)>,
    mut answer: Value,
) -> Vec<u8> {
    let versions = response.model_version_status.iter().map(|version| {
        let status = version.status.clone().unwrap_or_default();
        json!({
            "version": version.version.to_string(),
            "state": version.state().as_str_name(),
            "status": {"error_code": status.error_code().as_str_name(), "error_message": status.error_message},
        })
    });
    answer["model_version_status"] = versions.collect();
    if let Some((name, is_ready)) = readiness {
        (answer["name"], answer["ready"]) = (name.into(), is_ready.into());
    }
    format!("{answer:#}\n").into_bytes()
}

pub fn metadata(model: &Model, signatures: &SignatureDefMap) -> Result<Vec<u8>> {
    let failed =
        |error: &dyn std::error::Error| Error::internal(format!("cannot write the signatures: {error}"));
    let mut message = DynamicMessage::new(infermux_wire::descriptor::<SignatureDefMap>());
    message.transcode_from(signatures).map_err(|error| failed(&error))?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let signatures = message.serialize_with_options(serde_json::value::Serializer, &options);
    let mut signatures = signatures.map_err(|error| failed(&error))?;
    signatures.sort_all_objects();
    let document = json!({
        "model_spec": {"name": model.name().as_str(), "signature_name": "", "version": model.version().to_string()},
        "metadata": {"signature_def": signatures},
    });
    Ok(format!("{document:#}\n").into_bytes())
}
