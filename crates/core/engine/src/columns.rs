//! Gives a table model's request the tensors that its signature lists, whichever API it came through.

use infermux_model::{Code, Error, Payload, Result, Signature, TensorSpec};
use infermux_tensor::cast::{self, Number};
use infermux_tensor::schema::{MISSING_INTEGER, Missing, Schema, missing_element};
use infermux_tensor::{DataType, NamedTensor, Shape, Tensor, strings};

/// The most that the missing values of a request's absent columns may take.
const MAX_FILLED_BYTES: usize = 256 << 20;

/// Drops the columns that the model never reads, fills absent optional ones with missing values, and widens
/// numbers. Whatever else is wrong is left for the signature's check to say.
pub(crate) fn complete(schema: &Schema, signature: &Signature, payload: &mut Payload) -> Result<()> {
    let Payload::Tensors(inputs) = payload else { return Ok(()) };
    if let Some(unlisted) = schema.unlisted_categories().filter(|it| signature.input(&it.column).is_some()) {
        return Err(Error::invalid(unlisted.to_string()).with_hint(unlisted.hint()));
    }
    if !matches!(&signature.inputs[..], [only] if schema.is_matrix(only.dims.as_deref())) {
        fill(schema, signature, inputs)?;
    }
    for (index, NamedTensor { name, tensor }) in inputs.iter_mut().enumerate() {
        let spec =
            signature.inputs.get(index).filter(|spec| spec.name == *name).or_else(|| signature.input(name));
        if let Some(spec) = spec.filter(|spec| spec.datatype != tensor.datatype())
            && let Some(cast) = cast_exactly(tensor, spec.datatype)
        {
            *tensor = cast;
        }
    }
    Ok(())
}

fn fill(schema: &Schema, signature: &Signature, inputs: &mut Vec<NamedTensor>) -> Result<()> {
    let column = |name: &str| schema.place_of(name.as_bytes()).map(|place| &schema.columns()[place]);
    let Some(rows) = inputs.first().map(|input| input.tensor.element_count()) else { return Ok(()) };
    inputs.retain(|input| !column(&input.name).is_some_and(|column| column.unread));
    let mut filled = 0;
    for spec in &signature.inputs {
        // A configuration may require a tensor for a column that is never read.
        let Some(column) =
            column(&spec.name).filter(|it| if it.unread { !spec.optional } else { it.optional })
        else {
            continue;
        };
        if inputs.iter().any(|input| input.name == spec.name) {
            continue;
        }
        filled += rows * size_of::<f64>();
        if filled > MAX_FILLED_BYTES {
            let message =
                format!("the absent columns of {rows} rows would take more than {MAX_FILLED_BYTES} bytes");
            return Err(Error::new(Code::TooLarge, message).with_hint("send fewer rows at a time"));
        }
        inputs.extend(
            missing_column(spec, column.missing, rows).map(|it| NamedTensor::new(spec.name.clone(), it)),
        );
    }
    Ok(())
}

fn missing_column(spec: &TensorSpec, missing: Missing, rows: usize) -> Option<Tensor> {
    let mut element = missing_element(spec.datatype)?.to_vec();
    if spec.datatype == DataType::Bytes {
        let text = std::mem::take(&mut element);
        strings::push(&mut element, if missing == Missing::Refused { b"" } else { &text }).ok()?;
    }
    let rank = spec.dims.as_ref().map_or(1, Vec::len);
    let shape: Shape = (0..rank).map(|axis| if axis == 0 { rows } else { 1 }).collect();
    Tensor::new(spec.datatype, &shape, element.repeat(rows)).ok()
}

/// To FP64 or INT64, if that changes no value.
fn cast_exactly(tensor: &Tensor, datatype: DataType) -> Option<Tensor> {
    let missing = missing_element(datatype).filter(|_| matches!(datatype, DataType::F64 | DataType::I64))?;
    let mut data = Vec::with_capacity(tensor.element_count() * missing.len());
    for number in cast::numbers(tensor)? {
        match number {
            Number::Float(value) if value.is_nan() => data.extend_from_slice(missing),
            Number::Integer(value) if value == MISSING_INTEGER.into() => data.extend_from_slice(missing),
            Number::Integer(value) if datatype == DataType::F64 && value as f64 as i128 != value => {
                return None;
            }
            _ => number.push(datatype, &mut data).ok()?,
        }
    }
    Tensor::new(datatype, tensor.shape(), data).ok()
}
