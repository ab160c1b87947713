//! Turns `instances` or `inputs` into tensors. Their shapes come from the nesting alone.

use infermux_engine::{Error, Result, Signature, TensorSpec};
use infermux_tensor::json::{Builder, JsonError, Kind, Problem, Reader};
use infermux_tensor::{DataType, NamedTensor, Shape};

use super::syntax::malformed;
use crate::{excerpt, listing};

const RAGGED_HINT: &str = "a tensor cannot be ragged: pad the lists to one length, or send them apart";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `instances` in, `predictions` out.
    Rows,
    /// `inputs` in, `outputs` out.
    Columns,
}

impl Form {
    pub fn of_key(key: &[u8]) -> Option<Self> {
        match key {
            b"instances" => Some(Self::Rows),
            b"inputs" => Some(Self::Columns),
            _ => None,
        }
    }
}

pub fn read(reader: &mut Reader<'_>, form: Form, signature: &Signature) -> Result<Vec<NamedTensor>> {
    if signature.inputs.is_empty() {
        return Err(Error::invalid("Failed to get input map for signature: it has no input tensors")
            .with_hint("call it through gRPC"));
    }
    let mut columns: Vec<Column<'_>> = signature.inputs.iter().map(Column::new).collect();
    match form {
        Form::Rows => read_rows(reader, &mut columns)?,
        Form::Columns => read_columns(reader, &mut columns)?,
    }
    columns.into_iter().filter(|column| column.values > 0).map(|column| column.finish(form)).collect()
}

/// One input, gathered from one value or from one in each row.
struct Column<'a> {
    spec: &'a TensorSpec,
    builder: Builder,
    values: usize,
    /// Of each value.
    shape: Shape,
}

impl<'a> Column<'a> {
    fn new(spec: &'a TensorSpec) -> Self {
        Self { spec, builder: Builder::new(spec.datatype), values: 0, shape: Shape::new() }
    }

    #[inline]
    fn push(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let shape = self.builder.read_nested(reader).map_err(|error| unreadable(error, self.spec))?;
        if self.values == 0 {
            self.shape = shape;
        } else if shape != self.shape {
            return Err(self.ragged(&shape));
        }
        self.values += 1;
        Ok(())
    }

    #[cold]
    fn ragged(&self, shape: &[usize]) -> Error {
        let (first, name) = (&self.shape[..], &self.spec.name);
        let message = match (first.iter().product::<usize>(), shape.iter().product::<usize>()) {
            (expected, size) if expected != size => {
                format!("Expecting tensor size: {expected} but got: {size}")
            }
            _ => format!("Expecting shape {first:?} but got: {shape:?}"),
        };
        Error::invalid(format!("{message} for input '{name}'")).with_hint(RAGGED_HINT)
    }

    fn finish(mut self, form: Form) -> Result<NamedTensor> {
        if form == Form::Rows {
            self.shape.insert(0, self.values);
        }
        match self.builder.finish(&self.shape) {
            Ok(tensor) => Ok(NamedTensor::new(self.spec.name.clone(), tensor)),
            Err(error) => Err(Error::invalid(format!("input '{}': {error}", self.spec.name))),
        }
    }
}

fn read_rows(reader: &mut Reader<'_>, columns: &mut [Column<'_>]) -> Result<()> {
    if reader.peek().map_err(malformed)? != Kind::List {
        return Err(Error::invalid("Expecting 'instances' to be an list/array")
            .with_hint("it holds one item for each row, even if there is only one"));
    }
    reader.begin_list().map_err(malformed)?;
    let (mut rows, mut named) = (0, false);
    while reader.next_item().map_err(malformed)? {
        let is_object = at_named(reader)?;
        named = if rows == 0 { is_object } else { named };
        let read = match (named, is_object, &mut *columns) {
            (true, true, columns) => read_named_row(reader, columns, rows),
            (true, false, _) => {
                Err(Error::invalid("Expecting object but got a value or list, unlike the first row"))
            }
            (false, true, _) => {
                Err(Error::invalid("Expecting value/list but got an object, unlike the first row"))
            }
            (false, false, columns) => lone(columns, "instances is a plain list")?.push(reader),
        };
        read.map_err(|error| {
            error.prefixed(format_args!("Failed to process element: {rows} of 'instances' list. "))
        })?;
        rows += 1;
    }
    if rows == 0 {
        return Err(Error::invalid("No values in 'instances' array").with_hint("send at least one row"));
    }
    Ok(())
}

fn read_named_row(reader: &mut Reader<'_>, columns: &mut [Column<'_>], row: usize) -> Result<()> {
    reader.begin_object().map_err(malformed)?;
    while let Some(key) = reader.next_key_bytes().map_err(malformed)? {
        match columns.iter_mut().find(|column| column.spec.name.as_bytes() == &*key) {
            Some(column) if column.values <= row => column.push(reader)?,
            Some(_) => drop(reader.skip().map_err(malformed)?),
            None => {
                let key = String::from_utf8_lossy(&key);
                let message = format!("JSON object: does not have named input: {}", excerpt(&key));
                return Err(Error::invalid(message).with_hint(format!("the inputs are {}", names(columns))));
            }
        }
    }
    // An optional input is in every row or in none.
    match columns
        .iter()
        .find(|column| column.values != row + 1 && !(column.spec.optional && column.values == 0))
    {
        None => Ok(()),
        Some(column) => Err(Error::invalid(format!("JSON object keys must be equal to {}", names(columns)))
            .with_hint(format!("put '{}' in every row", column.spec.name))),
    }
}

