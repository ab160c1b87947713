//! Tables in requests and answers, for any front end.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use infermux_engine::memory::Reservation;
use infermux_engine::{Code, Error, Model, Result, Signature, TensorSpec};
use infermux_table::{Format, Input, Layout, Output, Preview, ReadOptions, TableError};
use infermux_tensor::NamedTensor;
use infermux_tensor::json::{Dialect, Kind, Reader, Style, most_flat_bytes};

use crate::offload;

/// A table's tensors may be this many times the limit on a body, as a JSON list of FP64 can be.
const GROWTH: usize = 4;

pub const CSV: HeaderValue = HeaderValue::from_static("text/csv; charset=utf-8");

pub struct Inputs {
    pub signature: usize,
    pub tensors: Vec<NamedTensor>,
}

pub fn error(error: TableError) -> Error {
    let code = if error.is_too_large() { Code::TooLarge } else { Code::InvalidArgument };
    Error::new(code, error.message()).with_any_hint(error.hint())
}

pub(crate) fn content_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| str::from_utf8(value.as_bytes()).ok()).unwrap_or_default()
}

fn signature_name(content_type: &str) -> Option<&str> {
    let name = content_type.split(';').skip(1).find_map(|it| it.trim().strip_prefix("signature_name="))?;
    Some(name.trim_matches('"'))
}

/// The format that the content type names. JSON's shape shows whether it is a table, unless a signature is named.
pub fn format(headers: &HeaderMap) -> Option<Format> {
    let content_type = content_type(headers);
    Format::of_content_type(content_type).or_else(|| signature_name(content_type).map(|_| Format::Json))
}

/// As [`format`], but Parquet is also known by its first and last bytes.
pub fn format_of_body(headers: &HeaderMap, body: &[u8]) -> Option<Format> {
    if Format::is_parquet(body) { Some(Format::Parquet) } else { format(headers) }
}

/// The signature that rows go to, and how they fill it.
pub fn layout(model: &Model, signature_name: Option<&str>) -> Result<(usize, Layout)> {
    let schema = model.interface().table();
    let mut signatures = model.tensor_signatures();
    let found = match (signature_name, schema) {
        (Some(name), _) => signatures.find(|(_, signature)| signature.name == name),
        // A table model's signatures all give the same answers, and one matrix costs less than many columns.
        (None, Some(_)) => signatures.min_by_key(|(_, signature)| signature.inputs.len()),
        // The tensors of its ONNX file, which have no name, may come first.
        (None, None) if model.interface().text().is_some() => signatures.find(|(_, it)| !it.name.is_empty()),
        (None, None) => signatures.next(),
    };
    let (index, signature) = found.ok_or_else(|| {
        Error::invalid(match signature_name {
            Some(name) => format!("model '{}' has no signature '{name:.256}'", model.name()),
            None => format!("model '{}' takes no tensors, and so no table", model.name()),
        })
    })?;
    let input = |spec: &TensorSpec| Input {
        optional: spec.optional,
        ..Input::new(spec.name.clone(), spec.datatype, spec.dims.as_deref())
    };
    Ok((index, Layout::new(signature.inputs.iter().map(input).collect(), schema.cloned()).map_err(error)?))
}

fn options(limit: usize) -> ReadOptions {
    ReadOptions { max_bytes: limit.saturating_mul(GROWTH), ..ReadOptions::default() }
}

/// Reads a body that is one table. `limit` is the front end's limit on a body.
pub fn read(model: &Model, body: Bytes, format: Format, headers: &HeaderMap, limit: usize) -> Result<Inputs> {
    let (signature, layout, options) = settings(model, headers, limit)?;
    let rows = infermux_table::read(body, format, &layout, &options).map_err(error)?;
    Ok(Inputs { signature, tensors: rows.inputs })
}

/// What [`read`] makes of a body, for a person to check. It blocks.
pub fn preview(model: &Model, body: Bytes, headers: &HeaderMap, limit: usize) -> Result<Preview> {
    let format = format_of_body(headers, &body).unwrap_or(Format::Json);
    let (_, layout, options) = settings(model, headers, limit)?;
    infermux_table::preview(body, format, &layout, options).map_err(error)
}

/// The signature, its layout, and how to read for it, as the content type says.
fn settings(model: &Model, headers: &HeaderMap, limit: usize) -> Result<(usize, Layout, ReadOptions)> {
    let (mut options, content_type) = (options(limit), content_type(headers));
    options.follow_content_type(content_type).map_err(error)?;
    let (signature, layout) = layout(model, signature_name(content_type))?;
    Ok((signature, layout, options))
}

