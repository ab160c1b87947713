//! Device memory through which tensors pass to and from a worker process, which opens it by CUDA IPC.
//!
//! All of it is the server's, so tensors outlive a worker that crashes. A block must not be
//! freed while another process has it open: whoever hands out a [`Place`] holds its block till then.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use infermux_model::{Code, Error, Result};
use infermux_tensor::{DataType, Tensor};

use crate::driver::Gpu;
use crate::memory::Memory;
use crate::pool::{Block, IpcHandle, Pool};

/// The driver packs smaller allocations together, and a handle to one shares its neighbours too.
const GRANULE: usize = 2 << 20;
/// Tensors that queue for a slow model must not take the memory that it needs to run.
const MAX_LENT_BYTES: usize = 1 << 30;
/// Blocks unused for this long are freed, except enough for two batches.
const IDLE: Duration = Duration::from_secs(10);
const KEPT_SPARES: usize = 4;

pub struct Exchange {
    pool: Pool,
    is_usable: AtomicBool,
}

/// Memory for tensors. It returns to the pool once it and they have been dropped.
#[derive(Clone)]
pub struct SharedBuffer(Arc<Memory>);

/// Where another process finds a tensor or a buffer.
pub struct Place<'a> {
    pub block: &'a Arc<Block>,
    pub handle: &'a IpcHandle,
    pub offset: usize,
}

impl Exchange {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { pool: Pool::new(gpu), is_usable: AtomicBool::new(true) }
    }

    /// False once it is known that the worker cannot open blocks. Not every platform has CUDA IPC.
    pub fn is_usable(&self) -> bool {
        self.is_usable.load(Relaxed)
    }

    pub fn set_usable(&self, is_usable: bool) {
        self.is_usable.store(is_usable, Relaxed);
    }

    /// It may block.
    pub fn lend(&self, length: usize) -> Result<SharedBuffer> {
        if !self.is_usable() {
            return Err(Error::internal("the worker cannot open the server's memory"));
        }
        if self.pool.lent_bytes() >= MAX_LENT_BYTES {
            let message = format!("one instance's already take {} MiB of its GPU", MAX_LENT_BYTES >> 20);
            return Err(Error::new(Code::ResourceExhausted, message));
        }
        let length = length.max(1).checked_next_multiple_of(GRANULE).unwrap_or(length);
        let buffer = self.pool.lend(length, true).and_then(|memory| {
            let exported = memory.block.as_deref().map_or(Ok(()), Block::export);
            exported.inspect_err(|error| self.set_usable(error.code() == Code::ResourceExhausted))?;
            Ok(SharedBuffer(Arc::new(memory)))
        });
        buffer.inspect_err(|_| self.pool.trim(Duration::ZERO, 0))
    }

    /// Frees the blocks that have been idle since a burst.
    pub fn trim(&self) {
        self.pool.trim(IDLE, KEPT_SPARES);
    }

    /// `None` unless `tensor` is in the memory of an exchange on the same GPU.
    pub fn place<'a>(&self, tensor: &'a Tensor) -> Option<Place<'a>> {
        let (memory, offset) =
            Memory::of(tensor).filter(|(memory, _)| memory.gpu.id() == self.pool.gpu.id())?;
        place(memory, offset).filter(|_| tensor.byte_size() > 0)
    }

    /// Gives each of `tensors`, none of them empty, a [`place`](Self::place). It blocks while they are copied.
    pub fn copy_in(&self, tensors: &mut [&mut Tensor]) -> Result<()> {
        if tensors.is_empty() {
            return Ok(());
        }
        let buffer = self.lend(tensors.iter().map(|tensor| tensor.byte_size()).sum())?;
        buffer.0.write(0, &tensors.iter().map(|tensor| &**tensor).collect::<Vec<_>>(), true)?;
        let mut offset = 0;
        for tensor in tensors {
            **tensor = buffer.tensor(tensor.datatype(), tensor.shape(), offset)?;
            offset += tensor.byte_size();
        }
        Ok(())
    }
}

impl SharedBuffer {
    pub fn place(&self) -> Option<Place<'_>> {
        place(&self.0, 0)
    }

    pub fn tensor(&self, datatype: DataType, shape: &[usize], offset: usize) -> Result<Tensor> {
        let tensor = Tensor::on_device(datatype, shape, self.0.clone(), offset);
        let tensor = tensor.map_err(|error| Error::internal(error.to_string()))?;
        Memory::locate(&tensor).map(|_| tensor)
    }
}

fn place(memory: &Memory, offset: usize) -> Option<Place<'_>> {
    let block = memory.block.as_ref()?;
    Some(Place { block, handle: block.handle()?, offset })
}