fn read_columns(reader: &mut Reader<'_>, columns: &mut [Column<'_>]) -> Result<()> {
    if !at_named(reader)? {
        return lone(columns, "inputs is a plain value/list")?.push(reader);
    }
    reader.begin_object().map_err(malformed)?;
    while let Some(key) = reader.next_key_bytes().map_err(malformed)? {
        match columns.iter_mut().find(|column| column.values == 0 && column.spec.name.as_bytes() == &*key) {
            Some(column) => column.push(reader)?,
            None => drop(reader.skip().map_err(malformed)?),
        }
    }
    match columns.iter().find(|column| column.values == 0 && !column.spec.optional) {
        None => Ok(()),
        Some(column) => {
            Err(Error::invalid(format!("Missing named input: {} in 'inputs' object", column.spec.name))
                .with_hint(format!("the inputs are {}", names(columns))))
        }
    }
}

/// The only input that a value without a name can be meant for.
#[inline]
fn lone<'c, 'a>(columns: &'c mut [Column<'a>], what: &str) -> Result<&'c mut Column<'a>> {
    let mut required =
        (0..columns.len()).filter(|&index| columns.len() == 1 || !columns[index].spec.optional);
    match (required.next(), required.next()) {
        (Some(index), None) => Ok(&mut columns[index]),
        _ => Err(Error::invalid(format!("{what}, but the signature has {} inputs", columns.len()))
            .with_hint(format!("send objects whose keys are {}", names(columns)))),
    }
}

/// Whether the next value is an object of named inputs, and not a string in base64.
#[inline]
fn at_named(reader: &mut Reader<'_>) -> Result<bool> {
    Ok(reader.peek().map_err(malformed)? == Kind::Object && !reader.at_base64())
}

fn names(columns: &[Column<'_>]) -> String {
    listing(columns.iter().map(|column| &column.spec.name))
}

#[cold]
fn unreadable(error: JsonError, spec: &TensorSpec) -> Error {
    let dtype = infermux_wire::tensorflow::DataType::of(spec.datatype).as_str_name();
    let dtype = dtype.trim_start_matches("DT_").to_ascii_lowercase();
    let (words, hint) = match error.problem() {
        Problem::WrongElement { .. } | Problem::OutOfRange { .. } => {
            let hint = match spec.datatype {
                DataType::Bytes => r#"send text as a JSON string, and bytes as {"b64": "BASE64"}"#,
                DataType::Bool => "send true or false",
                DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64 => {
                    "send numbers, without quotes"
                }
                _ => "send whole numbers in the type's range, without quotes, a point or an exponent",
            };
            (format!("JSON Value is not of expected type: {dtype}"), hint)
        }
        Problem::RaggedLength { .. } => ("Encountered list at unexpected size".into(), RAGGED_HINT),
        Problem::RaggedDepth { .. } => {
            ("Encountered list at unexpected level, or a value found at incorrect level".into(), RAGGED_HINT)
        }
        Problem::Base64 => {
            ("Unable to base64 decode".into(), "use the standard alphabet, not the URL-safe one")
        }
        Problem::Unsupported(_) => {
            (format!("Conversion of JSON Value to type: {dtype}"), "send it through gRPC")
        }
        Problem::Tensor(_) => ("JSON Value cannot be a tensor".into(), "check how deeply the data is nested"),
        _ => return malformed(error),
    };
    Error::invalid(format!("{words}; in input '{}', {error}", spec.name)).with_hint(hint)
}

#[cfg(test)]
mod tests {
    use infermux_tensor::Tensor;
    use infermux_tensor::json::Dialect;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(text: &str, form: Form) -> Result<Vec<NamedTensor>> {
        let optional = TensorSpec { optional: true, ..TensorSpec::new("b", DataType::Bytes, None) };
        let inputs = vec![TensorSpec::new("a", DataType::I32, None), optional];
        let signature = Signature { inputs, ..Signature::default() };
        read(&mut Reader::new(text.as_bytes(), Dialect::TensorFlow), form, &signature)
    }

    #[test]
    fn rows_and_columns_give_the_same_tensors() {
        let rows =
            parse(r#"[{"a": [1, 2], "b": "x"}, {"b": {"b64": "eQ"}, "a": [3, 4]}]"#, Form::Rows).unwrap();
        assert_eq!(rows[0].tensor, Tensor::from_slice(&[2, 2], &[1, 2, 3, 4]).unwrap());
        assert_eq!(parse(r#"{"b": ["x", "y"], "c": 0, "a": [[1, 2], [3, 4]]}"#, Form::Columns), Ok(rows));
    }

    #[test]
    fn an_optional_input_is_in_every_row_or_in_none() {
        assert_eq!(parse("[1, 2]", Form::Rows).unwrap().len(), 1);
        for rows in [r#"[{"a": 1, "b": "x"}, {"a": 2}]"#, r#"[{"a": 1}, {"a": 2, "b": "x"}]"#] {
            assert!(parse(rows, Form::Rows).unwrap_err().message().contains("keys must be equal to"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn every_input_that_is_read_has_the_same_rows(parts in prop::collection::vec(0..9usize, 0..10)) {
            let words = ["[", "]", ",", "1", r#"{"a":"#, r#","a":1"#, r#","b":"x""#, "}", r#"{"a":1},"#];
            let text: String = ["["].into_iter().chain(parts.iter().map(|&part| words[part])).chain(["]"]).collect();
            if let Ok(inputs) = parse(&text, Form::Rows) {
                prop_assert!(inputs.iter().all(|input| input.tensor.shape()[0] == inputs[0].tensor.shape()[0]));
            }
        }
    }
}
