//! Turns what a request says of an input into a tensor.

use bytes::Bytes;
use infermux_engine::{Error, Result};
use infermux_tensor::{DataType, Name, NamedTensor, Shape, Tensor, TensorError, element_count};
use infermux_web::offload;

use super::{Inference, about};
use crate::parameters::check_count;
use crate::shared_memory::{RegionRange, Regions};

/// The most that one request's inputs may take from shared memory.
const MAX_SHARED_BYTES: u64 = 2 << 30;

/// An input without its data.
pub(crate) struct Input {
    pub name: Name,
    pub datatype: DataType,
    pub shape: Shape,
}

pub(super) struct SharedInput(Input, RegionRange);

impl Input {
    fn with_bytes(self, bytes: Bytes) -> Result<NamedTensor> {
        let tensor = Tensor::new(self.datatype, &self.shape, bytes);
        self.with_tensor(tensor)
    }

    fn with_tensor(self, tensor: Result<Tensor, TensorError>) -> Result<NamedTensor> {
        match tensor {
            Ok(tensor) => Ok(NamedTensor { name: self.name, tensor }),
            Err(error) => Err(self.refused(&error)),
        }
    }

    fn refused(&self, error: &TensorError) -> Error {
        let lead = match error {
            TensorError::ByteSize { .. } => "input byte size mismatch: ",
            TensorError::ElementCount { .. } => "Shape does not match true shape of 'data' field: ",
            TensorError::Overflow(shape) => {
                match shape.iter().try_fold(1i64, |count, &dim| count.checked_mul(dim as i64)) {
                    Some(_) => "byte size overflow for input: ",
                    None => "its shape causes total element count to exceed maximum size of 2^63 - 1: ",
                }
            }
            _ => "",
        };
        about("input", &self.name, Error::invalid(format!("{lead}{error}")))
    }
}

impl Inference {
    pub fn add_tensor(&mut self, input: Input, tensor: Result<Tensor, TensorError>) -> Result<()> {
        self.tensors.push(input.with_tensor(tensor)?);
        check_count(self.tensors.len(), "inputs")
    }

    pub fn add_bytes(&mut self, input: Input, bytes: Bytes) -> Result<()> {
        self.tensors.push(input.with_bytes(bytes)?);
        check_count(self.tensors.len(), "inputs")
    }

    /// The data is read when the request is submitted.
    pub fn add_shared(&mut self, input: Input, place: RegionRange) -> Result<()> {
        let count = element_count(&input.shape).map_err(|error| input.refused(&error))?;
        let actual = usize::try_from(place.bytes).unwrap_or(usize::MAX);
        if let Some(expected) =
            input.datatype.size().map(|size| size * count).filter(|&bytes| bytes != actual)
        {
            let (datatype, shape) = (input.datatype, input.shape.to_vec());
            return Err(input.refused(&TensorError::ByteSize { datatype, shape, expected, actual }));
        }
        self.shared_inputs.push(SharedInput(input, place));
        check_count(self.shared_inputs.len(), "inputs")
    }
}

/// With `in_place`, what is on a GPU is left there.
pub(super) async fn read_shared(
    regions: &Regions,
    inputs: Vec<SharedInput>,
    in_place: bool,
) -> Result<Vec<NamedTensor>> {
    let (mut total, mut cost) = (0u64, 0usize);
    let (mut tensors, mut windows) = (Vec::new(), Vec::new());
    for SharedInput(input, place) in inputs {
        total = total.saturating_add(place.bytes);
        let window = regions.window(&place).map_err(|error| about("input", &input.name, error))?;
        if in_place && let Some(tensor) = window.in_place(input.datatype, &input.shape) {
            tensors.push(input.with_tensor(tensor)?);
        } else {
            cost = cost.saturating_add(window.cost(place.bytes as usize));
            windows.push((window, input));
        }
    }
    if total > MAX_SHARED_BYTES {
        let message =
            format!("the inputs take {total} bytes of shared memory; the limit is {MAX_SHARED_BYTES}");
        return Err(Error::new(infermux_engine::Code::TooLarge, message));
    }
    offload(cost, move || {
        let read = windows.into_iter().map(|(window, input)| match window.read() {
            Ok(bytes) => input.with_bytes(bytes),
            Err(error) => Err(about("input", &input.name, error)),
        });
        tensors.into_iter().map(Ok).chain(read).collect()
    })
    .await
}

pub(crate) fn datatype(name: &str) -> Result<DataType> {
    DataType::V2.into_iter().rfind(|datatype| datatype.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::invalid(format!("invalid datatype '{name:.40}'"))
            .with_hint(format!("the datatypes are {}", DataType::V2.map(DataType::name).join(", ")))
    })
}

pub(crate) fn dimension(length: i64) -> Result<usize> {
    usize::try_from(length).map_err(|_| {
        Error::invalid(format!("Unable to parse 'shape': a dimension cannot be {length}"))
            .with_hint("a request gives the real length where the model's metadata has -1")
    })
}

/// The shape of `count` elements under `dims`: the innermost free dimension takes what the fixed
/// ones leave, and any other is 1.
pub(crate) fn fit_shape(dims: Option<&[i64]>, count: usize) -> Result<Shape> {
    let Some(dims) = dims else { return Ok(Shape::from_slice(&[count])) };
    let mut shape: Shape = dims.iter().map(|&dim| usize::try_from(dim).unwrap_or(1)).collect();
    let fixed = shape.iter().fold(1, |product: usize, &dim| product.saturating_mul(dim));
    match dims.iter().rposition(|&dim| dim < 0) {
        Some(free) if fixed > 0 && count.is_multiple_of(fixed) => shape[free] = count / fixed,
        _ if count == fixed => {}
        _ => return Err(Error::invalid(format!("{count} elements do not fit the shape {dims:?}"))),
    }
    Ok(shape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_free_dimension_takes_the_rest() {
        assert_eq!(fit_shape(Some(&[-1, -1, 2]), 6).unwrap()[..], [1, 3, 2]);
        assert!(fit_shape(Some(&[]), 1).unwrap().is_empty());
        assert_eq!(fit_shape(None, 5).unwrap()[..], [5]);
        assert!(fit_shape(Some(&[-1, 2]), 5).is_err() && fit_shape(Some(&[4]), 8).is_err());
    }
}
