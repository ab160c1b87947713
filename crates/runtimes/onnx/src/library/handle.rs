//! Ownership and errors for the C API.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr;

use ort::sys::{OrtApi, OrtStatusPtr};

/// The library's message for a failed call.
pub struct Failure {
    pub message: String,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: error.to_string() }
    }
}

type Release<T> = unsafe extern "system" fn(*mut T);

/// The library's table of functions.
#[derive(Clone, Copy)]
pub struct Api(pub &'static OrtApi);

impl Deref for Api {
    type Target = OrtApi;

    fn deref(&self) -> &OrtApi {
        self.0
    }
}

impl Api {
    /// # Safety
    /// `status` was just returned by this library.
    pub unsafe fn check(self, status: OrtStatusPtr) -> Result<(), Failure> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours to release, and its message is copied first.
        unsafe {
            let text = CStr::from_ptr((self.GetErrorMessage)(status.0)).to_string_lossy();
            let message = text.split_whitespace().collect::<Vec<_>>().join(" ");
            (self.ReleaseStatus)(status.0);
            Err(Failure { message })
        }
    }

    /// # Safety
    /// `make` returns this library's status, and on success has stored what `release` frees.
    pub unsafe fn create<T>(
        self,
        release: Release<T>,
        make: impl FnOnce(&mut *mut T) -> OrtStatusPtr,
    ) -> Result<Handle<T>, Failure> {
        let mut pointer = ptr::null_mut();
        // SAFETY: as the caller promised.
        unsafe { self.check(make(&mut pointer)).map(|()| Handle::new(pointer, release)) }
    }
}

/// An object of the library's, released on drop.
pub struct Handle<T> {
    pointer: *mut T,
    release: Release<T>,
}

// SAFETY: none of the library's objects is tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared handle gives only a raw pointer, and each use of that is justified where it is.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// `pointer` is null, or is the caller's to free with `release`.
    pub unsafe fn new(pointer: *mut T, release: Release<T>) -> Self {
        Self { pointer, release }
    }

    pub fn get(&self) -> *mut T {
        self.pointer
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if !self.pointer.is_null() {
            // SAFETY: it is owned, and is released only here.
            unsafe { (self.release)(self.pointer) }
        }
    }
}
