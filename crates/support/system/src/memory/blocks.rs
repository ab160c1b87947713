//! Memory for C libraries' tensors, with large blocks kept for reuse.
//!
//! A fresh large block costs a page fault for every page, which is why the libraries have arenas. But an
//! arena keeps for one model all that it ever needed. These blocks serve every model, are bounded, and
//! are freed when a run lacks room.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// The system's allocator reuses smaller ones well enough.
const SMALLEST_KEPT: usize = 64 << 10;
const MOST_BLOCKS: usize = 512;
/// Spare blocks may take a tenth of the room for runs, or this.
const LEAST_SPARE: u64 = 16 << 20;

/// The most recently used comes last.
static SPARE: Mutex<VecDeque<Block>> = Mutex::new(VecDeque::new());
static SPARE_BYTES: AtomicU64 = AtomicU64::new(0);
static MOST_SPARE: AtomicU64 = AtomicU64::new(LEAST_SPARE);

/// From the system's allocator, so that a library's own `free` would do for it too.
pub struct Block {
    start: NonNull<c_void>,
    size: usize,
}

// SAFETY: it is plain memory, which the block alone owns.
unsafe impl Send for Block {}

impl Block {
    /// Enough for any vector instruction.
    pub const ALIGNMENT: usize = 64;

    /// Of at least `size` bytes, none of which is written.
    pub fn new(size: usize) -> Option<Self> {
        if size >= SMALLEST_KEPT
            && let Some(spare) = take_spare(size)
        {
            return Some(spare);
        }
        let mut start = ptr::null_mut();
        // SAFETY: the alignment is a power of two, and what the call stores on success becomes ours.
        unsafe {
            (libc::posix_memalign(&mut start, Self::ALIGNMENT, size) == 0).then(|| Self::from_raw(start))?
        }
    }

    /// # Safety
    /// `start` is null, or is from the system's allocator and the caller's to free.
    pub unsafe fn from_raw(start: *mut c_void) -> Option<Self> {
        // SAFETY: as the caller promised.
        NonNull::new(start).map(|start| Self { start, size: unsafe { usable_size(start.as_ptr()) } })
    }

    pub fn into_raw(self) -> *mut c_void {
        std::mem::ManuallyDrop::new(self).start.as_ptr()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_aligned(&self) -> bool {
        self.start.addr().get().is_multiple_of(Self::ALIGNMENT)
    }

    /// Keeps it for a later run, if that is worth it and there is room. Dropping it frees it.
    pub fn recycle(self) {
        let (size, most) = (self.size as u64, MOST_SPARE.load(Relaxed));
        if self.size < SMALLEST_KEPT || size > most || !self.is_aligned() {
            return;
        }
        let (mut spare, mut evicted) = (SPARE.lock(), Vec::new());
        while (spare.len() >= MOST_BLOCKS || spare_bytes() + size > most)
            && let Some(oldest) = spare.pop_front()
        {
            SPARE_BYTES.fetch_sub(oldest.size as u64, Relaxed);
            evicted.push(oldest);
        }
        SPARE_BYTES.fetch_add(size, Relaxed);
        spare.push_back(self);
        // Unmapping takes long, so the lock goes first.
        drop(spare);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is the system's, and is freed only here.
        unsafe { libc::free(self.start.as_ptr()) }
    }
}

/// The smallest that is large enough, unless most of it would be wasted. Failing that, it frees one whose
/// work the new block can do, so that ever larger requests do not leave a block each.
fn take_spare(size: usize) -> Option<Block> {
    let mut spare = SPARE.lock();
    let alike = spare.iter().enumerate().rev().filter(|(_, it)| it.size >= size / 2 && it.size / 2 <= size);
    let (place, _) = alike.min_by_key(|(_, it)| (it.size < size, it.size))?;
    let block = spare.remove(place)?;
    SPARE_BYTES.fetch_sub(block.size as u64, Relaxed);
    drop(spare);
    Some(block).filter(|block| block.size >= size)
}

pub(super) fn spare_bytes() -> u64 {
    SPARE_BYTES.load(Relaxed)
}

pub(super) fn fit_to(room: u64) {
    MOST_SPARE.store((room / 10).max(LEAST_SPARE), Relaxed);
}

pub(super) fn free_spare() {
    let mut spare = SPARE.lock();
    SPARE_BYTES.store(0, Relaxed);
    let blocks = std::mem::take(&mut *spare);
    drop(spare);
    drop(blocks);
}

/// Returns freed memory to the system. Only glibc's allocator needs this.
pub(super) fn trim_system_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes no pointer, and may be called from any thread at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// # Safety
/// `start` is null, or a live allocation of the system's.
pub unsafe fn usable_size(start: *mut c_void) -> usize {
    #[cfg(target_os = "macos")]
    use libc::malloc_size as size;
    #[cfg(not(target_os = "macos"))]
    use libc::malloc_usable_size as size;
    // SAFETY: as the caller promised.
    unsafe { size(start) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_block_is_reused_for_a_like_size_only() {
        let address = |block: &Block| block.start.addr();
        let block = Block::new(3 << 20).unwrap();
        let first = address(&block);
        block.recycle();
        assert_ne!(address(&Block::new(1 << 20).unwrap()), first);
        assert_ne!(address(&Block::new(8 << 20).unwrap()), first);
        let again = Block::new(2 << 20).unwrap();
        assert_eq!(address(&again), first);
        again.recycle();
        assert!(Block::new(4 << 20).unwrap().size() >= 4 << 20);
        assert_eq!(spare_bytes(), 0);
        assert!(Block::new(usize::MAX / 2).is_none());
    }
}
