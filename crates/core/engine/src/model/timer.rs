//! Wakes schedulers at the moments that they ask for.
//!
//! Queue delays are often 100 µs, and tokio's timers tick in milliseconds, so this has a thread of
//! its own. It starts on first use, which most servers never make.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

use super::Model;

/// A moment, and a serial number.
pub(crate) type Alarm = (Instant, u64);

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
    alarms: BTreeMap<Alarm, (Weak<Model>, usize)>,
    serial: u64,
    started: bool,
    stopped: bool,
}

impl Timer {
    pub fn new(runtime: Handle) -> Self {
        Self { shared: Arc::default(), runtime }
    }

    /// Takes back the alarm that this one `replaces`, or distant ones would pile up behind near ones.
    pub fn wake_at(
        &self,
        moment: Instant,
        model: Weak<Model>,
        signature: usize,
        replaces: Option<Alarm>,
    ) -> Alarm {
        let state = &mut *self.shared.state.lock();
        replaces.and_then(|alarm| state.alarms.remove(&alarm));
        state.serial += 1;
        if state.alarms.keys().next().is_none_or(|&(first, _)| moment < first) {
            self.shared.changed.notify_one();
        }
        state.alarms.insert((moment, state.serial), (model, signature));
        if !state.started {
            let (shared, runtime) = (Arc::clone(&self.shared), self.runtime.clone());
            let spawned = std::thread::Builder::new().name("timer".into()).spawn(move || {
                let _context = runtime.enter();
                shared.run();
            });
            state.started =
                spawned.inspect_err(|error| tracing::error!(%error, "cannot start a timer")).is_ok();
        }
        (moment, state.serial)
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
                    model.entries[signature].scheduler.on_timer(&model, moment);
                }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_replaced_alarm_is_not_kept() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let timer = Timer::new(runtime.handle().clone());
        let [near, far] = [600, 3600].map(|seconds| Instant::now() + Duration::from_secs(seconds));
        let first = timer.wake_at(far, Weak::new(), 0, None);
        let second = timer.wake_at(near, Weak::new(), 0, Some(first));
        assert_eq!(Vec::from_iter(timer.shared.state.lock().alarms.keys().copied()), [second]);
    }
}
