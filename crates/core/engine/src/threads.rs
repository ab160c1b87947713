//! The threads on which batch executors run.
//!
//! They are apart from the server's other blocking work (loads, metrics, large bodies), whose pool is
//! bounded, so that runs which do not end cannot use it up. This one needs no bound of its own: an
//! instance has one run at a time.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle, Runtime};

/// Only its pool of blocking threads is used.
static POOL: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread().max_blocking_threads(usize::MAX / 2).thread_name("run").build()
});

/// Starts `run` at once. The tasks that it spawns go to `server`.
pub(crate) fn spawn(server: Handle, run: impl FnOnce() + Send + 'static) {
    match &*POOL {
        Ok(pool) => pool.spawn_blocking(move || {
            let _context = server.enter();
            run();
        }),
        Err(_) => server.spawn_blocking(run),
    };
}
