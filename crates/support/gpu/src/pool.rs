//! Blocks of device memory that are used again, since allocating and freeing stall the whole card.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUipcMemHandle};
use infermux_model::Result;
use parking_lot::Mutex;

use crate::driver::Gpu;
use crate::memory::Memory;

pub type IpcHandle = [u8; size_of::<CUipcMemHandle>()];

pub(crate) struct Pool {
    pub gpu: &'static Gpu,
    state: Arc<Mutex<PoolState>>,
}

#[derive(Default)]
struct PoolState {
    spare: Vec<PooledBlock>,
    lent_bytes: usize,
}

/// One allocation. Holding it keeps it allocated, but does not keep its pool from lending it again.
pub struct Block {
    gpu: &'static Gpu,
    address: u64,
    capacity: usize,
    handle: OnceLock<IpcHandle>,
    is_retired: AtomicBool,
}

/// A block that belongs to a pool. Dropping it retires the block.
struct PooledBlock {
    block: Arc<Block>,
    last_used: Instant,
}

/// Returns its block to the pool when dropped.
struct Lease(Option<PooledBlock>, Arc<Mutex<PoolState>>);

impl Pool {
    pub fn new(gpu: &'static Gpu) -> Self {
        Self { gpu, state: Arc::default() }
    }

    /// `length` bytes, not zero, uninitialised.
    pub fn lend(&self, length: usize, stages_reads: bool) -> Result<Memory> {
        let pooled = self.take(length)?;
        let (block, lease) = (Arc::clone(&pooled.block), Lease(Some(pooled), Arc::clone(&self.state)));
        self.state.lock().lent_bytes += block.capacity;
        // SAFETY: the block has at least `length` bytes, and the lease holds it.
        let mut memory = unsafe { Memory::new(self.gpu, block.address, length, stages_reads, lease) };
        memory.block = Some(block);
        Ok(memory)
    }

    /// The total size of the blocks in use.
    pub fn lent_bytes(&self) -> usize {
        self.state.lock().lent_bytes
    }

    /// Frees the spare blocks unused for `idle`, except the `kept` most recently used.
    pub fn trim(&self, idle: Duration, kept: usize) {
        let _freed_after_the_lock = {
            let spare = &mut self.state.lock().spare;
            spare.sort_unstable_by_key(|pooled| Reverse(pooled.last_used));
            let recent = spare.partition_point(|pooled| pooled.last_used.elapsed() < idle);
            spare.split_off(recent.max(kept).min(spare.len()))
        };
    }

    fn take(&self, length: usize) -> Result<PooledBlock> {
        let outgrown = {
            let spare = &mut self.state.lock().spare;
            // The latest first, so that those which only a burst needed grow idle.
            spare.sort_unstable_by_key(|pooled| (pooled.block.capacity, Reverse(pooled.last_used)));
            match choose(spare, |pooled| pooled.block.capacity, length) {
                Ok(index) => return Ok(spare.remove(index)),
                Err(outgrown) => outgrown.map(|index| spare.remove(index)),
            }
        };
        drop(outgrown);
        let rounded_up = length.checked_next_power_of_two().unwrap_or(length);
        let block = Block::new(self.gpu, rounded_up).or_else(|_| Block::new(self.gpu, length))?;
        Ok(PooledBlock { block: Arc::new(block), last_used: Instant::now() })
    }
}

/// Of spares in order of size, the smallest that fits, or else any that a new block is to replace.
///
/// A small tensor may be held for long, so it does not get a block that is far too large.
fn choose<T>(spare: &[T], capacity: impl Fn(&T) -> usize, length: usize) -> Result<usize, Option<usize>> {
    let index = spare.partition_point(|block| capacity(block) < length);
    match spare.get(index) {
        Some(block) if capacity(block) / 16 <= length.max(1 << 20) => Ok(index),
        _ => Err(index.checked_sub(1)),
    }
}

impl Block {
    fn new(gpu: &'static Gpu, capacity: usize) -> Result<Self> {
        let (_current, mut address) = (gpu.enter()?, 0);
        // SAFETY: a context is current, and `address` outlives the call.
        let result = unsafe { sys::cuMemAlloc_v2(&mut address, capacity) };
        gpu.check(result, &format!("allocate {capacity} bytes on GPU {}", gpu.id()))?;
        Ok(Self { gpu, address, capacity, handle: OnceLock::new(), is_retired: AtomicBool::new(false) })
    }

    pub(crate) fn export(&self) -> Result<()> {
        if self.handle().is_none() {
            let (_current, mut handle) = (self.gpu.enter()?, CUipcMemHandle { reserved: [0; _] });
            // SAFETY: the address is the start of an allocation, and `handle` outlives the call.
            let result = unsafe { sys::cuIpcGetMemHandle(&mut handle, self.address) };
            self.gpu.check(result, "share memory with a worker")?;
            self.handle.get_or_init(|| handle.reserved.map(|byte| byte as u8));
        }
        Ok(())
    }

    /// Its IPC handle, if it has been exported.
    pub(crate) fn handle(&self) -> Option<&IpcHandle> {
        self.handle.get()
    }

    /// Whether it has left its pool, and so will hold no more tensors.
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Relaxed)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // Freeing waits for the GPU, and the last holder of an exported block may be an I/O thread.
        static FREEING: LazyLock<mpsc::Sender<(&'static Gpu, u64)>> = LazyLock::new(|| {
            let (sender, blocks) = mpsc::channel();
            let work = move || blocks.into_iter().for_each(|(gpu, address)| free(gpu, address));
            std::thread::Builder::new().name("gpu-free".into()).spawn(work).ok();
            sender
        });
        if self.handle().is_none() || FREEING.send((self.gpu, self.address)).is_err() {
            free(self.gpu, self.address);
        }
    }
}

fn free(gpu: &Gpu, address: u64) {
    if let Ok(_current) = gpu.enter() {
        // SAFETY: it was a block's, which nothing holds any more.
        let _ = unsafe { sys::cuMemFree_v2(address) };
    }
}

impl Drop for PooledBlock {
    fn drop(&mut self) {
        self.block.is_retired.store(true, Ordering::Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(mut pooled) = self.0.take() else { return };
        pooled.last_used = Instant::now();
        let mut state = self.1.lock();
        state.lent_bytes -= pooled.block.capacity;
        state.spare.push(pooled);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_is_used_if_it_fits_and_is_not_far_too_large() {
        let choice = |length| choose(&[1 << 10, 1 << 20, 128 << 20], |&capacity| capacity, length);
        assert_eq!([1, 1 << 20, 8 << 20].map(choice), [Ok(0), Ok(1), Ok(2)]);
        assert_eq!([2 << 20, 200 << 20].map(choice), [Err(Some(1)), Err(Some(2))]);
        assert_eq!(choose(&[128 << 20], |&capacity| capacity, 1), Err(None));
    }
}
