//! Reads the body of `/invocations` into a model's inputs.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use infermux_engine::{Error, Model, Result, Signature, TensorSpec};
use infermux_table::Format;
use infermux_tensor::json::{Builder, Dialect, JsonError, Kind, Reader};
use infermux_tensor::{NamedTensor, Shape};
use infermux_web::{rows, to_utf8};

const ONE_KEY: &str = "the body must be a JSON object with exactly one of `dataframe_split`, \
                       `dataframe_records`, `instances` and `inputs`";

#[derive(Debug, Clone, Copy)]
pub enum Media {
    Json,
    Csv,
    Parquet,
}

impl Media {
    /// The error is the text of a 415.
    pub fn of(headers: &HeaderMap) -> Result<Self, String> {
        let written = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let mut parts = written.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        if !parts.all(|parameter| parameter.eq_ignore_ascii_case("charset=utf-8")) {
            return Err("the only parameter that Content-Type may have is charset=utf-8".into());
        }
        let all = [Self::Json, Self::Csv, Self::Parquet];
        let found = all.into_iter().find(|media| name.eq_ignore_ascii_case(media.name()));
        found.ok_or_else(|| format!("Content-Type must be one of {}", all.map(Self::name).join(", ")))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Csv => "text/csv",
            Self::Parquet => "application/vnd.apache.parquet",
        }
    }

    /// For `offload`. A small Parquet file may hold a large table.
    pub fn cost(self, body: &[u8]) -> usize {
        if matches!(self, Self::Parquet) { usize::MAX } else { body.len() }
    }
}

pub struct Call {
    pub signature: usize,
    pub inputs: Vec<NamedTensor>,
    /// Whether MLflow would have read it as a pandas frame.
    pub is_frame: bool,
}

pub fn read(model: &Model, media: Media, body: Bytes, limit: usize) -> Result<Call> {
    let format = match media {
        Media::Json => return read_json(model, &to_utf8(body), limit),
        Media::Csv => Format::Csv,
        Media::Parquet => Format::Parquet,
    };
    // MLflow reads CSV with pandas' defaults, so nothing is left to detect.
    let stated = const { HeaderValue::from_static("text/csv; header=present; decimal=point") };
    let headers = HeaderMap::from_iter((format == Format::Csv).then_some((CONTENT_TYPE, stated)));
    let rows = rows::read(model, body, format, &headers, limit)?;
    Ok(Call { signature: rows.signature, inputs: rows.tensors, is_frame: true })
}

fn read_json(model: &Model, body: &[u8], limit: usize) -> Result<Call> {
    let mut reader = Reader::new(body, Dialect::V2);
    if reader.peek().map_err(malformed)? != Kind::Object {
        return Err(Error::invalid(ONE_KEY));
    }
    reader.begin_object().map_err(malformed)?;
    let mut call = None;
    while let Some(key) = reader.next_key().map_err(malformed)? {
        let kind = reader.peek().map_err(malformed)?;
        let is_frame = match (&*key, kind) {
            ("dataframe_split", Kind::Object) | ("dataframe_records", Kind::List) => true,
            ("dataframe_split", _) => {
                return Err(Error::invalid("`dataframe_split` must be an object with `data`"));
            }
            ("dataframe_records", _) => {
                return Err(Error::invalid("`dataframe_records` must be a list of rows"));
            }
            ("instances" | "inputs", _) => false,
            // MLflow too ignores `params` for these flavours.
            _ => {
                reader.skip().map_err(malformed)?;
                continue;
            }
        };
        if call.is_some() {
            return Err(Error::invalid(ONE_KEY));
        }
        call = Some(if is_frame || model.interface().table().is_some() {
            let rows = rows::read_json(model, &mut reader, limit)?;
            Call { signature: rows.signature, inputs: rows.tensors, is_frame }
        } else {
            Call { signature: 0, inputs: read_tensors(&model.signatures()[0], &mut reader)?, is_frame }
        });
    }
    reader.finish().map_err(malformed)?;
    call.ok_or_else(|| Error::invalid(ONE_KEY))
}

/// An object of tensors by name, a list of such objects with a row each, or the only input's tensor.
fn read_tensors(signature: &Signature, reader: &mut Reader<'_>) -> Result<Vec<NamedTensor>> {
    let mut inputs: Vec<_> = signature.inputs.iter().map(Input::new).collect();
    let mut ahead = reader.clone();
    let has_rows = ahead.begin_list().is_ok()
        && matches!((ahead.next_item(), ahead.peek()), (Ok(true), Ok(Kind::Object)));
    if has_rows {
        reader.begin_list().map_err(malformed)?;
        while reader.next_item().map_err(malformed)? {
            read_by_name(&mut inputs, reader)?;
        }
    } else if reader.peek().map_err(malformed)? == Kind::Object {
        read_by_name(&mut inputs, reader)?;
    } else {
        let mut required = inputs.iter_mut().filter(|input| !input.spec.optional);
        match (required.next(), required.next()) {
            (Some(only), None) => only.read(reader)?,
            _ => {
                let error = Error::invalid("the model has several inputs, so each needs its name");
                return Err(error.with_hint(r#"send {"inputs": {"NAME": [...]}}"#));
            }
        }
    }
    inputs.into_iter().filter(|input| input.parts > 0).map(|input| input.finish(has_rows)).collect()
}

fn read_by_name(inputs: &mut [Input<'_>], reader: &mut Reader<'_>) -> Result<()> {
    reader.begin_object().map_err(malformed)?;
    while let Some(name) = reader.next_key().map_err(malformed)? {
        match inputs.iter_mut().find(|input| input.spec.name == *name) {
            Some(input) => input.read(reader)?,
            None => _ = reader.skip().map_err(malformed)?,
        }
    }
    Ok(())
}

struct Input<'a> {
    spec: &'a TensorSpec,
    builder: Builder,
    /// How many values have been read, each of `shape`.
    parts: usize,
    shape: Shape,
}

impl<'a> Input<'a> {
    fn new(spec: &'a TensorSpec) -> Self {
        Self { spec, builder: Builder::new(spec.datatype), parts: 0, shape: Shape::new() }
    }

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let shape = self.builder.read_nested(reader).map_err(|error| self.invalid(error))?;
        if self.parts > 0 && shape != self.shape {
            return Err(
                self.invalid(format!("one row has the shape {:?}, and another {shape:?}", self.shape))
            );
        }
        (self.parts, self.shape) = (self.parts + 1, shape);
        Ok(())
    }

    fn finish(mut self, has_rows: bool) -> Result<NamedTensor> {
        if has_rows {
            self.shape.insert(0, self.parts);
        }
        let name = &self.spec.name;
        let tensor = self
            .builder
            .finish(&self.shape)
            .map_err(|error| Error::invalid(format!("input '{name}': {error}")))?;
        Ok(NamedTensor::new(name.clone(), tensor))
    }

    fn invalid(&self, cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("input '{}': {cause}", self.spec.name))
    }
}

fn malformed(error: JsonError) -> Error {
    Error::invalid(format!("cannot read the request's JSON: {error}"))
}
