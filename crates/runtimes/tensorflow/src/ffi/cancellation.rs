//! Cancels one run of a session.
//!
//! The C API can only give a run a timeout, or close the session under all of them. Inside, each run makes
//! a `CancellationManager` whose parent is the session's. That constructor is redirected to give it a parent
//! of ours. With a TensorFlow that is built otherwise, runs stop only at their timeout.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::{Arc, OnceLock};

use infermux_model::RunContext;
use infermux_system::interpose;
use libloading::os::unix::Library;

use super::api::Handle;

const CONSTRUCT_CHILD: &CStr = c"_ZN3tsl19CancellationManagerC1EPS0_";

/// Members of `tsl::CancellationManager`, each of which takes the object first.
struct Members {
    construct: unsafe extern "C" fn(Handle),
    construct_child: unsafe extern "C" fn(Handle, Handle),
    start_cancel: unsafe extern "C" fn(Handle),
    destroy: unsafe extern "C" fn(Handle),
}

static MEMBERS: OnceLock<Members> = OnceLock::new();

thread_local! {
    /// Not null while this thread is in a run that can be stopped.
    static PARENT: Cell<Handle> = const { Cell::new(ptr::null_mut()) };
}

/// Called once, before any run.
pub(super) fn install(library: &'static Library) {
    // SAFETY: a mangled name fixes the types of its function's arguments, and none of these has a result.
    let look_up = || unsafe {
        Ok::<_, libloading::Error>(Members {
            construct: *library.get("_ZN3tsl19CancellationManagerC1Ev")?,
            construct_child: *library.get(CONSTRUCT_CHILD.to_bytes_with_nul())?,
            start_cancel: *library.get("_ZN3tsl19CancellationManager11StartCancelEv")?,
            destroy: *library.get("_ZN3tsl19CancellationManagerD1Ev")?,
        })
    };
    let calls = [(CONSTRUCT_CHILD, construct_child as *const c_void)];
    // SAFETY: the replacement calls the original, which has been stored by then.
    let redirect = || unsafe { interpose::redirect("libtensorflow", &calls) } > 0;
    if !(look_up().is_ok_and(|members| MEMBERS.set(members).is_ok()) && redirect()) {
        tracing::info!("with this TensorFlow, a run whose callers have left goes on until its time limit");
    }
}

unsafe extern "C" fn construct_child(this: Handle, parent: Handle) {
    let ours = PARENT.get();
    if let Some(members) = MEMBERS.get() {
        // SAFETY: ours outlives the run. Destroying a manager cancels and detaches any child that is left.
        unsafe { (members.construct_child)(this, if ours.is_null() { parent } else { ours }) }
    }
}

/// Many times the size of the class, which has some 64 bytes.
#[repr(C, align(64))]
struct Storage([u8; 1024]);

struct Manager {
    members: &'static Members,
    object: *mut Storage,
}

// SAFETY: the class does its own locking.
unsafe impl Send for Manager {}
// SAFETY: as above.
unsafe impl Sync for Manager {}

impl Manager {
    fn new(members: &'static Members) -> Self {
        let object = Box::into_raw(Box::new(Storage([0; 1024])));
        // SAFETY: the storage is large enough, and stays where it is.
        unsafe { (members.construct)(object.cast()) };
        Self { members, object }
    }

    fn cancel(&self) {
        // SAFETY: the object is live.
        unsafe { (self.members.start_cancel)(self.object.cast()) }
    }
}

impl Drop for Manager {
    fn drop(&mut self) {
        // SAFETY: it was made by `new`, and nothing uses it again.
        unsafe {
            (self.members.destroy)(self.object.cast());
            drop(Box::from_raw(self.object));
        }
    }
}

/// Lets `context` cancel what `run` asks of a session. Its ops must go to TensorFlow's own threads, so
/// that the run's manager is the only one made on this one.
pub fn stoppable<T>(context: RunContext<'_>, run: impl FnOnce() -> T) -> T {
    struct ParentGuard;
    impl Drop for ParentGuard {
        fn drop(&mut self) {
            PARENT.set(ptr::null_mut());
        }
    }
    let Some(members) = MEMBERS.get().filter(|_| context.can_be_stopped()) else { return run() };
    let manager = Arc::new(Manager::new(members));
    let shared = Arc::clone(&manager);
    context.on_stop(move || shared.cancel());
    PARENT.set(manager.object.cast());
    let _guard = ParentGuard;
    run()
}
