//! Notices a native run that does not end, and is told of a library that is beyond repair. The only
//! cure for either is a restart, and failing liveness asks for that.
//!
//! Only runs on pool threads are watched. Those on I/O threads have a fixed cost that has measured
//! tiny, and pay nothing for this. There is no thread here: whoever asks about liveness looks.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_tensor::Name;
use parking_lot::Mutex;

use crate::{Model, Serving};

/// A C library's state belongs to the process, and not to any one server in it.
static NEEDS_RESTART: AtomicBool = AtomicBool::new(false);

/// Fails liveness for as long as the process lasts.
pub fn demand_restart(cause: impl Display) {
    if !NEEDS_RESTART.swap(true, Relaxed) {
        tracing::error!("liveness fails until the server is restarted: {cause}");
    }
}

#[derive(Default)]
pub(crate) struct Watchdog(Mutex<Vec<Option<Run>>>);

struct Run {
    model: Name,
    version: i64,
    started: Instant,
    limit: Duration,
    is_reported: bool,
}

/// Dropped when its run ends.
pub(crate) struct Watched {
    serving: Arc<Serving>,
    place: usize,
}

impl Watched {
    pub fn run_of(model: &Model) -> Option<Self> {
        let limit = *model.run_limit.get()?;
        let (name, version, started) = (model.name().clone(), model.version(), Instant::now());
        let run = Run { model: name, version, started, limit, is_reported: false };
        Some(Self { place: model.serving.watchdog.add(run), serving: Arc::clone(&model.serving) })
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.serving.watchdog.0.lock()[self.place] = None;
    }
}

impl Watchdog {
    fn add(&self, run: Run) -> usize {
        let mut runs = self.0.lock();
        let place = runs.iter().position(Option::is_none).unwrap_or_else(|| {
            runs.push(None);
            runs.len() - 1
        });
        runs[place] = Some(run);
        place
    }

    pub fn is_content(&self, now: Instant) -> bool {
        !NEEDS_RESTART.load(Relaxed) && !self.has_stuck_run(now)
    }

    fn has_stuck_run(&self, now: Instant) -> bool {
        let mut is_stuck = false;
        for run in self.0.lock().iter_mut().flatten().filter(|run| now - run.started > run.limit) {
            is_stuck = true;
            if !std::mem::replace(&mut run.is_reported, true) {
                tracing::error!(
                    model = %run.model,
                    version = run.version,
                    limit_secs = run.limit.as_secs_f64(),
                    "a run is stuck, so liveness fails until it ends; raise --stuck-run-secs if it is only slow"
                );
            }
        }
        is_stuck
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_stuck_from_its_limit_until_it_ends() {
        let (watchdog, started, limit) = (Watchdog::default(), Instant::now(), Duration::from_secs(5));
        let run = |limit| Run { model: "m".into(), version: 1, started, limit, is_reported: false };
        let (patient, hasty) = (watchdog.add(run(10 * limit)), watchdog.add(run(limit)));
        assert!(!watchdog.has_stuck_run(started + limit) && watchdog.has_stuck_run(started + 2 * limit));
        watchdog.0.lock()[hasty] = None;
        assert!(!watchdog.has_stuck_run(started + 2 * limit));
        assert_eq!((patient, watchdog.add(run(limit))), (0, hasty));
    }
}
