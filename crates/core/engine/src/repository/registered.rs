//! Models whose folders are added and removed while the server runs, as on a multi-model endpoint.
//!
//! The platform decides what to evict. So a load that would not fit is refused, and a removal returns only
//! once the memory is free.

use std::path::PathBuf;
use std::sync::Arc;

use infermux_model::{Code, Error, Overrides, Result};
use infermux_system::memory;
use infermux_tensor::Name;

use super::catalog::{Location, Registration, models_in};
use super::listing::{ConfigSource, Listing};
use super::state::{ModelState, State};
use super::{Repository, Target, retry};

impl Repository {
    pub async fn register(self: &Arc<Self>, name: &str, folder: PathBuf) -> Result<()> {
        // In a task of its own, so that a caller who leaves cannot leave a failed model registered.
        let task = self.tokio.spawn(self.clone().load_folder(self.check_control(name)?, folder));
        task.await.unwrap_or_else(|error| Err(Error::internal(error.to_string())))
    }

    async fn load_folder(self: Arc<Self>, name: Name, folder: PathBuf) -> Result<()> {
        let own = name.clone();
        let added = self.blocking(move |repository| repository.add_to_catalog(own, folder));
        let reserved = added.await.map_err(|error| error.redacted())?;
        let loaded = self.load(&name, Overrides::default()).await;
        self.state.lock().reserved_bytes -= reserved;
        let Err(error) = loaded else { return Ok(()) };
        let code = if self.lacked_resources(&name) { Code::ResourceExhausted } else { error.code() };
        // This fails only if a client has removed it meanwhile.
        let _ = self.unregister(&name).await;
        Err(Error::new(code, error.message()).with_any_hint(error.hint()))
    }

    /// Returns the bytes that it has reserved for the load.
    fn add_to_catalog(&self, name: Name, folder: PathBuf) -> Result<u64> {
        let mut catalog = self.catalog.lock();
        let ensure_free = |name: &Name| match catalog.names().any(|known| known == name) {
            true => Err(Error::new(Code::AlreadyExists, format!("there is already a model '{name}'"))),
            false => Ok(()),
        };
        ensure_free(&name)?;
        let models = models_in(&Target::Named { name: name.clone(), path: folder.clone() }, &self.formats)
            .map_err(|error| Error::invalid(error.message()).with_any_hint(error.hint()))?;
        if models.is_empty() {
            return Err(Error::invalid(format!("the folder of '{name}' holds no model"))
                .with_hint("put a model's file in it, or a folder such as NAME/1/ that holds one"));
        }
        models.iter().try_for_each(|(name, _)| ensure_free(name))?;
        let needed = models.iter().filter_map(|(name, location)| self.peak_bytes(name, location)).sum();
        self.reserve_for_load(&name, needed)?;
        catalog.registered.insert(name, Registration { folder, models });
        Ok(needed)
    }

    /// `None` for a model that cannot be read, whose load will say why.
    fn peak_bytes(&self, name: &Name, location: &Location) -> Option<u64> {
        let source = ConfigSource::Files { config_name: self.options.config_name.as_deref(), previous: None };
        let listing = Listing::read(name, location, source, &self.formats).ok()?;
        let (&number, path) = listing.versions.last_key_value()?;
        let choice = self.formats.choose(&listing.declared, location, path).ok()?;
        let estimate = choice.runtime.memory(&choice.format, &choice.path);
        let bytes = listing.fingerprint(number).ok()?.bytes;
        Some(estimate.resident(bytes, listing.declared.instances()).max(estimate.peak(bytes, 1)))
    }

    fn reserve_for_load(&self, name: &Name, needed: u64) -> Result<()> {
        let within_limit = memory::room(self.options.memory_limit).map(|room| room.free);
        let free = within_limit.into_iter().chain(memory::proc_bytes("meminfo", "MemAvailable:")).min();
        let mut state = self.state.lock();
        let free = free.unwrap_or(u64::MAX).saturating_sub(state.reserved_bytes);
        if needed > free {
            let (needed, free) = (needed.div_ceil(1 << 20), free >> 20);
            let message = format!("'{name}' needs about {needed} MiB of memory, and {free} MiB are free");
            return Err(Error::new(Code::ResourceExhausted, message).with_hint("unload another model"));
        }
        state.reserved_bytes += needed;
        Ok(())
    }

    /// Whether it, or a member, failed for want of memory, disk or the like.
    fn lacked_resources(&self, name: &Name) -> bool {
        let state = self.state.lock();
        let members = state.all_members(name);
        let models = members.iter().chain([name]).filter_map(|name| state.models.get(name));
        let mut failures = models.filter_map(ModelState::failure);
        failures.any(|error| error.code() == Code::ResourceExhausted || retry::may_pass(error))
    }

    pub async fn unregister(self: &Arc<Self>, name: &str) -> Result<()> {
        let name = Name::from(name);
        let removed = self.blocking(move |repository| {
            let mut catalog = repository.catalog.lock();
            let absent = || Error::new(Code::NotFound, format!("no model '{name:.256}' is loaded"));
            let Registration { models, .. } = catalog.registered.remove(&name).ok_or_else(absent)?;
            repository.update(|state| models.iter().for_each(|(name, _)| state.edit(name).mark_removed()));
            Ok(models)
        });
        let models = removed.await?;
        // One that has an origin has been registered again.
        let has_left =
            |state: &State, name: &Name| state.models.get(name).is_none_or(|it| it.origin.is_some());
        self.until(|state| models.iter().all(|(name, _)| has_left(state, name)).then_some(())).await;
        Ok(())
    }

    /// By name.
    pub async fn registered(self: &Arc<Self>) -> Result<Vec<(Name, PathBuf)>> {
        self.blocking(|repository| {
            let catalog = repository.catalog.lock();
            Ok(catalog.registered.iter().map(|(name, it)| (name.clone(), it.folder.clone())).collect())
        })
        .await
    }
}
