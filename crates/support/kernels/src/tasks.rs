//! Shares one layer's work among threads.
//!
//! A layer waits only for the tasks that other threads have begun. A helper that gets no core in time, because
//! another process has it, finds no task left, so the run is then no slower than on one thread.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::Thread;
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

type Task<'a> = dyn Fn(usize) + Sync + 'a;

/// Runs tasks `0..count`. If `threads` is more than one, the current thread's pool shares them, or if it is in
/// none, helpers do.
pub fn for_each(count: usize, threads: usize, task: impl Fn(usize) + Sync) {
    let threads = threads.min(count).min(MAX_THREADS);
    if threads > 1 && rayon::current_thread_index().is_some() {
        (0..count).into_par_iter().for_each(&task);
    } else if threads > 1
        && let Some(pool) = &*HELPERS
    {
        share(pool, threads - 1, count, &task);
    } else {
        (0..count).for_each(task);
    }
}

/// Rayon's scope would wait for each of its jobs to be run, also for one that has not started.
fn share(pool: &ThreadPool, helpers: usize, count: usize, task: &Task<'_>) {
    let layer = Arc::new(Layer {
        // SAFETY: only the pointer's lifetime changes, and `Layer::work` says when it may be followed.
        task: unsafe { std::mem::transmute::<*const Task<'_>, *const Task<'static>>(task) },
        count,
        taken: AtomicUsize::new(0),
        ended: AtomicUsize::new(0),
        panic: Mutex::new(None),
        caller: std::thread::current(),
    });
    for _ in 0..helpers {
        let layer = Arc::clone(&layer);
        pool.spawn(move || {
            if layer.work() {
                layer.caller.unpark();
            }
            rayon::spawn(|| watch_for(|| rayon::yield_now() != Some(Yield::Idle)));
        });
    }
    layer.work();
    let has_ended = || layer.ended.load(Acquire) == count;
    watch_for(has_ended);
    while !has_ended() {
        std::thread::park();
    }
    if let Some(panic) = layer.panic.lock().ok().and_then(|mut panic| panic.take()) {
        resume_unwind(panic);
    }
}

/// The tasks of one call of [`share`]. A late helper holds it past that call's end, when `task` dangles.
struct Layer {
    task: *const Task<'static>,
    count: usize,
    taken: AtomicUsize,
    ended: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    caller: Thread,
}

// SAFETY: the pointer stands for a shared reference to a `Sync` closure, and the other fields are `Send`.
unsafe impl Send for Layer {}
// SAFETY: likewise, and the other fields are `Sync`.
unsafe impl Sync for Layer {}

impl Layer {
    /// Runs tasks until all have been taken. True if this thread's was the last to end.
    fn work(&self) -> bool {
        loop {
            let index = self.taken.fetch_add(1, Relaxed);
            if index >= self.count {
                return false;
            }
            // SAFETY: `share` neither returns nor unwinds until every task is counted as ended, and this
            // one is not yet.
            let outcome = catch_unwind(AssertUnwindSafe(|| unsafe { (*self.task)(index) }));
            if let Err(panic) = outcome
                && let Ok(mut first) = self.panic.lock()
            {
                first.get_or_insert(panic);
            }
            if self.ended.fetch_add(1, Release) + 1 == self.count {
                return true;
            }
        }
    }
}

/// Stays awake until `has_happened`, for a short time, and only while no run wants the core.
fn watch_for(has_happened: impl Fn() -> bool) {
    let started = Instant::now();
    while !has_happened() && cores::idle() > 0 && started.elapsed() < WATCH {
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn pool(threads: usize) -> ThreadPool {
        ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
    }

    #[test]
    fn a_helper_that_cannot_start_is_not_waited_for_and_later_runs_nothing() {
        let (pool, runs) = (pool(1), AtomicUsize::new(0));
        let (release, released) = mpsc::channel::<()>();
        let (report, reported) = mpsc::channel();
        pool.spawn(move || report.send(released.recv_timeout(Duration::from_secs(60))).unwrap());
        share(&pool, 1, 5, &|_| _ = runs.fetch_add(1, Relaxed));
        assert_eq!(runs.load(Relaxed), 5);
        release.send(()).unwrap();
        assert_eq!(reported.recv(), Ok(Ok(())));
        // Jobs from outside the pool run in order, so this one follows the helper's.
        pool.install(|| ());
        assert_eq!(runs.load(Relaxed), 5);
    }

    #[test]
    fn a_helper_that_has_begun_is_waited_for() {
        let (pool, both, ended) = (pool(1), std::sync::Barrier::new(2), AtomicUsize::new(0));
        share(&pool, 1, 2, &|_| {
            both.wait();
            if rayon::current_thread_index().is_some() {
                std::thread::sleep(5 * WATCH);
            }
            ended.fetch_add(1, Relaxed);
        });
        assert_eq!(ended.load(Relaxed), 2);
    }

    #[test]
    fn each_task_has_run_once_when_a_call_ends_even_by_a_panic() {
        let pool = pool(3);
        let call_often = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..300 {
                let count = random.usize(1..12);
                let tasks: Vec<_> = (0..count).map(|_| (random.u32(..2000), AtomicUsize::new(0))).collect();
                let (helpers, failing) = (random.usize(1..4), random.usize(..8 * count));
                let task = |index: usize| {
                    let (spins, runs) = &tasks[index];
                    (0..*spins).for_each(|_| std::hint::spin_loop());
                    runs.fetch_add(1, Relaxed);
                    if index == failing {
                        resume_unwind(Box::new(index));
                    }
                };
                let panic = catch_unwind(AssertUnwindSafe(|| share(&pool, helpers, count, &task))).err();
                assert!(tasks.iter().all(|(_, runs)| runs.load(Relaxed) == 1), "seed {seed}");
                let failed = panic.map(|panic| *panic.downcast::<usize>().unwrap());
                assert_eq!(failed, (failing < count).then_some(failing), "seed {seed}");
            }
        };
        std::thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || call_often(seed)))));
    }
}
