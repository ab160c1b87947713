//! Lends idle cores to a batch that runs by itself.
//!
//! Under load each core runs a batch of its own, which needs no coordination. But one long text, or one
//! query to a large model, cannot be cut into batches, so its layers are shared out instead.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use infermux_system::environment;
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// More threads than this spend longer meeting after each layer than they save.
const MAX_THREADS: usize = 16;

/// The batches of all models.
static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// One batch has it at a time, since a thread that waits in a pool may take up another's whole batch.
static POOL: LazyLock<Mutex<Option<ThreadPool>>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(environment::cores().min(MAX_THREADS));
    Mutex::new(builder.thread_name(|_| "text".into()).build().ok())
});

struct Running;

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Relaxed);
    }
}

/// `batch` gets a function that says how many threads it may use at the moment, up to `most`.
pub fn run<T: Send>(most: usize, batch: impl FnOnce(&dyn Fn() -> usize) -> T + Send) -> T {
    RUNNING.fetch_add(1, Relaxed);
    let _running = Running;
    let cores = environment::cores();
    let free = || (cores + 1).saturating_sub(RUNNING.load(Relaxed)).clamp(1, most.min(MAX_THREADS));
    let pool = (free() > 1).then(|| POOL.try_lock()).flatten();
    match pool.as_deref() {
        Some(Some(pool)) => pool.install(|| batch(&free)),
        _ => batch(&|| 1),
    }
}
