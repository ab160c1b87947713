//! Stops runs that nobody waits for, that have passed their time limit, or whose unmetered memory keeps
//! growing. It fails liveness for a run that will not stop, and for a library that is broken, since only a
//! restart fixes those.
//!
//! Runs on I/O threads are short and are not watched. The watchdog's thread stays awake for a while after the
//! last run, so a busy server never has to wake it.

mod growth;
mod guard;
mod signal;

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_tensor::Name;
use parking_lot::Mutex;

use self::growth::Growth;
pub use self::guard::{GPU_START_LIMIT, call_guarded, call_metered, call_watched, time_limit};
pub use self::signal::{Cause, RunPolicy, Signal};

const TICK: Duration = Duration::from_millis(20);
const IDLE_EXIT: Duration = Duration::from_secs(5);
/// A run has as long again as its limit to stop, within these bounds.
const LEAST_GRACE: Duration = Duration::from_secs(1);
const MOST_GRACE: Duration = Duration::from_secs(10);

/// A C library's state and threads belong to the process, and not to any one server in it.
static NEEDS_RESTART: AtomicBool = AtomicBool::new(false);
static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { runs: Vec::new(), serial: 0, has_thread: false });

/// Fails liveness for as long as the process lasts.
pub fn fail_liveness(cause: impl Display) {
    if !NEEDS_RESTART.swap(true, Relaxed) {
        tracing::error!("liveness fails until the server is restarted: {cause}");
    }
}

pub fn is_healthy(now: Instant) -> bool {
    !NEEDS_RESTART.load(Relaxed) && !WATCHDOG.lock().runs.iter().flatten().any(|run| run.is_stuck(now))
}

struct Watchdog {
    runs: Vec<Option<Run>>,
    serial: u64,
    has_thread: bool,
}

#[derive(Clone)]
struct Run {
    serial: u64,
    model: Name,
    version: i64,
    started: Instant,
    policy: RunPolicy,
    signal: Arc<Signal>,
    is_reported: bool,
}

impl Run {
    fn is_stuck(&self, now: Instant) -> bool {
        let is_past = |limit: Duration| {
            now.saturating_duration_since(self.started)
                > limit.saturating_add(limit.clamp(LEAST_GRACE, MOST_GRACE))
        };
        self.policy.fails_liveness && self.policy.limit.is_some_and(is_past)
    }
}

/// Dropped when its run ends.
pub struct Watched {
    pub signal: Arc<Signal>,
    /// By when the run will have been told to stop.
    pub deadline: Option<Instant>,
    place: usize,
}

impl Watched {
    pub fn new(model: &Name, version: i64, started: Instant, policy: RunPolicy) -> Self {
        let (model, signal) = (model.clone(), Arc::<Signal>::default());
        let mut watchdog = WATCHDOG.lock();
        watchdog.serial += 1;
        let serial = watchdog.serial;
        let place = watchdog.runs.iter().position(Option::is_none).unwrap_or_else(|| {
            watchdog.runs.push(None);
            watchdog.runs.len() - 1
        });
        watchdog.runs[place] =
            Some(Run { serial, model, version, started, policy, signal: signal.clone(), is_reported: false });
        if !watchdog.has_thread {
            let spawned = std::thread::Builder::new().name("watchdog".into()).spawn(watch);
            watchdog.has_thread = spawned
                .inspect_err(|error| tracing::error!(%error, "cannot start a thread to watch runs"))
                .is_ok();
        }
        let deadline =
            policy.limit.and_then(|limit| started.checked_add(limit.saturating_add(LEAST_GRACE / 2)));
        Self { signal, deadline, place }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // The signal holds a library's objects, which are not to be freed under the lock.
        let _run = WATCHDOG.lock().runs[self.place].take();
    }
}

fn watch() {
    let (mut growth, mut last_seen) = (None, (0, Instant::now()));
    loop {
        std::thread::sleep(TICK);
        let (mut watchdog, now) = (WATCHDOG.lock(), Instant::now());
        if watchdog.serial != last_seen.0 || watchdog.runs.iter().any(Option::is_some) {
            last_seen = (watchdog.serial, now);
        } else if now - last_seen.1 > IDLE_EXIT {
            watchdog.has_thread = false;
            return;
        }
        let (mut lasting, mut stuck) = (Vec::new(), Vec::new());
        for run in watchdog.runs.iter_mut().flatten() {
            if run.is_stuck(now) && !std::mem::replace(&mut run.is_reported, true) {
                stuck.push(run.clone());
            }
            if run.signal.cause().is_none() && now.saturating_duration_since(run.started) >= TICK {
                lasting.push(run.clone());
            }
        }
        drop(watchdog);
        for Run { model, version, .. } in stuck {
            tracing::error!(%model, version, "a run is stuck and will not stop, so liveness fails until it ends");
        }
        for run in &lasting {
            let cause = run.policy.reason_to_stop(now - run.started, run.signal.callers_left());
            cause.into_iter().for_each(|cause| stop(run, cause));
        }
        lasting.retain(|run| !run.policy.has_fixed_cost);
        check_growth(&lasting, &mut growth);
    }
}

/// `growth` is kept with the serial number of the run from which it counts.
fn check_growth(runs: &[Run], growth: &mut Option<(u64, Growth)>) {
    match (runs.iter().map(|run| run.serial).min(), &mut *growth) {
        (Some(oldest), Some((since, growth))) if oldest == *since => {
            if let Some(shortage) = growth.shortage(runs.len() == 1) {
                runs.iter().for_each(|run| stop(run, Cause::Memory(shortage)));
            }
        }
        (oldest, _) => *growth = oldest.map(|oldest| (oldest, Growth::from_now())),
    }
}

fn stop(Run { model, version, signal, .. }: &Run, cause: Cause) {
    match cause {
        Cause::CallersLeft => tracing::debug!(%model, version, "stopping a run whose callers left"),
        Cause::Memory(_) => tracing::warn!(%model, version, "stopping a run, since memory is running out"),
        Cause::TimeLimit(limit) => tracing::warn!(
            %model,
            version,
            limit_secs = limit.as_secs_f64(),
            "stopping a run at its time limit; raise --stuck-run-secs if it is only slow"
        ),
    }
    signal.stop(cause);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_stuck_only_once_it_has_had_time_to_stop() {
        let (started, limit) = (Instant::now(), Duration::from_secs(5));
        let run = |fails_liveness| Run {
            serial: 0,
            model: "m".into(),
            version: 1,
            started,
            policy: RunPolicy { limit: Some(limit), fails_liveness, ..RunPolicy::default() },
            signal: Arc::default(),
            is_reported: false,
        };
        assert!(!run(true).is_stuck(started + 2 * limit) && run(true).is_stuck(started + 3 * limit));
        assert!(!run(false).is_stuck(started + 3 * limit));
    }
}
