//! Keeps the table of ready versions in step with the files and with what operators ask for.
//!
//! `catalog` finds models and `listing` their versions; `scan` repeats both and records what
//! changed in `state`; `policy` decides; `loader` and `teardown` act. A load waits for its files in
//! `settle` and for memory in `budget`, and `outcome` records its end. Requests read only `table`,
//! so no load, scan or unload can delay one.

mod activity;
mod arrival;
mod assignment;
mod budget;
mod catalog;
mod control;
mod default_version;
mod diagnosis;
mod fetch;
mod format;
mod listing;
mod loader;
mod on_demand;
mod options;
mod outcome;
mod overrides;
mod policy;
mod registered;
mod removed;
mod retry;
mod scan;
mod settle;
mod state;
mod status;
mod swap;
mod table;
mod teardown;
mod waiter;
mod warnings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use infermux_model::{ModelCaller, Result, Runtime};
use infermux_system::files::Renames;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::sync::watch;

pub use self::diagnosis::Diagnosis;
pub use self::listing::read_config_file;
pub use self::options::{Loading, ModelListEntry, ModelSettings, Readiness, ServerOptions, Target};
pub use self::status::{VersionState, VersionStatus};
use self::{catalog::Catalog, format::Formats, state::State, table::Table};
use crate::model::{Callees, Serving};

/// Builds the `ModelCaller` for one load of a model.
pub(crate) type MakeCaller = fn(Arc<Repository>, Arc<Callees>) -> Arc<dyn ModelCaller>;

pub(crate) struct Repository {
    pub table: ArcSwap<Table>,
    pub is_ready: AtomicBool,
    pub is_draining: AtomicBool,
    pub options: ServerOptions,
    pub serving: Arc<Serving>,
    formats: Formats,
    make_caller: MakeCaller,
    /// Held for the whole of a scan, so that an older scan cannot overwrite a newer one.
    catalog: Mutex<Catalog>,
    stored_names: catalog::StoredNames,
    renames: Renames,
    /// Never held while touching a disk or a runtime.
    state: Mutex<State>,
    /// Tell threads, and tasks, that the state has changed.
    changed: Condvar,
    changes: watch::Sender<()>,
    tokio: Handle,
}

impl Repository {
    pub fn new(options: ServerOptions, runtimes: Vec<Arc<dyn Runtime>>, make_caller: MakeCaller) -> Self {
        infermux_model::prepare_redaction();
        let tokio = Handle::current();
        let catalog = Catalog::new(&options);
        Self {
            table: ArcSwap::default(),
            is_ready: AtomicBool::new(false),
            is_draining: AtomicBool::new(false),
            serving: Serving::new(options.serving.clone(), tokio.clone()),
            formats: Formats::new(runtimes),
            stored_names: catalog.stored_names.clone(),
            catalog: Mutex::new(catalog),
            renames: Default::default(),
            state: Mutex::default(),
            changed: Condvar::new(),
            changes: watch::Sender::new(()),
            options,
            tokio,
            make_caller,
        }
    }

    /// Changes the state, and sets in motion all that follows from the change.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.commit(&mut state);
        result
    }

    fn commit(self: &Arc<Self>, state: &mut State) {
        let edited = state.reconcile(&self.options);
        if !edited.is_empty() {
            let mut table = Table::clone(&self.table.load());
            for name in edited {
                match state.entry(&name, &self.options) {
                    Some(entry) => table.0.insert(name, Arc::new(entry)),
                    None => table.0.remove(&name),
                };
            }
            self.table.store(Arc::new(table));
        }
        for live in state.retired.drain(..) {
            self.tokio.spawn(self.clone().tear_down(live));
        }
        self.start_loaders(state);
        state.has_settled |= state.is_settled();
        if state.is_settled() && !self.is_ready.load(Ordering::Relaxed) {
            let is_ready = match self.options.readiness {
                Readiness::AnyModel => state.models.values().any(|it| it.default_version.is_some()),
                Readiness::EveryModel => state.every_model_serves(&self.options),
                Readiness::Always => true,
            };
            let is_waiting = state.models.values().any(state::ModelState::is_waiting);
            self.is_ready.store(is_ready && !is_waiting, Ordering::Relaxed);
        }
        self.changed.notify_all();
        self.changes.send_replace(());
    }

    /// Waits until `check` has an answer.
    async fn until<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        let mut changes = self.changes.subscribe();
        loop {
            if let Some(answer) = check(&self.state.lock()) {
                return answer;
            }
            // The sender is `self.changes`, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    pub async fn settled(&self) {
        self.until(|state| state.is_settled().then_some(())).await;
    }

    /// Runs work that touches the disk away from the I/O threads.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let repository = self.clone();
        let ended = self.tokio.spawn_blocking(move || work(&repository)).await;
        ended.unwrap_or_else(|error| Err(infermux_model::Error::internal(error.to_string())))
    }
}
