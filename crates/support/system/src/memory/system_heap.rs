//! Makes glibc's allocator, which C libraries use, return freed memory to the system.
#![allow(unsafe_code)]

/// Runs `free` with heaps set to shrink at once. `malloc_trim` cannot reach the free end of a thread's
/// heap, and after a large block has been freed, glibc lets that grow to 64 MiB.
pub fn with_shrinking_heaps(free: impl FnOnce()) {
    keep_at_most(0);
    free();
    keep_at_most(64 << 20);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn keep_at_most(bytes: libc::c_int) {
    // SAFETY: `mallopt` takes no pointer, and locks what it changes.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes);
        // That stops this one from rising by itself, so it is put where it would have ended.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn keep_at_most(_bytes: libc::c_int) {}
