//! Gives TensorFlow the memory for its tensors on the host, and charges that to its runs.
//!
//! Its only setting for this is the size of an arena, which is fixed at start, holds the weights too, and
//! never shrinks. So the few functions from which its allocators get aligned memory are redirected here. A
//! refusal fails the run with `RESOURCE_EXHAUSTED`.
//!
//! A kernel that constructs a tensor by itself, and not through its context, writes to it without a check. It
//! is never refused, and fails once it has ended.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use infermux_system::interpose;
use infermux_system::memory::{Block, SharedMeter, usable_size};
use libloading::os::unix::Library;

use super::api::Handle;
use super::compute;

/// Ops run on TensorFlow's own threads.
pub static METER: SharedMeter = SharedMeter::new();

/// Smaller tensors are not worth the meter's lock.
const SMALLEST_COUNTED: usize = 16 << 10;

/// `Tensor(DataType, const TensorShape&)`.
const CONSTRUCT: &CStr = c"_ZN10tensorflow6TensorC1ENS_8DataTypeERKNS_11TensorShapeE";
static ORIGINAL: OnceLock<unsafe extern "C" fn(Handle, c_int, Handle)> = OnceLock::new();

thread_local! {
    static IS_UNCHECKED: Cell<bool> = const { Cell::new(false) };
}

/// Called once, before TensorFlow has made any tensor.
pub(super) fn install(library: &Library) {
    // SAFETY: the mangled name fixes the arguments. The replacement calls the original, which is stored first.
    unsafe {
        if library.get(CONSTRUCT.to_bytes_with_nul()).is_ok_and(|original| ORIGINAL.set(*original).is_ok()) {
            interpose::redirect_own_too("libtensorflow", &[(CONSTRUCT, construct as *const c_void)]);
        }
    }
    let calls = [
        (c"posix_memalign", posix_memalign as *const c_void),
        (c"free", free as *const c_void),
        // `operator new(size_t, align_val_t, nothrow_t)`, and the two forms of its `operator delete`.
        (c"_ZnwmSt11align_val_tRKSt9nothrow_t", aligned_new as *const c_void),
        (c"_ZdlPvSt11align_val_t", aligned_delete as *const c_void),
        (c"_ZdlPvmSt11align_val_t", sized_delete as *const c_void),
        (c"getenv", getenv as *const c_void),
    ];
    // SAFETY: each has the type of the function named, and deals in the system allocator's memory as that
    // does, so either may free what the other gave.
    let changed = unsafe { interpose::redirect("libtensorflow_framework", &calls) };
    let calls = [(c"malloc", malloc as *const c_void), (c"calloc", calloc as _), (c"realloc", realloc as _)];
    // SAFETY: each is the function named, but for a refusal where the caller checks for one.
    unsafe { interpose::redirect("libtensorflow", &calls) };
    if changed == 0 && cfg!(target_os = "linux") {
        tracing::warn!(
            "the memory of TensorFlow's runs cannot be limited, since this build has no \
             libtensorflow_framework; use the one from `pip install tensorflow-cpu`"
        );
    }
}

unsafe extern "C" fn construct(this: Handle, dtype: c_int, shape: Handle) {
    let Some(original) = ORIGINAL.get() else { return };
    IS_UNCHECKED.set(true);
    // SAFETY: these are its arguments.
    unsafe { original(this, dtype, shape) };
    IS_UNCHECKED.set(false);
}

/// Says whether a tensor that has no room is given all the same.
fn must_give() -> bool {
    if IS_UNCHECKED.get() {
        compute::fail_afterwards();
    }
    IS_UNCHECKED.get()
}

fn allocate(size: usize, alignment: usize) -> *mut c_void {
    if !(compute::admit_tensor(size) || must_give()) {
        return ptr::null_mut();
    }
    if size < SMALLEST_COUNTED || alignment > Block::ALIGNMENT || !METER.is_counting() {
        let mut start = ptr::null_mut();
        // SAFETY: the call checks its arguments, and stores an address only on success.
        unsafe { libc::posix_memalign(&mut start, alignment.max(size_of::<usize>()), size) };
        return start;
    }
    // A block costs nothing until it is written, so it is had first and then charged at its true size.
    let (start, size) = Block::new(size).map_or((ptr::null_mut(), size), |block| {
        let size = block.size();
        (block.into_raw(), size)
    });
    let is_given =
        compute::covers_tensors() || METER.charge(compute::step(), start.addr(), size) || must_give();
    if is_given && !start.is_null() {
        return start;
    }
    // SAFETY: it is null, or a block that nothing else has seen.
    METER.refund(start.addr(), false, || unsafe { libc::free(start) });
    ptr::null_mut()
}

unsafe extern "C" fn posix_memalign(start: *mut *mut c_void, alignment: usize, size: usize) -> c_int {
    let allocated = allocate(size, alignment);
    if allocated.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller gives a place for the address.
    unsafe { start.write(allocated) };
    0
}

extern "C" fn aligned_new(size: usize, alignment: usize, _nothrow: *const c_void) -> *mut c_void {
    allocate(size.max(1), alignment)
}

unsafe extern "C" fn free(start: *mut c_void) {
    // SAFETY: the caller gives what `free` takes.
    let Some(block) = (unsafe { Block::from_raw(start) }) else { return };
    let size = block.size();
    if size >= SMALLEST_COUNTED && block.is_aligned() && METER.is_counting() {
        METER.refund(start.addr(), false, || block.recycle());
    }
}

unsafe extern "C" fn aligned_delete(start: *mut c_void, _alignment: usize) {
    // SAFETY: the caller gives what `operator delete` takes, which is the system allocator's.
    unsafe { free(start) }
}

unsafe extern "C" fn sized_delete(start: *mut c_void, _size: usize, _alignment: usize) {
    // SAFETY: as above.
    unsafe { free(start) }
}

extern "C" fn malloc(size: usize) -> *mut c_void {
    // SAFETY: it takes no pointer.
    if compute::admit_buffer(size) { unsafe { libc::malloc(size) } } else { ptr::null_mut() }
}

extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let is_admitted = compute::admit_buffer(count.saturating_mul(size));
    // SAFETY: it takes no pointer.
    if is_admitted { unsafe { libc::calloc(count, size) } } else { ptr::null_mut() }
}

unsafe extern "C" fn realloc(start: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the caller gives what `realloc` takes.
    unsafe {
        if compute::admit_buffer(size.saturating_sub(usable_size(start))) {
            libc::realloc(start, size)
        } else {
            ptr::null_mut()
        }
    }
}

/// Turns off the arena that TensorFlow uses with oneDNN. Setting the variable would do so in Python
/// workers too, which have nothing in its place.
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: the caller gives a terminated string.
    unsafe {
        if CStr::from_ptr(name) == c"TF_ONEDNN_USE_SYSTEM_ALLOCATOR" {
            c"1".as_ptr()
        } else {
            libc::getenv(name)
        }
    }
}
