//! A typed, shaped view of a reference-counted buffer.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::strings::{self, Strings};
use crate::{DataType, DeviceSlice, Element, Name, TensorError};

pub const MAX_RANK: usize = 32;

pub type Shape = SmallVec<[usize; 4]>;

/// The number of elements in `shape`.
///
/// Zeros are left out of the overflow check, so no product of some of the dimensions overflows.
pub fn element_count(shape: &[usize]) -> Result<usize, TensorError> {
    if shape.len() > MAX_RANK {
        return Err(TensorError::RankTooHigh(shape.len()));
    }
    const LARGEST: usize = isize::MAX as usize / 16;
    let product = shape
        .iter()
        .try_fold(1usize, |product, &dim| product.checked_mul(dim.max(1)).filter(|&n| n <= LARGEST))
        .ok_or_else(|| TensorError::Overflow(shape.to_vec()))?;
    Ok(if shape.contains(&0) { 0 } else { product })
}

/// Row-major, little-endian data, in host memory unless a GPU model made it. The buffer may be unaligned.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub(crate) datatype: DataType,
    pub(crate) shape: Shape,
    pub(crate) data: Buffer,
}

#[derive(Debug, Clone)]
pub(crate) enum Buffer {
    Host(Bytes),
    Device(Arc<DeviceSlice>),
}

impl Buffer {
    #[inline]
    fn on_host(&self) -> &Bytes {
        match self {
            Self::Host(bytes) => bytes,
            Self::Device(slice) => slice.host_copy_or_nothing(),
        }
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.on_host() == other.on_host()
    }
}

impl Eq for Buffer {}

impl Hash for Buffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.on_host().hash(state);
    }
}

impl Tensor {
    /// Takes `data` without copying it, once it is seen to fit the datatype and shape.
    pub fn new(datatype: DataType, shape: &[usize], data: impl Into<Bytes>) -> Result<Self, TensorError> {
        let data = data.into();
        let count = element_count(shape)?;
        if let Some(size) = datatype.size() {
            let (expected, actual) = (count * size, data.len());
            if expected != actual {
                return Err(TensorError::ByteSize { datatype, shape: shape.to_vec(), expected, actual });
            }
        } else {
            check_count(shape, count, strings::count(&data)?)?;
        }
        // Any other byte in a `bool` is undefined behaviour in the runtimes.
        if datatype == DataType::Bool
            && let Some(&byte) = data.iter().find(|&&byte| byte > 1)
        {
            return Err(TensorError::NotBool(byte));
        }
        Ok(Self { datatype, shape: Shape::from_slice(shape), data: Buffer::Host(data) })
    }

    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self, TensorError> {
        check_count(shape, element_count(shape)?, values.len())?;
        Self::new(T::DATATYPE, shape, bytemuck::cast_slice::<T, u8>(values).to_vec())
    }

    pub fn from_strings<S: AsRef<[u8]>>(
        shape: &[usize],
        elements: impl IntoIterator<Item = S>,
    ) -> Result<Self, TensorError> {
        let mut buffer = Vec::new();
        for element in elements {
            strings::push(&mut buffer, element.as_ref())?;
        }
        Self::new(DataType::Bytes, shape, buffer)
    }

    /// Zeros, or empty strings. The caller bounds the size.
    pub fn zeros(datatype: DataType, shape: &[usize]) -> Result<Self, TensorError> {
        Self::new(datatype, shape, vec![0; element_count(shape)? * datatype.size().unwrap_or(4)])
    }

    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Always host memory. A tensor on a device is copied, and gives nothing if that fails, so code
    /// that can meet one calls [`Self::move_to_host`] first.
    #[inline]
    pub fn data(&self) -> &Bytes {
        self.data.on_host()
    }

    #[inline]
    pub fn byte_size(&self) -> usize {
        match &self.data {
            Buffer::Host(bytes) => bytes.len(),
            Buffer::Device(slice) => slice.range.len(),
        }
    }

    pub fn into_data(self) -> Bytes {
        match self.data {
            Buffer::Host(bytes) => bytes,
            device => device.on_host().clone(),
        }
    }

    /// The elements, if they are of type `T`. They are copied only if the buffer is unaligned.
    pub fn values<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        (self.datatype == T::DATATYPE).then(|| match bytemuck::try_cast_slice(self.data()) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(self.data())),
        })
    }

    /// The elements of a BYTES tensor; none for any other.
    pub fn strings(&self) -> Strings<'_> {
        Strings(if self.datatype == DataType::Bytes { self.data() } else { &[] })
    }

    /// The same elements under another shape.
    pub fn reshape(&mut self, shape: &[usize]) -> Result<(), TensorError> {
        check_count(shape, element_count(shape)?, self.element_count())?;
        self.shape = Shape::from_slice(shape);
        Ok(())
    }
}

fn check_count(shape: &[usize], expected: usize, actual: usize) -> Result<(), TensorError> {
    if expected == actual {
        return Ok(());
    }
    Err(TensorError::ElementCount { shape: shape.to_vec(), expected, actual })
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct NamedTensor {
    pub name: Name,
    pub tensor: Tensor,
}

impl NamedTensor {
    pub fn new(name: impl Into<Name>, tensor: Tensor) -> Self {
        Self { name: name.into(), tensor }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_dimension_does_not_hide_an_overflow() {
        assert!(matches!(element_count(&[1 << 40, 1 << 40, 0]), Err(TensorError::Overflow(_))));
        assert_eq!(element_count(&[3, 0]), Ok(0));
        assert_eq!(element_count(&[]), Ok(1));
    }

    #[test]
    fn a_buffer_must_fit_its_shape_and_datatype() {
        assert!(matches!(Tensor::new(DataType::F32, &[2], vec![0; 7]), Err(TensorError::ByteSize { .. })));
        assert_eq!(Tensor::new(DataType::Bool, &[2], vec![1, 2]), Err(TensorError::NotBool(2)));
        assert_eq!(
            Tensor::new(DataType::Bytes, &[2], vec![1, 0, 0, 0, b'a', 9, 0, 0, 0, b'b']),
            Err(TensorError::TruncatedString(1))
        );
        assert!(matches!(Tensor::from_strings(&[2], ["a"]), Err(TensorError::ElementCount { .. })));
    }

    #[test]
    fn unaligned_values_are_read() {
        let padded = Bytes::from([&[0][..], &1.5f64.to_le_bytes()].concat());
        let tensor = Tensor::new(DataType::F64, &[1], padded.slice(1..)).unwrap();
        assert_eq!(*tensor.values::<f64>().unwrap(), [1.5]);
        assert!(tensor.values::<i64>().is_none());
    }
}
