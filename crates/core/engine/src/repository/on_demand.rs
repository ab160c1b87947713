//! Loads a model at its first request, which waits for it. Requests wait here for a paused swap too.

use std::sync::Arc;

use infermux_model::{Code, Error, Result, VersionChoice};
use infermux_tensor::Name;

use super::Repository;
use super::state::{ModelState, State};
use super::waiter::Waiter;
use crate::model::Model;

const MAX_WAITERS: usize = 4096;

impl Repository {
    /// For a request that found no ready version.
    pub async fn load_on_demand(self: &Arc<Self>, name: &str, choice: &VersionChoice) -> Result<Arc<Model>> {
        let name = Name::from(name);
        self.until(|state| state.is_scanned.then_some(())).await;
        let waiter = self.add_waiter(&name)?;
        let is_done = |state: &State| {
            let model = state.models.get(&name);
            let found = self.table.load().find(&name, choice);
            match (found, model.filter(|model| !model.is_serving()).and_then(ModelState::failure)) {
                (Ok(found), _) => Some(Ok(found)),
                _ if model.is_some_and(ModelState::is_loading) => None,
                (Err(_), Some(failure)) => {
                    let cause = failure.redacted();
                    Some(Err(Error::new(
                        Code::Unavailable,
                        format!("model '{name}' failed to load: {cause}"),
                    )))
                }
                (missing, None) => Some(missing),
            }
        };
        let found = self.until(is_done).await;
        drop(waiter);
        found
    }

    fn add_waiter(self: &Arc<Self>, name: &Name) -> Result<Option<Waiter>> {
        let mut state = self.state.lock();
        let Some(model) = state.models.get(name) else { return Ok(None) };
        if model.waiters >= MAX_WAITERS {
            let message = format!("{MAX_WAITERS} requests are already waiting for model '{name}' to load");
            return Err(Error::new(Code::Overloaded, message));
        }
        let is_first = model.waiters == 0 && !model.is_serving() && !model.is_paused;
        let waiter = Waiter::new(self, &mut state, name);
        let names = waiter.names();
        // A lack of memory is transient, unlike a fault in the files.
        let lacked_memory = (names.iter().filter_map(|name| state.models.get(name)?.failure()))
            .any(|error| error.code() == Code::ResourceExhausted);
        for name in names {
            let Some(model) = state.models.get_mut(name) else { continue };
            if is_first && lacked_memory && !model.is_serving() {
                model.clear_failures();
            }
        }
        if is_first {
            state.want(name);
            self.commit(&mut state);
        }
        Ok(Some(waiter))
    }
}
