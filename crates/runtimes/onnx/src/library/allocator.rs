//! Gives ONNX Runtime its memory on the host, and charges that to the run which asks.
//!
//! Tensors come from an allocator that is registered in place of the library's arenas. The text of
//! strings and kernels' working vectors come from `operator new`, which is counted where it calls `malloc`.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Once;
use std::{mem, ptr};

use infermux_system::interpose;
use infermux_system::memory::{self, Block, usable_size};
use ort::sys::{ORT_API_VERSION, OrtAllocator, OrtEnv, OrtMemoryInfo};

use super::handle::{Api, Failure, Handle};
use crate::settings::Settings;

/// Before each tensor, and as long as keeps it aligned. It holds a [`Purpose`].
const HEADER: usize = Block::ALIGNMENT;
/// What `malloc` keeps beside each allocation.
const BOOKKEEPING: usize = 8;

type Allocate = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;
/// The library's allocators report a failure by a C++ exception, and its code checks for nothing else.
type AllocateOrThrow = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;

/// How one model's runs use memory.
#[derive(Clone, Copy)]
pub struct Habits {
    recycles: bool,
    objects: Objects,
}

/// What becomes of calls of `operator new`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Objects {
    /// Counting costs a little on each, and a model whose cost is fixed takes few.
    Ignored,
    /// An exception in a node that is shared among threads would leave the others in a dead stack
    /// frame. So the run is refused its next tensor instead.
    Counted,
    Refusable,
}

thread_local! {
    static HABITS: Cell<Habits> = const { Cell::new(Habits { recycles: false, objects: Objects::Ignored }) };
}

impl Habits {
    pub fn new(settings: &Settings, fixed_cost: bool, allocates_in_threads: bool) -> Self {
        static REDIRECTED: Once = Once::new();
        let objects = if fixed_cost {
            Objects::Ignored
        } else if allocates_in_threads && settings.intra_op_threads != 1 {
            Objects::Counted
        } else {
            Objects::Refusable
        };
        if objects != Objects::Ignored {
            let calls =
                [(c"malloc", counted_malloc as *const c_void), (c"free", counted_free as *const c_void)];
            // SAFETY: they are `malloc` and `free`, but for a refusal, on which `operator new` throws.
            REDIRECTED.call_once(|| _ = unsafe { interpose::redirect("libstdc++", &calls) });
        }
        Self { recycles: !settings.frees_after_runs, objects }
    }

    /// `call` is of the library, and does not unwind.
    pub fn during<T>(self, call: impl FnOnce() -> T) -> T {
        let before = HABITS.replace(self);
        let outcome = call();
        HABITS.set(before);
        outcome
    }
}

#[derive(Clone, Copy)]
struct Purpose {
    is_charged: bool,
    recycles: bool,
}

#[repr(C)]
struct Allocator {
    table: OrtAllocator,
    /// Later versions of the table go on with functions that may be null.
    later_functions: [usize; 8],
    memory: *const OrtMemoryInfo,
    original: *mut OrtAllocator,
}

/// For sessions that set `session.use_env_allocators`.
///
/// # Safety
/// The handles are never released, and `original` is the library's default allocator.
pub unsafe fn register(
    api: Api,
    environment: &Handle<OrtEnv>,
    memory: &Handle<OrtMemoryInfo>,
    original: &Handle<OrtAllocator>,
) -> Result<(), Failure> {
    // SAFETY: the two types differ only in what Rust may assume, and only the library calls this one. The
    // allocator is leaked, so it outlives every session.
    unsafe {
        let table = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: Some(mem::transmute::<AllocateOrThrow, Allocate>(allocate)),
            Free: Some(free),
            Info: Some(describe),
            ..OrtAllocator::default()
        };
        let allocator =
            Allocator { table, later_functions: [0; 8], memory: memory.get(), original: original.get() };
        api.check((api.RegisterAllocator)(environment.get(), Box::into_raw(Box::new(allocator)).cast()))
    }
}

unsafe extern "system-unwind" fn allocate(this: *mut OrtAllocator, size: usize) -> *mut c_void {
    let is_charged = memory::is_in_run();
    let Some(block) = charged_block(size.saturating_add(HEADER)) else {
        // SAFETY: `this` is ours. Asked for more than any machine has, the library's own allocator fails
        // in the way that the library expects, and nothing here is left to drop.
        return unsafe {
            let original = (*this.cast::<Allocator>()).original;
            let fail = mem::transmute::<Option<Allocate>, Option<AllocateOrThrow>>((*original).Alloc);
            fail.map_or(ptr::null_mut(), |fail| fail(original, usize::MAX / 4))
        };
    };
    let start = block.into_raw();
    // SAFETY: the block has room for the header and then `size` bytes.
    unsafe {
        start.cast::<Purpose>().write(Purpose { is_charged, recycles: HABITS.get().recycles });
        start.byte_add(HEADER)
    }
}

/// A block costs nothing until it is written, so it is had first and then charged at its true size.
fn charged_block(size: usize) -> Option<Block> {
    if memory::was_refused() {
        return None;
    }
    let block = Block::new(size);
    let is_granted = memory::charge(block.as_ref().map_or(size, footprint));
    block.filter(|_| is_granted)
}

/// Aligning a block leaves a gap before it, which matters where there are millions of small ones.
fn footprint(block: &Block) -> usize {
    block.size() + Block::ALIGNMENT
}

unsafe extern "system" fn free(_this: *mut OrtAllocator, data: *mut c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: `allocate` gave this address, just past the header of a block.
    let (purpose, block) =
        unsafe { (data.byte_sub(HEADER).cast::<Purpose>().read(), Block::from_raw(data.byte_sub(HEADER))) };
    let Some(block) = block else { return };
    let size = footprint(&block);
    if purpose.recycles {
        block.recycle()
    } else {
        drop(block)
    }
    if purpose.is_charged {
        memory::refund(size);
    }
}

unsafe extern "system" fn describe(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: `this` is ours.
    unsafe { (*this.cast::<Allocator>()).memory }
}

unsafe extern "C" fn counted_malloc(size: usize) -> *mut c_void {
    // SAFETY: what `malloc` gives is null or live, and is not used once it is freed.
    unsafe {
        let start = libc::malloc(size);
        let footprint = || usable_size(start).max(size).saturating_add(BOOKKEEPING);
        match HABITS.get().objects {
            Objects::Counted => memory::charge_anyway(footprint()),
            Objects::Refusable if !memory::charge(footprint()) => {
                libc::free(start);
                return ptr::null_mut();
            }
            Objects::Refusable | Objects::Ignored => {}
        }
        start
    }
}

unsafe extern "C" fn counted_free(start: *mut c_void) {
    // SAFETY: the caller gives what `free` takes.
    unsafe {
        if HABITS.get().objects != Objects::Ignored && !start.is_null() {
            memory::refund(usable_size(start) + BOOKKEEPING);
        }
        libc::free(start);
    }
}
