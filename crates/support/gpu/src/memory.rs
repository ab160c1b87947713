//! A block of a GPU's memory. Every address that reaches the driver is checked against one.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use infermux_model::{Error, Result};
use infermux_tensor::{DeviceMemory, Tensor};

use crate::driver::Gpu;
use crate::pool::Block;

pub(crate) struct Memory {
    pub gpu: &'static Gpu,
    address: u64,
    length: usize,
    /// Whether reads go through pinned memory.
    stages_reads: bool,
    /// The block that it is the start of, if it is from a pool.
    pub block: Option<Arc<Block>>,
    _owner: Box<dyn Send + Sync>,
}

impl Memory {
    /// # Safety
    /// `address` has `length` bytes on `gpu` until `owner` is dropped.
    pub unsafe fn new(
        gpu: &'static Gpu,
        address: u64,
        length: usize,
        stages_reads: bool,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        Self { gpu, address, length, stages_reads, block: None, _owner: Box::new(owner) }
    }

    /// The memory that a tensor is in, and its offset there.
    pub fn of(tensor: &Tensor) -> Option<(&Self, usize)> {
        let slice = tensor.device_slice()?;
        Some(((&*slice.memory as &dyn Any).downcast_ref()?, slice.range.start))
    }

    /// The GPU and address of a tensor that is on one.
    pub fn locate(tensor: &Tensor) -> Result<Option<(&'static Gpu, u64)>> {
        let Some((memory, offset)) = Self::of(tensor) else { return Ok(None) };
        Ok(Some((memory.gpu, memory.address(offset, tensor.byte_size())?)))
    }

    fn address(&self, offset: usize, length: usize) -> Result<u64> {
        if offset.checked_add(length).is_none_or(|end| end > self.length) {
            let size = self.length;
            return Err(Error::internal(format!(
                "{length} bytes at {offset} are outside a GPU buffer of {size}"
            )));
        }
        Ok(self.address + offset as u64)
    }

    pub fn download(&self, offset: usize, length: usize) -> Result<Bytes> {
        let from = self.address(offset, length)?;
        // SAFETY: the range lies in this block, which is held.
        self.gpu.copy(self.stages_reads, |copies| unsafe { copies.download(from, length) }).map(Bytes::from)
    }

    /// Writes `parts` end to end, from wherever each is.
    pub fn write(&self, mut offset: usize, parts: &[&Tensor], staged: bool) -> Result<()> {
        self.gpu.copy(staged, |copies| {
            for part in parts {
                let length = part.byte_size();
                let to = self.address(offset, length)?;
                // SAFETY: each address was checked against its block, and all are held for the job.
                unsafe {
                    match Self::locate(part)? {
                        Some((gpu, from)) => copies.transfer(to, gpu, from, length)?,
                        None => copies.upload(to, part.data())?,
                    }
                }
                offset += length;
            }
            Ok(())
        })
    }
}

impl DeviceMemory for Memory {
    fn read(&self, range: Range<usize>) -> Result<Bytes, String> {
        self.download(range.start, range.len()).map_err(|error| error.to_string())
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes on GPU {}", self.length, self.gpu.id())
    }
}
