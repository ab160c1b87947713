//! Reads an inference request's JSON in one pass, whatever the order of its fields.
//!
//! A `null` stands for an absent field, as generated clients write it. Unknown keys are skipped.

use std::borrow::Cow;

use bytes::Bytes;
use infermux_engine::{Error, Result, Signature};
use infermux_tensor::json::{Builder, JsonError, Kind, Number, Reader};
use infermux_tensor::{DataType, MAX_RANK, Name, Shape, Tensor, element_count};

use super::fields::{at, each_field, each_item, missing, parameter, skip, string};
use crate::inference::{Inference, Input, about, datatype, dimension, fit_shape};
use crate::parameters::{Side, TensorParameters};

/// `tail` holds the binary tensors. `likely` only helps to guess datatypes; the core checks them.
/// A table model's values `are_cells`, which may be missing.
pub(super) fn request(
    likely: &Signature,
    are_cells: bool,
    mut reader: Reader<'_>,
    mut tail: Bytes,
) -> Result<Inference> {
    let reader = &mut reader;
    let mut inference = Inference::default();
    let mut has_inputs = false;
    each_field(reader, "the request", |key, reader| match key {
        b"inputs" => {
            has_inputs = true;
            each_item(reader, "inputs", |reader| input(reader, likely, are_cells, &mut tail, &mut inference))
        }
        b"outputs" => each_item(reader, "outputs", |reader| output(reader, &mut inference)),
        b"id" => string(reader, "id").map(|id| inference.request.id = Name::new(id)),
        b"parameters" => each_field(reader, "parameters", |key, reader| {
            let key = String::from_utf8_lossy(key);
            inference.set_parameter(&key, parameter(reader, &key)?)
        }),
        _ => skip(reader),
    })?;
    reader.finish().map_err(at("the request"))?;
    if !has_inputs {
        return Err(missing("inputs").with_hint(
            r#"a request is {"inputs": [{"name": …, "shape": […], "datatype": …, "data": […]}]}"#,
        ));
    }
    if !tail.is_empty() {
        return Err(Error::invalid(format!(
            "unexpected additional input data: {} bytes follow the last binary input",
            tail.len()
        )));
    }
    Ok(inference)
}

/// A body that is nothing but the data of the model's only input.
pub(super) fn raw(model: &str, signature: &Signature, body: Bytes) -> Result<Inference> {
    let [spec] = &signature.inputs[..] else {
        let count = signature.inputs.len();
        return Err(Error::invalid(format!(
            "Raw request must only have 1 input (found 1) to be deduced but got {count} inputs in \
             '{model}' model configuration"
        )));
    };
    let with_name = |error| about("input", &spec.name, error);
    let mut dims = spec.dims.clone();
    if let Some([rows, ..]) = dims.as_deref_mut().filter(|_| signature.max_batch_size > 0) {
        *rows = 1;
    }
    let count = spec.datatype.size().map_or(1, |size| body.len() / size);
    if count > 1 && dims.iter().flatten().filter(|&&dim| dim < 0).count() > 1 {
        let message = format!(
            "The shape of the raw input '{}' can not be deduced because there are more than one \
             variable-sized dimension",
            spec.name
        );
        return Err(Error::invalid(message).with_hint("describe the input in JSON, before its bytes"));
    }
    let shape = fit_shape(dims.as_deref(), count)
        .map_err(|error| with_name(error.prefixed("input byte size mismatch: ")))?;
    let tensor = match spec.datatype {
        DataType::Bytes => Tensor::from_strings(&shape, [body]),
        datatype => Tensor::new(datatype, &shape, body),
    };
    let mut inference = Inference::default();
    inference.add_tensor(Input { name: spec.name.clone(), datatype: spec.datatype, shape }, tensor)?;
    inference.parameters.binary_outputs = true;
    Ok(inference)
}

/// An input's fields, as far as they have been read.
#[derive(Default)]
struct Fields<'a> {
    are_cells: bool,
    name: Option<Cow<'a, str>>,
    datatype: Option<DataType>,
    shape: Option<Shape>,
    parameters: TensorParameters,
    /// Where `data` starts, and its values if they could be read in the first pass.
    data: Option<(Reader<'a>, Option<(DataType, Builder)>)>,
}