/// As [`read`], on another thread if it may take long.
pub async fn read_body(
    model: Arc<Model>,
    body: Bytes,
    format: Format,
    headers: &HeaderMap,
    limit: usize,
) -> Result<Inputs> {
    // A small Parquet file may hold a large table.
    let cost = if format == Format::Parquet { usize::MAX } else { body.len() };
    let headers = headers.get(CONTENT_TYPE).map(|value| (CONTENT_TYPE, value.clone())).into_iter().collect();
    offload(cost, move || read(&model, body, format, &headers, limit)).await
}

/// Reads the table that `reader` is at, within a front end's own JSON.
pub fn read_json(model: &Model, reader: &mut Reader<'_>, limit: usize) -> Result<Inputs> {
    let (signature, layout) = layout(model, None)?;
    let rows = infermux_table::read_json(reader, &layout, &options(limit)).map_err(error)?;
    Ok(Inputs { signature, tensors: rows.inputs })
}

/// For a JSON body that a front end has `refused`: reads it as a table if it is one, and otherwise gives that
/// error. A body with one of the front end's own `keys` is none.
#[cold]
pub fn read_instead(
    model: &Model,
    body: &[u8],
    keys: &[&str],
    refused: Error,
    limit: usize,
) -> Result<Inputs> {
    let (schema, mut reader) = (model.interface().table(), Reader::new(body, Dialect::TensorFlow));
    let has = |is_wanted: &dyn Fn(&[u8]) -> bool| infermux_table::has_key(reader.clone(), is_wanted);
    let is_table = match (reader.clone().peek(), schema) {
        (Ok(Kind::List), Some(_)) => true,
        (Ok(Kind::List), None) => infermux_table::first_item(reader.clone()) == Some(Kind::Object),
        (Ok(Kind::Object), _) => {
            let has_column = || schema.is_some_and(|schema| has(&|key| schema.place_of(key).is_some()));
            !has(&|key| keys.iter().any(|own| own.as_bytes() == key))
                && (has_column() || infermux_table::is_split(reader.clone()))
        }
        (_, Some(_)) => {
            return Err(refused.with_hint("if the body is CSV, say so with `Content-Type: text/csv`"));
        }
        (_, None) => false,
    };
    if !is_table {
        return Err(refused);
    }
    let inputs = read_json(model, &mut reader, limit)?;
    reader.finish().map_err(|cause| {
        error(cause.into()).with_hint("JSON lines need `Content-Type: application/jsonl`")
    })?;
    Ok(inputs)
}

/// Whether the client prefers CSV to JSON. Of two that it likes equally, it gets the first.
pub fn wants_csv(headers: &HeaderMap) -> bool {
    let accepted = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let offers = accepted.rsplit(',').filter_map(|offer| {
        let mut parts = offer.split(';').map(str::trim);
        let name = parts.next()?;
        let is_csv = name.eq_ignore_ascii_case("text/csv");
        let quality: f32 = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
        (quality > 0.0 && (is_csv || name.eq_ignore_ascii_case("application/json")))
            .then_some((is_csv, quality))
    });
    offers.max_by(|one, other| one.1.total_cmp(&other.1)).is_some_and(|(is_csv, _)| is_csv)
}

/// With the names of their classes.
pub fn labelled(signature: &Signature, outputs: &[NamedTensor]) -> Vec<Output> {
    let labels = |name: &str| signature.output(name).map(|spec| spec.labels.clone()).unwrap_or_default();
    outputs.iter().map(|output| Output { labels: labels(&output.name), ..output.into() }).collect()
}

pub fn csv(signature: &Signature, outputs: &[NamedTensor]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    // A row's values each have a heading too.
    let most = |NamedTensor { name, tensor }: &NamedTensor| {
        let width: usize = tensor.shape().iter().skip(1).product();
        most_flat_bytes(tensor, Style::default()).saturating_add(width.saturating_mul(name.len() + 12))
    };
    let _room =
        Reservation::for_buffer(&mut out, outputs.iter().map(most).fold(0, usize::saturating_add), outputs)?;
    infermux_table::write_csv(&mut out, labelled(signature, outputs))
        .map_err(|cause| error(cause).with_hint("ask for JSON, with `Accept: application/json`"))?;
    Ok(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_is_sent_only_to_a_client_that_prefers_it() {
        let wants = |accept| wants_csv(&HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(accept))]));
        assert!(
            wants("text/csv")
                && wants("Text/CSV, application/json")
                && wants("application/json;q=0.5, text/csv")
        );
        assert!(!(wants("*/*") || wants("application/json, text/csv") || wants("text/csv;q=0")));
    }
}
