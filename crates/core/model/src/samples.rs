//! Made-up tensors, for the trial inference, the batching probe and warm-up.

use half::{bf16, f16};
use infermux_tensor::{DataType, Tensor, TensorError, element_count, strings};

use crate::{Error, Result};

const MAX_BYTES: usize = 1 << 30;

/// Refuses a shape from a file before anything is allocated for it.
pub fn check_size(datatype: DataType, shape: &[usize]) -> Result<usize> {
    let count = element_count(shape).map_err(|error| Error::invalid(error.to_string()))?;
    if count * datatype.size().unwrap_or(8) > MAX_BYTES {
        return Err(Error::invalid(format!(
            "{datatype} of shape {shape:?} is over the limit of {MAX_BYTES} bytes"
        )));
    }
    Ok(count)
}

/// A tensor whose elements come from `next`, converted as `as` would. Strings are their digits.
pub fn generate(datatype: DataType, shape: &[usize], mut next: impl FnMut() -> f64) -> Result<Tensor> {
    let count = check_size(datatype, shape)?;
    let mut data = Vec::new();
    let filled = (0..count).try_for_each(|_| push(&mut data, datatype, next()));
    filled
        .and_then(|()| Tensor::new(datatype, shape, data))
        .map_err(|error| Error::invalid(error.to_string()))
}

fn push(data: &mut Vec<u8>, datatype: DataType, value: f64) -> Result<(), TensorError> {
    match datatype {
        DataType::Bytes => strings::push(data, value.to_string().as_bytes())?,
        DataType::Bool => data.push((value as i64 & 1) as u8),
        DataType::F16 => data.extend(f16::from_f64(value).to_le_bytes()),
        DataType::Bf16 => data.extend(bf16::from_f64(value).to_le_bytes()),
        DataType::F32 => data.extend((value as f32).to_le_bytes()),
        DataType::F64 => data.extend(value.to_le_bytes()),
        DataType::Complex64 => data.extend([value as f32; 2].map(f32::to_le_bytes).as_flattened()),
        DataType::Complex128 => data.extend([value; 2].map(f64::to_le_bytes).as_flattened()),
        integer => data.extend(&(value as i64).to_le_bytes()[..integer.size().unwrap_or(0)]),
    }
    Ok(())
}

/// The elements of a tensor of real floating-point numbers, and how closely two computations of
/// them can be expected to agree, relative to their scale.
pub fn floats(tensor: &Tensor) -> Option<(Vec<f64>, f64)> {
    Some(match tensor.datatype() {
        DataType::F16 => (tensor.values::<f16>()?.iter().map(|value| value.to_f64()).collect(), 4e-3),
        DataType::Bf16 => (tensor.values::<bf16>()?.iter().map(|value| value.to_f64()).collect(), 2e-2),
        DataType::F32 => (tensor.values::<f32>()?.iter().map(|&value| value.into()).collect(), 2e-5),
        DataType::F64 => (tensor.values::<f64>()?.into_owned(), 1e-9),
        _ => return None,
    })
}

pub fn is_float(datatype: DataType) -> bool {
    use DataType::{Bf16, Complex64, Complex128, F16, F32, F64};
    matches!(datatype, F16 | Bf16 | F32 | F64 | Complex64 | Complex128)
}
