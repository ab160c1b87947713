//! Lends idle cores to a batch that runs by itself.
//!
//! Under load each core runs a batch of its own, which needs no coordination. But one long text, or one
//! query to a large model, cannot be cut into batches, so its layers are shared out instead.

use std::sync::LazyLock;

use infermux_kernels::MAX_THREADS;
use infermux_system::{cores, environment};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// One batch has it at a time, since a thread that waits in a pool may take up another's whole batch.
static POOL: LazyLock<Mutex<Option<ThreadPool>>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(environment::cores().min(MAX_THREADS));
    Mutex::new(builder.thread_name(|_| "text".into()).build().ok())
});

/// `batch` gets a function that says how many threads it may use at the moment, up to `most`.
pub fn run<T: Send>(most: usize, batch: impl FnOnce(&dyn Fn() -> usize) -> T + Send) -> T {
    let _core = cores::occupy();
    let free = || (cores::idle() + 1).clamp(1, most.min(MAX_THREADS));
    let pool = (free() > 1).then(|| POOL.try_lock()).flatten();
    match pool.as_deref() {
        Some(Some(pool)) => pool.install(|| batch(&free)),
        _ => batch(&|| 1),
    }
}
