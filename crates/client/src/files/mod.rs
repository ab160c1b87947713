//! Files to a model's inputs, and its outputs to files.
//!
//! The model's metadata says what a file must become, so nobody has to spell out a datatype or
//! the batch dimension. Whatever is assumed on the way is told in a note.

mod image;
mod json;
mod npy;
mod npz;
mod output;
mod rows;
mod texts;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use infermux_image::is_image;
use infermux_table::{Format as TableFormat, ReadOptions};
use infermux_tensor::schema::Schema;
use infermux_tensor::{DataType, NamedTensor, Tensor, cast};

pub use self::json::RequestOptions;
pub use self::output::{Format, shapes, summary};
pub use self::texts::text_requests;
use crate::error::{Context, fail};
use crate::{MAX_BYTES, Result, Spec};
pub use infermux_image::Scaling;

pub struct Inputs<'a> {
    /// What the model takes.
    pub specs: &'a [Spec],
    /// Of a table model.
    pub schema: Option<Arc<Schema>>,
    pub table: ReadOptions,
    /// Whether JSON lines are the rows of one request, and not a request each.
    pub lines_are_rows: bool,
    /// If set, photos are sent as pixels even to a model that takes their files.
    pub pixels: Option<Scaling>,
    /// The input that takes those files.
    pub image_input: Option<String>,
    pub notes: Vec<String>,
    /// Of the last V2 request that has any.
    pub options: RequestOptions,
}

impl Inputs<'_> {
    /// The inputs of each request: of one, unless the only argument is a file of JSON lines.
    ///
    /// An argument is a path, `-` for standard input, or JSON itself, after an optional `NAME=`.
    /// Several for the same input become the rows of one batch.
    pub fn read(&mut self, arguments: &[String]) -> Result<Vec<Vec<NamedTensor>>> {
        if let [path] = arguments
            && matches!(extension(Path::new(path)).as_str(), "jsonl" | "ndjson")
        {
            return self.read_lines(path).context(path);
        }
        let mut parts = Vec::new();
        for argument in arguments {
            let (specs, source) = match argument.split_once('=') {
                Some((name, source)) if !is_json(argument.as_bytes()) && !Path::new(argument).exists() => {
                    match self.image_input.as_deref() == Some(name) {
                        true => (self.specs, source),
                        false => (std::slice::from_ref(Spec::find(self.specs, name)?), source),
                    }
                }
                _ => (self.specs, argument.as_str()),
            };
            let origin = if is_inline(source) { "the JSON argument" } else { source };
            parts.extend(self.read_source(source, specs).and_then(|it| self.fit(it)).context(origin)?);
        }
        Ok(vec![stack(&parts)?])
    }

    fn read_lines(&mut self, path: &str) -> Result<Vec<Vec<NamedTensor>>> {
        let bytes = contents(path)?;
        let text = text(&bytes)?;
        let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
        if self.lines_are_rows && lines.clone().nth(1).is_some() {
            return Ok(vec![self.read_table(text.to_string().into(), TableFormat::JsonLines, self.specs)?]);
        }
        let mut requests = Vec::new();
        for (index, line) in lines {
            let inputs = self.read_json(line, self.specs).and_then(|it| self.fit(it));
            requests.push(inputs.context(format_args!("line {}", index + 1))?);
        }
        Ok(requests)
    }

    fn read_source(&mut self, source: &str, specs: &[Spec]) -> Result<Vec<NamedTensor>> {
        if is_inline(source) {
            return self.read_json(source, specs);
        }
        if source.contains(',') && matches!(Path::new(source).try_exists(), Ok(false)) {
            fail!("there is no such file\nhint: to give the values themselves, write JSON, as in '[1, 2]'");
        }
        let bytes = contents(source)?;
        let named = |tensor| Ok(vec![NamedTensor::new(only(specs)?.name.as_str(), tensor)]);
        match extension(Path::new(source)).as_str() {
            "json" => self.read_json(&text(&bytes)?, specs),
            "csv" | "tsv" => self.read_table(bytes, TableFormat::Csv, specs),
            "parquet" | "pq" => self.read_table(bytes, TableFormat::Parquet, specs),
            _ if bytes.starts_with(npy::MAGIC) => named(npy::read(bytes.into())?),
            "npz" => match npz::read(&bytes)?.as_slice() {
                [array] if specs.len() == 1 => named(array.tensor.clone()),
                arrays => Ok(arrays.to_vec()),
            },
            "npy" => fail!("it is not in NumPy's format"),
            "" if is_json(&bytes) => self.read_json(&text(&bytes)?, specs),
            "" if source == "-" && self.schema.as_ref().is_some_and(|it| it.columns().len() > 1) => {
                let format =
                    if TableFormat::is_parquet(&bytes) { TableFormat::Parquet } else { TableFormat::Csv };
                self.read_table(bytes, format, specs)
            }
            _ if let Some(name) =
                self.image_input.as_deref().filter(|_| self.pixels.is_none() && is_image(&bytes)) =>
            {
                Ok(vec![NamedTensor::new(name, Tensor::from_strings(&[1], [bytes])?)])
            }
            _ => match only(specs)? {
                spec if spec.datatype == DataType::Bytes => {
                    named(Tensor::from_strings(&vec![1; spec.shape.len()], [bytes])?)
                }
                spec if is_image(&bytes) => named(image::read(&bytes, spec, self.pixels, &mut self.notes)?),
                _ => fail!(
                    "its format is not known\nhint: give .npy, .npz, .json, .csv, .tsv, .parquet, JPEG, PNG or WebP"
                ),
            },
        }
    }

    /// Gives each tensor the model's datatype, and a dimension that it plainly lacks.
    fn fit(&mut self, inputs: Vec<NamedTensor>) -> Result<Vec<NamedTensor>> {
        let is_photo = |input: &NamedTensor| {
            self.image_input.as_deref() == Some(input.name.as_str())
                && input.tensor.datatype() == DataType::Bytes
        };
        if self.specs.is_empty() || inputs.iter().any(is_photo) {
            return Ok(inputs);
        }
        let fit = |NamedTensor { name, tensor }| {
            let spec = Spec::find(self.specs, &name)?;
            let mut tensor = cast::convert(tensor, spec.datatype).context(format_args!("input {spec}"))?;
            let given = tensor.shape().to_vec();
            let candidates = [given.clone(), [&[1], &given[..]].concat(), [&given[..], &[1]].concat()];
            let lone = (tensor.element_count() == 1).then(|| vec![1; spec.shape.len()]);
            // A shape that fits in no way is still sent: metadata can be stricter than the model.
            if let Some(shape) = candidates.into_iter().chain(lone).find(|it| spec.accepts(it))
                && shape != given
            {
                self.notes.push(format!("sent shape {given:?} as {shape:?}, for {spec}"));
                tensor.reshape(&shape)?;
            }
            Ok(NamedTensor { name, tensor })
        };
        inputs.into_iter().map(fit).collect()
    }
}

