//! Puts one instance's batches on its GPU, and takes over the outputs that its runtime leaves there.

use std::sync::Arc;

use infermux_model::{Error, Result};
use infermux_tensor::{DataType, Tensor, TensorError, element_count, rows};
use infermux_wire::inference::ModelConfig;

use crate::driver::Gpu;
use crate::memory::Memory;
use crate::pool::Pool;

/// What CUDA's allocator gives, and so what kernels may assume.
const ALIGNMENT: u64 = 256;

pub struct Feed {
    pool: Pool,
    stages_inputs: bool,
    stages_outputs: bool,
}

impl Feed {
    pub fn new(gpu: &'static Gpu, config: &ModelConfig) -> Self {
        let policy = config.optimization.as_ref();
        Self {
            pool: Pool::new(gpu),
            stages_inputs: policy.and_then(|it| it.input_pinned_memory).is_none_or(|it| it.enable),
            stages_outputs: policy.and_then(|it| it.output_pinned_memory).is_none_or(|it| it.enable),
        }
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.pool.gpu
    }

    /// Where kernels on this GPU can read `tensor` as it is, if they can.
    pub fn address(&self, tensor: &Tensor) -> Result<Option<u64>> {
        let is_usable =
            |&(gpu, at): &(&Gpu, u64)| gpu.id() == self.gpu().id() && at.is_multiple_of(ALIGNMENT);
        Ok(Memory::locate(tensor)?.filter(is_usable).map(|(_, address)| address))
    }

    /// One tensor with the rows of all `parts`, copied straight from wherever each is. It has an
    /// [`address`](Self::address) unless it is empty or holds strings, which stay on the host.
    pub fn gather(&self, parts: &[&Tensor]) -> Result<Tensor> {
        let shape = match parts {
            [only] if self.address(only)?.is_some() && only.byte_size() > 0 => return Ok((*only).clone()),
            [only] => only.shape().into(),
            _ => rows::joined_shape(parts).map_err(invalid)?,
        };
        let datatype = parts[0].datatype();
        let length = match element_count(&shape).map_err(invalid)? * datatype.size().unwrap_or(0) {
            0 if datatype == DataType::Bytes => return rows::join(parts).map_err(invalid),
            0 => return Tensor::zeros(datatype, &shape).map_err(invalid),
            length => length,
        };
        let memory = self.pool.lend(length, self.stages_outputs)?;
        memory.write(0, parts, self.stages_inputs)?;
        Tensor::on_device(datatype, &shape, Arc::new(memory), 0).map_err(invalid)
    }

    /// # Safety
    /// The tensor is at `address` on this GPU, whole, and stays there until `owner` is dropped.
    pub unsafe fn adopt(
        &self,
        datatype: DataType,
        shape: &[usize],
        address: u64,
        owner: impl Send + Sync + 'static,
    ) -> Result<Tensor> {
        let length = element_count(shape).map_err(invalid)? * datatype.size().unwrap_or(0);
        // SAFETY: as the caller promised.
        let memory = unsafe { Memory::new(self.gpu(), address, length, self.stages_outputs, owner) };
        Tensor::on_device(datatype, shape, Arc::new(memory), 0).map_err(invalid)
    }
}

fn invalid(error: TensorError) -> Error {
    Error::invalid(error.to_string())
}
