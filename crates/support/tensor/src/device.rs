//! Tensors whose elements are in a GPU's memory.
//!
//! Such memory is never seen as a slice. Code that knows nothing of devices calls
//! [`Tensor::data`] and gets a copy in host memory, so it cannot read a device address by mistake.

use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::tensor::Buffer;
use crate::{DataType, Shape, Tensor, TensorError, element_count};

/// A block of device memory, which stays allocated for as long as it is held.
pub trait DeviceMemory: Any + Debug + Send + Sync {
    /// Copies `range` to the host, and blocks until it is there.
    fn read(&self, range: Range<usize>) -> Result<Bytes, String>;
}

/// Where on a device a tensor is.
#[derive(Debug)]
pub struct DeviceSlice {
    pub memory: Arc<dyn DeviceMemory>,
    pub range: Range<usize>,
    host_copy: OnceLock<Bytes>,
}

impl DeviceSlice {
    pub(crate) fn buffer(memory: Arc<dyn DeviceMemory>, range: Range<usize>) -> Buffer {
        Buffer::Device(Arc::new(Self { memory, range, host_copy: OnceLock::new() }))
    }

    fn host_copy(&self) -> Result<&Bytes, TensorError> {
        if let Some(copy) = self.host_copy.get() {
            return Ok(copy);
        }
        let copy = self.memory.read(self.range.clone()).map_err(TensorError::Device)?;
        Ok(self.host_copy.get_or_init(|| copy))
    }

    #[cold]
    pub(crate) fn host_copy_or_nothing(&self) -> &Bytes {
        static NOTHING: Bytes = Bytes::new();
        self.host_copy().unwrap_or(&NOTHING)
    }
}

impl Tensor {
    /// The tensor that starts `offset` bytes into `memory`, which checks the range at each use.
    pub fn on_device(
        datatype: DataType,
        shape: &[usize],
        memory: Arc<dyn DeviceMemory>,
        offset: usize,
    ) -> Result<Self, TensorError> {
        let size = datatype.size().ok_or_else(|| TensorError::Device("it holds strings".into()))?;
        let end = offset.checked_add(element_count(shape)? * size);
        let range = offset..end.ok_or_else(|| TensorError::Overflow(shape.to_vec()))?;
        Ok(Self { datatype, shape: Shape::from_slice(shape), data: DeviceSlice::buffer(memory, range) })
    }

    pub fn device_slice(&self) -> Option<&DeviceSlice> {
        match &self.data {
            Buffer::Host(_) => None,
            Buffer::Device(slice) => Some(slice),
        }
    }

    /// Brings the elements to host memory, if they are not there. It blocks while they are copied.
    pub fn move_to_host(&mut self) -> Result<(), TensorError> {
        if let Buffer::Device(slice) = &self.data {
            *self = Self::new(self.datatype, &self.shape, slice.host_copy()?.clone())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows;

    #[derive(Debug)]
    struct Remote(Bytes);

    impl DeviceMemory for Remote {
        fn read(&self, range: Range<usize>) -> Result<Bytes, String> {
            self.0.get(range).map(Bytes::copy_from_slice).ok_or_else(|| "out of bounds".into())
        }
    }

    fn remote(datatype: DataType, shape: &[usize]) -> Tensor {
        Tensor::on_device(datatype, shape, Arc::new(Remote(vec![9, 1, 2, 3, 4, 5, 6].into())), 1).unwrap()
    }

    #[test]
    fn host_tensors_are_no_larger_for_it() {
        assert_eq!(size_of::<Buffer>(), size_of::<Bytes>());
    }

    #[test]
    fn rows_are_cut_on_the_device_and_read_as_host_bytes() {
        let pieces = rows::split(&remote(DataType::U8, &[3, 2]), &[1, 2]).unwrap();
        assert_eq!(pieces[1].device_slice().unwrap().range, 3..7);
        assert_eq!(pieces[1], Tensor::from_slice(&[2, 2], &[3u8, 4, 5, 6]).unwrap());
    }

    #[test]
    fn what_comes_to_the_host_is_checked() {
        assert_eq!(remote(DataType::Bool, &[2]).move_to_host(), Err(TensorError::NotBool(2)));
        assert!(matches!(remote(DataType::U8, &[7]).move_to_host(), Err(TensorError::Device(_))));
    }
}
