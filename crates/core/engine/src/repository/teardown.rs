//! Unloads retired versions once their last request has ended, and never on that request's thread.

use std::sync::Arc;
use std::time::Duration;

use infermux_system::memory;

use super::Repository;
use super::state::LiveVersion;
use crate::model::Model;

const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(10);

impl Repository {
    pub(super) async fn tear_down(self: Arc<Self>, live: LiveVersion) {
        let LiveVersion { model, listing, bytes, .. } = live;
        let (name, number) = (model.name().clone(), model.version());
        self.unload_when_unused(model, listing).await;
        self.update(|state| {
            state.unloading -= 1;
            state.used_bytes -= bytes;
            state.edit(&name).versions.entry(number).and_modify(|version| version.unloading -= 1);
        });
    }

    /// Unloads a version that never served. It blocks, so that the next load finds the memory free.
    pub(super) fn discard(self: &Arc<Self>, model: Arc<Model>) {
        let repository = self.clone();
        let unload = self.tokio.spawn(async move { repository.unload_when_unused(model, ()).await });
        // One that is stuck in a run leaves when that ends.
        self.tokio.block_on(tokio::time::timeout(DISCARD_TIMEOUT, unload)).ok();
    }

    /// `files` is whatever must last for as long as the model does.
    async fn unload_when_unused(self: &Arc<Self>, mut model: Arc<Model>, files: impl Send + 'static) {
        let (name, number) = (model.name().clone(), model.version());
        let mut pause = Duration::from_millis(1);
        let model = loop {
            match Arc::try_unwrap(model) {
                Ok(model) => break Some(model),
                Err(shared) => model = shared,
            }
            // With the ports closed, a live sequence would hold it until the sequence timed out.
            if self.state.lock().is_stopping && self.serving.sequences.any_on(&model) {
                break None;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        };
        let unload = move |repository: &Arc<Self>| {
            let unloading = memory::ModelChange::unload();
            drop((model, files));
            drop(unloading);
            if !repository.state.lock().is_stopping {
                memory::start_afresh();
            }
            Ok(())
        };
        match self.blocking(unload).await {
            Ok(()) => tracing::info!(model = %name, version = number, "unloaded"),
            Err(error) => tracing::error!(model = %name, version = number, %error, "failed to unload"),
        }
    }

    /// Unloads every model, and returns when that is done. Loads under way are not waited for.
    pub async fn stop(self: &Arc<Self>) {
        self.update(|state| {
            state.is_stopping = true;
            let names: Vec<_> = state.models.keys().cloned().collect();
            names.iter().for_each(|name| state.edit(name).want = super::state::Want::No);
        });
        self.until(|state| (state.unloading == 0).then_some(())).await;
    }
}
