//! Notices that CUDA has become unusable in this process, as it does once a kernel faults.
//!
//! Each runtime words such an error in its own way, and transient ones much the same. So their
//! text is not read: after any failure the driver is asked, and it repeats a sticky error.

use std::sync::OnceLock;

use cudarc::driver::sys::CUresult;
use infermux_model::{Error, Result};

use crate::driver::{self, Gpu};

/// Errors after which `cuda.h` says that the context cannot be used again, and the two uncorrectable
/// errors of the hardware. They are numbers, since some are newer than the bindings.
const STICKY: [u32; 14] = [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810];

static FAULT: OnceLock<Error> = OnceLock::new();

/// For a failure of anything that may have used a GPU: `error`, unless CUDA has faulted. It blocks.
pub fn diagnose(error: Error) -> Error {
    if FAULT.get().is_none() {
        // Waiting for an idle stream of our own disturbs nobody. Waiting for the whole context would
        // wait for other models' batches, and spoil any graph that a runtime is capturing.
        let ask = |gpu: &Gpu| drop(gpu.copy(false, |_| Ok(())));
        driver::discovered().iter().filter(|gpu| gpu.is_in_use()).for_each(ask);
    }
    FAULT.get().cloned().unwrap_or(error)
}

impl Gpu {
    /// [`driver::check`], for a call within this GPU's context. A card that is broken before it has
    /// one is only left unused, as a restart would not fix it.
    pub(crate) fn check(&self, result: CUresult, action: &str) -> Result<()> {
        if !STICKY.contains(&(result as u32)) {
            return driver::check(result, action);
        }
        let fault = FAULT.get_or_init(|| {
            let message = format!("GPU {} has faulted: {}", self.id(), driver::describe(result));
            infermux_system::watchdog::fail_liveness(&message);
            Error::internal(message).with_hint("CUDA cannot be used until the server is restarted")
        });
        Err(fault.clone())
    }
}
