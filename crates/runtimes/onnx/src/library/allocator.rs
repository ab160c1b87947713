//! Gives ONNX Runtime its memory on the host, and charges that to the run which asks.
//!
//! Tensors come from an allocator that is registered in place of the library's arenas. The text of
//! strings and kernels' working vectors come from `operator new`, which is counted where it calls `malloc`.
//!
//! Both are refused by an exception. In work that is shared among threads, that would leave the others in a
//! dead stack frame. So a node's tensors come with [headroom](crate::allocations) for what it may allocate there.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Once;
use std::{mem, ptr};

use infermux_system::interpose;
use infermux_system::memory;
use infermux_system::memory::{Block, usable_size};
use infermux_tensor::NamedTensor;
use ort::sys::{ORT_API_VERSION, OrtAllocator, OrtEnv, OrtMemoryInfo};

use super::handle::{Api, Failure, Handle};
use crate::settings::Settings;

/// Before each tensor, and as long as keeps it aligned. It holds a [`Purpose`].
const HEADER: usize = Block::ALIGNMENT;
/// What `malloc` keeps beside each allocation.
const BOOKKEEPING: usize = 8;
/// What any node may take without asking, which covers the sharing of its work.
const UNASKED: usize = 1 << 20;

type Allocate = unsafe extern "system" fn(*mut OrtAllocator, usize) -> *mut c_void;
/// The library's allocators report a failure by a C++ exception, and its code checks for nothing else.
type AllocateOrThrow = unsafe extern "system-unwind" fn(*mut OrtAllocator, usize) -> *mut c_void;

/// How one model's runs use memory.
#[derive(Clone, Copy)]
pub struct Habits {
    recycles: bool,
    /// As a multiple of the run's largest tensor.
    headroom: usize,
    /// If not, the run is refused its next tensor instead.
    may_refuse_objects: bool,
}

/// This thread's calls of `operator new`.
struct Heap {
    /// `None` outside a run.
    habits: Cell<Option<Habits>>,
    largest_input: Cell<usize>,
    headroom: Cell<usize>,
    /// Taken since the last tensor, and not charged yet.
    owed: Cell<usize>,
}

thread_local! {
    static HEAP: Heap = const {
        Heap { habits: Cell::new(None), largest_input: Cell::new(0), headroom: Cell::new(0), owed: Cell::new(0) }
    };
}

impl Habits {
    /// `headroom` is `None` if what nodes allocate in threads has no bound.
    pub fn new(settings: &Settings, headroom: Option<usize>) -> Self {
        static REDIRECTED: Once = Once::new();
        let calls = [(c"malloc", counted_malloc as *const c_void), (c"free", counted_free as *const c_void)];
        // SAFETY: they are `malloc` and `free`, but for a refusal, on which `operator new` throws.
        REDIRECTED.call_once(|| _ = unsafe { interpose::redirect("libstdc++", &calls) });
        let has_foreign_code = !settings.op_libraries.is_empty() || settings.providers.tensorrt.is_some();
        Self {
            recycles: !settings.frees_after_runs,
            headroom: headroom.unwrap_or(0),
            may_refuse_objects: headroom.is_some() && !has_foreign_code,
        }
    }

    /// A memory pattern is kept for each set of input shapes. Where values decide sizes, one large request would
    /// have every later one ask for as much. And its one block would be taken for the largest tensor.
    pub fn suit_a_pattern(self, fixed_cost: bool) -> bool {
        fixed_cost && self.headroom == 0
    }

    /// `call` is of the library, and does not unwind.
    pub fn during<T>(self, inputs: &[NamedTensor], call: impl FnOnce() -> T) -> T {
        let on_host = inputs.iter().filter(|it| self.headroom > 0 && it.tensor.device_slice().is_none());
        HEAP.with(|heap| {
            heap.largest_input.set(on_host.map(|it| it.tensor.byte_size()).max().unwrap_or(0));
            heap.habits.set(Some(self));
            let outcome = call();
            heap.habits.set(None);
            heap.owed.set(0);
            memory::refund(heap.headroom.take());
            outcome
        })
    }
}

impl Heap {
    /// Every node allocates its outputs before it shares its work.
    fn make_headroom(&self, tensor: usize) -> bool {
        let Some(habits) = self.habits.get() else { return true };
        memory::charge_anyway(self.owed.take());
        let wanted = tensor.max(self.largest_input.get()).saturating_mul(habits.headroom);
        let more = wanted.saturating_sub(self.headroom.get());
        let is_granted = more == 0 || memory::charge(more);
        self.headroom.update(|held| if is_granted { held + more } else { held });
        is_granted
    }

    fn take(&self, habits: Habits, bytes: usize) -> bool {
        let owed = self.owed.get().saturating_add(bytes);
        if owed > self.headroom.get() + UNASKED && habits.may_refuse_objects {
            return memory::charge(bytes);
        }
        self.owed.set(owed);
        true
    }

    fn give_back(&self, bytes: usize) {
        let owed = self.owed.get();
        self.owed.set(owed.saturating_sub(bytes));
        if bytes > owed {
            memory::refund(bytes - owed);
        }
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
        start.cast::<Purpose>().write(Purpose {
            is_charged,
            recycles: HEAP.with(|heap| heap.habits.get().is_some_and(|it| it.recycles)),
        });
        start.byte_add(HEADER)
    }
}

/// A block costs nothing until it is written, so it is had first and then charged at its true size.
fn charged_block(size: usize) -> Option<Block> {
    if !HEAP.with(|heap| heap.make_headroom(size)) || memory::was_refused() {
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
    HEAP.with(|heap| unsafe {
        let start = libc::malloc(size);
        let footprint = || usable_size(start).max(size).saturating_add(BOOKKEEPING);
        if heap.habits.get().is_some_and(|habits| !heap.take(habits, footprint())) {
            libc::free(start);
            return ptr::null_mut();
        }
        start
    })
}

unsafe extern "C" fn counted_free(start: *mut c_void) {
    // SAFETY: the caller gives what `free` takes.
    HEAP.with(|heap| unsafe {
        if heap.habits.get().is_some() && !start.is_null() {
            heap.give_back(usable_size(start) + BOOKKEEPING);
        }
        libc::free(start);
    })
}
