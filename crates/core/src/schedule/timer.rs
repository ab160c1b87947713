//! Wakes schedulers at the moments that they ask for.
//!
//! Queue delays are often 100 µs, and tokio's timers tick in milliseconds, so this has a thread of
//! its own. It starts on first use, which most servers never make.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

use crate::Model;

pub(crate) struct Timer {
    shared: Arc<Shared>,
    runtime: Handle,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The model and signature to wake at each moment.
    alarms: BTreeMap<(Instant, u64), (Weak<Model>, usize)>,
    serial: u64,
    started: bool,
    stopped: bool,
}

impl Timer {
    pub fn new(runtime: Handle) -> Self {
        Self { shared: Arc::default(), runtime }
    }

    pub fn wake_at(&self, moment: Instant, model: &Arc<Model>, signature: usize) {
        let state = &mut *self.shared.state.lock();
        state.serial += 1;
        if state.alarms.keys().next().is_none_or(|&(first, _)| moment < first) {
            self.shared.changed.notify_one();
        }
        state.alarms.insert((moment, state.serial), (Arc::downgrade(model), signature));
        if !state.started {
            let (shared, runtime) = (Arc::clone(&self.shared), self.runtime.clone());
            let spawned = std::thread::Builder::new().name("timer".into()).spawn(move || {
                let _context = runtime.enter();
                shared.run();
            });
            state.started =
                spawned.inspect_err(|error| tracing::error!(%error, "cannot start a timer")).is_ok();
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.shared.state.lock().stopped = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn run(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            let Some(alarm) = state.alarms.first_entry() else {
                self.changed.wait(&mut state);
                continue;
            };
            let (moment, _) = *alarm.key();
            if moment > Instant::now() {
                self.changed.wait_until(&mut state, moment);
                continue;
            }
            let (model, signature) = alarm.remove();
            MutexGuard::unlocked(&mut state, || {
                if let Some(model) = model.upgrade() {
                    model.entries[signature].scheduler.ring(&model, moment);
                }
            });
        }
    }
}
