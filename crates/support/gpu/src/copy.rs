//! Copies bytes to, from and between GPUs, beside whatever they are computing.
//!
//! A `Copier` is a CUDA stream and a small pinned buffer in two halves. The card moves one half
//! while the host fills or empties the other, so a copy of any size pins no more than that.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cudarc::driver::sys::{self, CUstream, CUstream_flags};
use infermux_model::Result;

use crate::driver::{Gpu, check};

const HALF: usize = 2 << 20;
const COPY: &str = "copy a tensor";

static PINNED: AtomicUsize = AtomicUsize::new(0);

/// How much host memory is pinned, and how much may be.
pub fn pinned_bytes() -> (usize, usize) {
    (PINNED.load(Relaxed), crate::options().pinned_bytes)
}

/// Never freed. Their number is the peak of concurrent copies.
pub(crate) struct Copier {
    stream: CUstream,
    /// Two halves, or null once the limit on pinned memory is reached. The driver then stages copies itself.
    pinned: *mut u8,
}

// SAFETY: a stream is not tied to a thread, and the buffer is this copier's alone.
unsafe impl Send for Copier {}

/// The copies of one job. All have ended by the time that [`Gpu::copy`] returns.
pub(crate) struct Copies<'a> {
    gpu: &'a Gpu,
    copier: &'a Copier,
    is_staged: bool,
    /// The half that the host is filling, how much it holds, and where that is to go.
    half: usize,
    filled: usize,
    destination: u64,
}

impl Gpu {
    pub(crate) fn copy<T>(&self, staged: bool, job: impl FnOnce(&mut Copies<'_>) -> Result<T>) -> Result<T> {
        let _current = self.enter()?;
        let idle = self.idle_copiers.lock().pop();
        let copier = idle.map_or_else(|| Copier::new(self), Ok)?;
        let is_staged = staged && !copier.pinned.is_null();
        let mut copies = Copies { gpu: self, copier: &copier, is_staged, half: 0, filled: 0, destination: 0 };
        let outcome = job(&mut copies).and_then(|value| copies.flush().map(|()| value));
        // Also after a failure, since the caller is about to free what the stream may be using.
        let ended = copies.wait();
        let mut idle = self.idle_copiers.lock();
        let place = if copier.pinned.is_null() { 0 } else { idle.len() };
        idle.insert(place, copier);
        outcome.and_then(|value| ended.map(|()| value))
    }
}

impl Copier {
    /// Its context must be current.
    fn new(gpu: &Gpu) -> Result<Self> {
        let (mut stream, mut pinned) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: `stream` outlives the call.
        let made = unsafe { sys::cuStreamCreate(&mut stream, CUstream_flags::CU_STREAM_NON_BLOCKING as u32) };
        gpu.check(made, "create a stream")?;
        let reserve =
            |used: usize| Some(used + 2 * HALF).filter(|&total| total <= crate::options().pinned_bytes);
        if PINNED.fetch_update(Relaxed, Relaxed, reserve).is_ok() {
            // SAFETY: `pinned` outlives the call.
            let made = unsafe { sys::cuMemHostAlloc(&mut pinned, 2 * HALF, sys::CU_MEMHOSTALLOC_PORTABLE) };
            if let Err(error) = check(made, "pin host memory") {
                tracing::warn!("copies to and from the GPU will be slower: {error}");
                PINNED.fetch_sub(2 * HALF, Relaxed);
                pinned = ptr::null_mut();
            }
        }
        Ok(Self { stream, pinned: pinned.cast() })
    }
}

impl Copies<'_> {
    /// Small pieces that go to neighbouring addresses travel as one.
    ///
    /// # Safety
    /// `to` has room for `bytes` on this GPU. Both last until the job has ended.
    pub unsafe fn upload(&mut self, mut to: u64, mut bytes: &[u8]) -> Result<()> {
        if !self.is_staged && !bytes.is_empty() {
            let (from, stream) = (bytes.as_ptr().cast(), self.copier.stream);
            // SAFETY: as the caller promised.
            return check(unsafe { sys::cuMemcpyHtoDAsync_v2(to, from, bytes.len(), stream) }, COPY);
        }
        while !bytes.is_empty() {
            if self.filled == HALF || self.destination + self.filled as u64 != to {
                self.flush()?;
                self.destination = to;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(HALF - self.filled));
            // SAFETY: the piece fits in this half, and only the other one can be in flight.
            unsafe {
                self.half(self.half).add(self.filled).copy_from_nonoverlapping(piece.as_ptr(), piece.len())
            };
            self.filled += piece.len();
            (to, bytes) = (to + piece.len() as u64, rest);
        }
        Ok(())
    }

    /// # Safety
    /// `from` on `source` and `to` on this GPU each have `length` bytes until the job has ended.
    pub unsafe fn transfer(&mut self, to: u64, source: &Gpu, from: u64, length: usize) -> Result<()> {
        let stream = self.copier.stream;
        // SAFETY: as the caller promised. A copy between GPUs needs no peer access.
        let result = unsafe {
            match length {
                0 => return Ok(()),
                _ if source.id() == self.gpu.id() => sys::cuMemcpyDtoDAsync_v2(to, from, length, stream),
                _ => sys::cuMemcpyPeerAsync(to, self.gpu.context()?, from, source.context()?, length, stream),
            }
        };
        check(result, COPY)
    }

    /// # Safety
    /// `from` has `length` bytes on this GPU, and this is the job's only copy.
    pub unsafe fn download(&mut self, from: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::<u8>::with_capacity(length);
        let stream = self.copier.stream;
        if !self.is_staged && length > 0 {
            // SAFETY: the vector has room, and is neither read nor freed until the stream is idle.
            unsafe {
                check(sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, length, stream), COPY)?;
                self.wait()?;
                bytes.set_len(length);
            }
            return Ok(bytes);
        }
        let size = |piece: usize| length.saturating_sub(piece * HALF).min(HALF);
        let fetch = |piece: usize| {
            let (to, from) = (self.half(piece).cast(), from + (piece * HALF) as u64);
            // SAFETY: the piece lies within `length`, and fits in a half that has been emptied.
            check(unsafe { sys::cuMemcpyDtoHAsync_v2(to, from, size(piece), stream) }, COPY)
        };
        for piece in 0..length.div_ceil(HALF) {
            if piece == 0 {
                fetch(0)?;
            }
            self.wait()?;
            if size(piece + 1) > 0 {
                fetch(piece + 1)?;
            }
            // SAFETY: this piece has arrived, and the next goes to the other half.
            bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(self.half(piece), size(piece)) });
        }
        Ok(bytes)
    }

    fn half(&self, turn: usize) -> *mut u8 {
        self.copier.pinned.wrapping_add(turn % 2 * HALF)
    }

    /// Sends the half that was being filled, once the other has left and so can be filled next.
    fn flush(&mut self) -> Result<()> {
        if self.filled == 0 {
            return Ok(());
        }
        if self.half > 0 {
            self.wait()?;
        }
        let (from, length) = (self.half(self.half).cast_const().cast(), std::mem::take(&mut self.filled));
        self.half += 1;
        // SAFETY: `upload` filled these bytes, and its caller guaranteed the destination.
        check(unsafe { sys::cuMemcpyHtoDAsync_v2(self.destination, from, length, self.copier.stream) }, COPY)
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is never destroyed.
        self.gpu.check(unsafe { sys::cuStreamSynchronize(self.copier.stream) }, COPY)
    }
}
