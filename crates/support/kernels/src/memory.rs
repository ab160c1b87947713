//! Memory for weights and activations.
//!
//! A batch reads all the weights, and rows that lie pages apart. On huge pages that takes a tenth less
//! time. The server's allocator avoids them, so these are mapped apart from it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Hands out consecutive parts of one mapping, which lasts as long as any of them.
#[derive(Default)]
pub struct Arena {
    /// Without one, or once it is used up, parts come from the heap.
    mapping: Option<Arc<MmapRaw>>,
    used: usize,
}

impl Arena {
    pub fn new(bytes: usize) -> Self {
        // With room to start on a page, and to end on one.
        let map = || MmapMut::map_anon(bytes.checked_add(2 * HUGE_PAGE)?).ok().map(MmapRaw::from);
        let Some(mapping) = (bytes >= HUGE_PAGE / 2).then(map).flatten() else { return Self::default() };
        // Small pages are only slower.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise(memmap2::Advice::HugePage);
        Self { used: mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE, mapping: Some(mapping.into()) }
    }

    pub fn zeros<T: Pod>(&mut self, length: usize) -> Aligned<T> {
        let (start, end) = (self.used, self.used + (length * size_of::<T>()).next_multiple_of(CACHE_LINE));
        if let Some(mapping) = self.mapping.clone().filter(|mapping| end <= mapping.len()) {
            self.used = end;
            return Aligned { storage: Storage::Mapped(mapping), start, length };
        }
        let values = vec![T::zeroed(); length + CACHE_LINE / size_of::<T>()];
        let start = values.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        Aligned { storage: Storage::Heap(values), start, length }
    }
}

/// A vector that starts on a cache line, so that no load straddles two.
pub struct Aligned<T> {
    storage: Storage<T>,
    /// In bytes.
    start: usize,
    length: usize,
}

enum Storage<T> {
    Heap(Vec<T>),
    Mapped(Arc<MmapRaw>),
}

impl<T> Default for Aligned<T> {
    fn default() -> Self {
        Self { storage: Storage::Heap(Vec::new()), start: 0, length: 0 }
    }
}

impl<T: Pod> Aligned<T> {
    /// The first `length` elements, which hold anything.
    pub fn scratch(&mut self, length: usize) -> &mut [T] {
        if self.length < length {
            *self = Arena::new(length * size_of::<T>()).zeros(length);
        }
        &mut self[..length]
    }
}

impl<T: Pod> Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match &self.storage {
            Storage::Heap(values) => &values[self.start / size_of::<T>()..][..self.length],
            // SAFETY: the arena gave this aligned part of the mapping to `self` alone, and any bytes are a `T`.
            Storage::Mapped(mapping) => unsafe {
                std::slice::from_raw_parts(mapping.as_ptr().add(self.start).cast(), self.length)
            },
        }
    }
}

impl<T: Pod> DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.storage {
            Storage::Heap(values) => &mut values[self.start / size_of::<T>()..][..self.length],
            // SAFETY: as for `deref`.
            Storage::Mapped(mapping) => unsafe {
                std::slice::from_raw_parts_mut(mapping.as_mut_ptr().add(self.start).cast(), self.length)
            },
        }
    }
}
