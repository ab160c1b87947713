//! What belongs to the process as a whole: its allocator, its threads, its limits and its end.

use std::io::Write;

use infermux_engine::memory::Metered;
use infermux_engine::{Error, Result, environment};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

#[global_allocator]
static ALLOCATOR: Metered<mimalloc::MiMalloc> = Metered(mimalloc::MiMalloc);

/// More I/O threads than this only take cores from the models.
const MAX_IO_THREADS: usize = 32;
/// A turn of the event loop reads this many connections, runs their requests and answers them. With
/// more, the first has left the processor's cache before it is answered.
const TURN_CONNECTIONS: usize = 32;
/// Enough wake-ups for a request of either HTTP version, so that a turn ends before the next begins.
const TASKS_PER_REQUEST: u32 = 5;
/// macOS reports no hard limit, and yet refuses a soft one above its `OPEN_MAX`.
const MAX_OPEN_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 1 << 20 };

/// Huge pages would round each thread's few small allocations up to 2 MB, and keep much of what an
/// unloaded model freed. They are asked for at the first allocation, which comes before `main`; the
/// allocator's build option against them would also bind Python workers.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
#[used]
// SAFETY: the section holds functions that the loader calls, and this one needs nothing set up.
#[unsafe(link_section = ".init_array")]
static WITHOUT_HUGE_PAGES: extern "C" fn() = {
    extern "C" fn set() {
        // Looking up a variable that is not set allocates nothing.
        if std::env::var_os("MIMALLOC_ALLOW_THP").is_none() {
            mimalloc::option_set(mimalloc::sys::mi_option_allow_thp, 0);
        }
    }
    set
};

pub fn release_memory() {
    mimalloc::collect(true);
}

/// Freed memory usually stays resident for seconds, in which a job that streams adds much to its peak.
pub fn release_memory_promptly() {
    const DELAY_MILLISECONDS: std::ffi::c_long = 20;
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, DELAY_MILLISECONDS);
}

pub fn tokio_runtime() -> Result<Runtime> {
    // On one core, work stealing buys nothing and costs atomics and wake-ups.
    let mut builder = match environment::cores() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.worker_threads(environment::cores().min(MAX_IO_THREADS)).thread_name("io").enable_all();
    builder
        .max_io_events_per_tick(TURN_CONNECTIONS)
        .event_interval(TURN_CONNECTIONS as u32 * TASKS_PER_REQUEST);
    builder.build().map_err(|error| Error::internal(format!("cannot start threads: {error}")))
}

/// The usual soft limit of 1,024 would cap connections far below what the server can hold.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(MAX_OPEN_FILES).min(MAX_OPEN_FILES);
    if limit.current.is_some_and(|current| current < wanted) {
        // The server works with the old limit too.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}

/// Skips the C libraries' static destructors, which crash if a load or a run is still under way.
#[allow(unsafe_code)]
pub fn exit(status: u8) -> ! {
    let _ = std::io::stdout().flush();
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(status.into()) }
}