enum Source {
    Json(Builder),
    Binary(Bytes),
    Shared(crate::shared_memory::RegionRange),
}

fn input(
    reader: &mut Reader<'_>,
    likely: &Signature,
    are_cells: bool,
    tail: &mut Bytes,
    inference: &mut Inference,
) -> Result<()> {
    let start = reader.clone();
    let with_name = |error| with_tensor_name("input", start.clone(), error);
    let mut fields = Fields { are_cells, ..Fields::default() };
    each_field(reader, "inputs", |key, reader| fields.read(key, reader, likely, inference.tensors.len()))
        .map_err(with_name)?;
    match fields.finish(tail).map_err(with_name)? {
        (input, Source::Json(builder)) => {
            let tensor = builder.finish(&input.shape);
            inference.add_tensor(input, tensor)
        }
        (input, Source::Binary(bytes)) => inference.add_bytes(input, bytes),
        (input, Source::Shared(place)) => inference.add_shared(input, place),
    }
}

impl<'a> Fields<'a> {
    fn read(
        &mut self,
        key: &[u8],
        reader: &mut Reader<'a>,
        likely: &Signature,
        position: usize,
    ) -> Result<()> {
        match key {
            b"name" => self.name = Some(string(reader, "name")?),
            b"datatype" => self.datatype = Some(datatype(&string(reader, "datatype")?)?),
            b"shape" => self.shape = Some(shape(reader)?),
            b"parameters" => tensor_parameters(reader, Side::Input, &mut self.parameters)?,
            b"data" => {
                // Writers that sort keys put `data` first. The model's own datatype is nearly always
                // the one that follows, and if it is not, the values are read again.
                let guess = self.datatype.or_else(|| match &self.name {
                    Some(name) => Some(likely.input(name)?.datatype),
                    None => Some(likely.inputs.get(position)?.datatype),
                });
                let start = reader.clone();
                let read = guess.and_then(|guess| Some((guess, self.values(reader, guess).ok()?)));
                if read.is_none() {
                    *reader = start.clone();
                    skip(reader)?;
                }
                self.data = Some((start, read));
            }
            _ => skip(reader)?,
        }
        Ok(())
    }

    fn values(&self, reader: &mut Reader<'_>, datatype: DataType) -> Result<Builder, JsonError> {
        if reader.peek()? != Kind::List {
            return Err(reader.wrong_kind("a list"));
        }
        let mut builder = Builder::new(datatype);
        builder.reserve(self.shape.as_ref().and_then(|shape| element_count(shape).ok()).unwrap_or(0), reader);
        if self.are_cells { builder.read_cells(reader) } else { builder.read_flat(reader) }?;
        Ok(builder)
    }

    fn finish(mut self, tail: &mut Bytes) -> Result<(Input, Source)> {
        let name = Name::new(self.name.as_ref().ok_or_else(|| missing("name"))?);
        let datatype = self.datatype.ok_or_else(|| missing("datatype"))?;
        let source = match (self.data.take(), self.parameters.binary_size, self.parameters.take_range()?) {
            (Some((_, Some((guess, builder)))), None, None) if guess == datatype => Source::Json(builder),
            (Some((mut start, _)), None, None) => {
                Source::Json(self.values(&mut start, datatype).map_err(at("data"))?)
            }
            (None, Some(size), None) if size <= tail.len() as u64 => {
                Source::Binary(tail.split_to(size as usize))
            }
            (None, Some(size), None) => {
                let message = format!(
                    "'binary_data_size' is {size}, but only {} bytes of binary data are left",
                    tail.len()
                );
                return Err(Error::invalid(message).with_hint(
                    "binary data follows the JSON, whose length is in Inference-Header-Content-Length",
                ));
            }
            (None, None, Some(place)) => Source::Shared(place),
            _ => {
                return Err(Error::invalid(
                    "it must set only one of 'data', 'binary_data_size' and 'shared_memory_region'",
                ));
            }
        };
        Ok((Input { name, datatype, shape: self.shape.ok_or_else(|| missing("shape"))? }, source))
    }
}

