//! A client's device memory, opened through a CUDA IPC handle.
//!
//! The mapping lasts until the last tensor in it is dropped, whenever the client unregisters it.

use std::ffi::c_char;
use std::sync::Arc;

use bytes::Bytes;
use cudarc::driver::sys::{self, CUipcMem_flags, CUipcMemHandle};
use infermux_model::{Error, Result};
use infermux_tensor::{DataType, Tensor, TensorError};

use crate::driver::{Gpu, check};
use crate::memory::Memory;

const HANDLE_BYTES: usize = size_of::<CUipcMemHandle>();

pub struct SharedRegion {
    memory: Arc<Memory>,
    handle: [c_char; HANDLE_BYTES],
    /// Where the allocation starts in this process.
    base: u64,
}

struct Mapping {
    gpu: &'static Gpu,
    address: u64,
}

impl SharedRegion {
    /// `length` is checked against the allocation itself. It blocks, for long if nothing has used this
    /// GPU yet.
    pub fn open(gpu: &'static Gpu, handle: &[u8], length: u64) -> Result<Self> {
        let handle: [u8; HANDLE_BYTES] = handle.try_into().map_err(|_| {
            Error::invalid(format!("a CUDA IPC handle has {HANDLE_BYTES} bytes, but {} came", handle.len()))
        })?;
        let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as c_char) };
        let _current = gpu.enter()?;
        let (mut address, mut base, mut size) = (0, 0, 0);
        let flags = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        // SAFETY: a context is current, `address` outlives the call, and the driver checks the handle.
        let opened = unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) };
        check(opened, "open the IPC handle").map_err(|error| {
            Error::invalid(error.message()).with_hint(
                "it must come from a running process on this machine, which shares the server's GPU and, \
                 in a container, its IPC and PID namespaces",
            )
        })?;
        let mapping = Mapping { gpu, address };
        // SAFETY: the address was just mapped, and both results outlive the call.
        check(unsafe { sys::cuMemGetAddressRange_v2(&mut base, &mut size, address) }, "measure the region")?;
        let room = (base + size as u64).saturating_sub(address);
        if length > room {
            let message = format!("{length} bytes are out of bounds of the allocation, which has {room}");
            return Err(Error::invalid(message));
        }
        // SAFETY: the mapping has at least `length` bytes.
        let memory = Arc::new(unsafe { Memory::new(gpu, address, length as usize, true, mapping) });
        Ok(Self { memory, handle: handle.reserved, base })
    }

    /// Two handles of one allocation may differ, and one handle may be mapped twice.
    pub fn is_same_allocation(&self, other: &Self) -> bool {
        self.handle == other.handle || self.base == other.base
    }

    /// The tensor at `offset`, where it lies.
    pub fn tensor(&self, datatype: DataType, shape: &[usize], offset: usize) -> Result<Tensor, TensorError> {
        Tensor::on_device(datatype, shape, self.memory.clone(), offset)
    }

    pub fn read(&self, offset: usize, length: usize) -> Result<Bytes> {
        self.memory.download(offset, length)
    }

    pub fn write(&self, offset: usize, tensor: &Tensor) -> Result<()> {
        self.memory.write(offset, &[tensor], true)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // SAFETY: it was opened once for this value, and nothing that uses it is left.
            let _ = unsafe { sys::cuIpcCloseMemHandle(self.address) };
        }
    }
}