/// The input that a file is for, when it does not say.
fn only(specs: &[Spec]) -> Result<&Spec> {
    match specs {
        [spec] => Ok(spec),
        [] => fail!("the model's metadata names no input\nhint: give a whole V2 request as JSON"),
        _ => fail!("the model takes {}\nhint: name it, as NAME=FILE or NAME=VALUE", Spec::list(specs)),
    }
}

fn stack(parts: &[NamedTensor]) -> Result<Vec<NamedTensor>> {
    let mut inputs: Vec<NamedTensor> = Vec::new();
    for NamedTensor { name, tensor } in parts {
        if inputs.iter().all(|input| input.name != *name) {
            let alike: Vec<_> =
                parts.iter().filter(|part| part.name == *name).map(|part| &part.tensor).collect();
            let joined =
                if alike.len() == 1 { Ok(tensor.clone()) } else { infermux_tensor::rows::join(&alike) };
            inputs.push(NamedTensor::new(
                name.clone(),
                joined.context(format_args!("the files for `{name}`"))?,
            ));
        }
    }
    Ok(inputs)
}

fn is_json(bytes: &[u8]) -> bool {
    matches!(bytes.trim_ascii_start().first(), Some(b'[' | b'{' | b'"'))
}

fn is_inline(source: &str) -> bool {
    (is_json(source.as_bytes()) || source.parse::<f64>().is_ok()) && !Path::new(source).exists()
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn contents(path: &str) -> Result<Vec<u8>> {
    match path {
        "-" => read_all(std::io::stdin()),
        _ => read_all(File::open(path).context("cannot open it")?),
    }
}

fn read_all(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read it")? > MAX_BYTES {
        fail!("it is larger than 2 GiB");
    }
    Ok(bytes)
}

fn text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text),
        _ => fail!("it is not UTF-8 text\nhint: save it as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")"),
    }
}
