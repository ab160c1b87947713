//! The program's allocator, made to count what an engine written in Rust allocates during a run.
//!
//! Most Rust code aborts if it is refused memory, so most allocations are only counted, and the engine
//! looks at [`super::was_refused`] between its steps. The exception is a large buffer with a vector
//! register's alignment, which only a tensor has, and whose refusal the engine reports by a panic.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ptr;

use super::meter::{charge, charge_anyway, refund};

/// Smaller allocations pay for one comparison and nothing else.
const SMALLEST_COUNTED: usize = 16 << 10;
const SMALLEST_REFUSED: usize = 4 << 20;
/// Above that of any collection in the standard library.
const TENSOR_ALIGNMENT: usize = if cfg!(target_arch = "x86_64") { 32 } else { 16 };

/// What becomes of this thread's allocations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metering {
    Off,
    Count,
    RefuseTensors,
}

thread_local! {
    static METERING: Cell<Metering> = const { Cell::new(Metering::Off) };
}

impl Metering {
    /// Holds on this thread while `work` lasts.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(Metering);
        impl Drop for Restore {
            fn drop(&mut self) {
                METERING.set(self.0);
            }
        }
        let _restore = Restore(METERING.replace(self));
        work()
    }
}

/// Wraps the global allocator.
pub struct Metered<A>(pub A);

#[inline(always)]
fn admit(size: usize, alignment: usize) -> bool {
    size < SMALLEST_COUNTED || admit_large(size, alignment)
}

#[inline(never)]
fn admit_large(size: usize, alignment: usize) -> bool {
    match METERING.get() {
        Metering::Off => {}
        Metering::RefuseTensors if size >= SMALLEST_REFUSED && alignment >= TENSOR_ALIGNMENT => {
            return charge(size);
        }
        Metering::Count | Metering::RefuseTensors => charge_anyway(size),
    }
    true
}

#[inline(always)]
fn forget(size: usize) {
    if size >= SMALLEST_COUNTED && METERING.get() != Metering::Off {
        refund(size);
    }
}

// SAFETY: each call goes to the wrapped allocator as it came, or fails with a null pointer. Counting
// does not unwind, and what it allocates itself is not counted.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Metered<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if !admit(layout.size(), layout.align()) {
            return ptr::null_mut();
        }
        // SAFETY: as the caller promised.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        admit(layout.size(), 1);
        // SAFETY: as the caller promised.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: as the caller promised.
        unsafe { self.0.dealloc(start, layout) };
        forget(layout.size());
    }

    #[inline]
    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        admit(size, 1);
        // SAFETY: as the caller promised.
        let moved = unsafe { self.0.realloc(start, layout, size) };
        forget(layout.size());
        moved
    }
}