fn output(reader: &mut Reader<'_>, inference: &mut Inference) -> Result<()> {
    let start = reader.clone();
    let mut name = None;
    let mut parameters = TensorParameters::default();
    each_field(reader, "outputs", |key, reader| match key {
        b"name" => string(reader, "name").map(|text| name = Some(text)),
        b"parameters" => tensor_parameters(reader, Side::Output, &mut parameters),
        _ => skip(reader),
    })
    .map_err(|error| with_tensor_name("output", start, error))?;
    inference.add_output(&name.ok_or_else(|| missing("name").prefixed("an output: "))?, parameters)
}

fn shape(reader: &mut Reader<'_>) -> Result<Shape> {
    let mut shape = Shape::new();
    each_item(reader, "shape", |reader| {
        let start = reader.clone();
        match reader.number().map_err(at("shape"))? {
            _ if shape.len() == MAX_RANK => {
                Err(Error::invalid(format!("a shape has at most {MAX_RANK} dimensions")))
            }
            Number::Int(length) => dimension(length).map(|length| shape.push(length)),
            _ => Err(at("shape")(start.wrong_kind("a whole number below 2^63"))),
        }
    })?;
    Ok(shape)
}

fn tensor_parameters(reader: &mut Reader<'_>, side: Side, parameters: &mut TensorParameters) -> Result<()> {
    each_field(reader, "parameters", |key, reader| {
        let (key, mut value) = (str::from_utf8(key).unwrap_or_default(), reader.clone());
        skip(reader)?;
        parameters.set(side, key, || parameter(&mut value, key))
    })
}

/// Names the tensor whose object `reader` is at, even if the error came before its name.
#[cold]
fn with_tensor_name(side: &str, mut reader: Reader<'_>, error: Error) -> Error {
    let mut name = None;
    let _ = each_field(&mut reader, side, |key, reader| match key {
        b"name" => string(reader, "name").map(|text| name = Some(text)),
        _ => skip(reader),
    });
    match name {
        Some(name) => about(side, &name, error),
        None => error.prefixed(format_args!("an {side}: ")),
    }
}

#[cfg(test)]
mod tests {
    use infermux_engine::TensorSpec;
    use infermux_tensor::json::Dialect;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FIELDS: [&str; 5] = [
        r#""name":"x""#,
        r#""shape":[2,1]"#,
        r#""datatype":"INT16""#,
        r#""data":[[1],[-2]]"#,
        r#""more":{"a":[]}"#,
    ];

    fn decode(fields: &[&str], likely: DataType) -> Result<Inference> {
        let likely = Signature { inputs: vec![TensorSpec::new("x", likely, None)], ..Signature::default() };
        request(
            &likely,
            false,
            Reader::new(format!(r#"{{"inputs":[{{{}}}]}}"#, fields.join(",")).as_bytes(), Dialect::V2),
            Bytes::new(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn neither_order_nor_a_wrong_guess_changes_an_input(
            fields in Just(FIELDS.to_vec()).prop_shuffle(),
            likely in prop::sample::select(&DataType::V2[..]),
        ) {
            let inference = decode(&fields, likely).unwrap();
            prop_assert_eq!(&inference.tensors[0].tensor, &Tensor::from_slice(&[2, 1], &[1i16, -2]).unwrap());
        }

        #[test]
        fn an_error_names_the_input_wherever_its_name_stands(
            fields in Just(FIELDS.to_vec()).prop_shuffle(),
            (from, to) in prop::sample::select(&[("-2", "40000"), ("INT16", "INT17"), ("2,1", "-1,1"), ("2,1", "3")][..]),
        ) {
            let error = decode(&[&fields.join(",").replace(from, to)], DataType::I16).err().unwrap();
            prop_assert!(error.message().starts_with("input 'x': "), "{}", error);
        }

        #[test]
        fn a_damaged_request_is_the_callers_error(at: prop::sample::Index, byte in 0..128u8) {
            let mut text = FIELDS.join(",").into_bytes();
            *at.get_mut(&mut text) = byte;
            if let Err(error) = decode(&[str::from_utf8(&text).unwrap()], DataType::I16) {
                prop_assert_eq!(error.code(), infermux_engine::Code::InvalidArgument);
            }
        }
    }
}
