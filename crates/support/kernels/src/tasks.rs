//! Shares one layer's work among threads.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_system::{cores, environment};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder, Yield};

/// More threads than this spend longer meeting after each layer than they save.
pub const MAX_THREADS: usize = 16;
/// Waking a thread takes a tenth as long as a layer does, so each waits this long for the others before it sleeps.
const WATCH: Duration = Duration::from_millis(1);

/// For callers that must stay on their own thread, such as one whose memory is metered there.
static HELPERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(environment::cores().max(2) - 1);
    builder.thread_name(|_| "layers".into()).build().ok()
});

/// Runs tasks `0..count`. If `threads` is more than one, the current thread's pool shares them, or if it is in
/// none, helpers do.
pub fn for_each(count: usize, threads: usize, task: impl Fn(usize) + Sync) {
    let threads = threads.min(count).min(MAX_THREADS);
    if threads > 1 && rayon::current_thread_index().is_some() {
        (0..count).into_par_iter().for_each(&task);
    } else if threads > 1
        && let Some(helpers) = &*HELPERS
    {
        let next = AtomicUsize::new(0);
        let take = || Some(next.fetch_add(1, Relaxed)).filter(|&index| index < count);
        let work = || std::iter::from_fn(take).for_each(&task);
        let helping = AtomicUsize::new(threads - 1);
        let help = || {
            work();
            rayon::spawn(|| watch_for(|| rayon::yield_now() != Some(Yield::Idle)));
            helping.fetch_sub(1, Relaxed);
        };
        helpers.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(|_| help()));
            work();
            watch_for(|| helping.load(Relaxed) == 0);
        });
    } else {
        (0..count).for_each(task);
    }
}

/// Stays awake until `has_happened`, for a short time, and only while no run wants the core.
fn watch_for(has_happened: impl Fn() -> bool) {
    let started = Instant::now();
    while !has_happened() && cores::idle() > 0 && started.elapsed() < WATCH {
        std::thread::yield_now();
    }
}
