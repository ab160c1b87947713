//! Rescans a store that was unreachable at start, on a server that does not poll.
//!
//! Such a server scans only once, and that scan saw the store's cache. So when the store answers, its models
//! are scanned again, except those that a client has loaded or unloaded since.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Duration;

use infermux_model::{Error, Result};
use infermux_system::storage;
use infermux_tensor::Name;

use super::Origin;
use crate::repository::listing::Listing;
use crate::repository::state::{ModelState, Want};
use crate::repository::{Loading, Repository};

const RECHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How the first scan left each model.
type Started = BTreeMap<Name, (Want, Option<Arc<Listing>>)>;

impl Repository {
    /// It does nothing if the server polls, or every store has answered.
    pub fn catch_up_with_stores(self: &Arc<Self>) -> Result<()> {
        let repository = self.clone();
        let outages = || repository.catalog.lock().outages.keys().cloned().collect();
        let urls: BTreeSet<_> = if repository.options.poll.is_none() { outages() } else { BTreeSet::new() };
        if urls.is_empty() {
            return Ok(());
        }
        let started: Started = (repository.state.lock().models.iter())
            .map(|(name, model)| (name.clone(), (model.want, model.listing.clone())))
            .collect();
        let thread =
            Builder::new().name("catch-up".into()).spawn(move || repository.catch_up(urls, &started));
        thread.map(drop).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
    }

    fn catch_up(self: Arc<Self>, mut urls: BTreeSet<String>, started: &Started) {
        while !urls.is_empty() && !self.state.lock().is_stopping {
            std::thread::sleep(RECHECK_INTERVAL);
            let mut catalog = self.catalog.lock();
            let origins = catalog.search_within(&self.formats, Some(storage::POLL));
            let answered: Vec<_> = urls.extract_if(.., |url| !catalog.outages.contains_key(url)).collect();
            if !answered.is_empty() {
                self.rescan(origins, &answered, started);
                self.review_names(&catalog);
            }
        }
    }

    fn rescan(self: &Arc<Self>, origins: BTreeMap<Name, Origin>, urls: &[String], started: &Started) {
        let is_there = |origin: &Origin| urls.iter().any(|url| origin.location.path().starts_with(url));
        let is_explicit = matches!(self.options.loading, Loading::Explicit(_));
        let is_named = |name: &Name| match &self.options.loading {
            Loading::Explicit(names) => names.iter().any(|named| named == "*" || named == name),
            _ => true,
        };
        let (mut names, mut members) = (BTreeSet::new(), Vec::new());
        {
            let state = self.state.lock();
            for (name, model) in
                state.models.iter().filter(|(_, it)| it.origin.as_ref().is_some_and(is_there))
            {
                let is_untouched = started.get(name).is_some_and(|(want, listing)| {
                    *want == model.want
                        && listing.as_ref().map(Arc::as_ptr) == model.listing.as_ref().map(Arc::as_ptr)
                });
                if is_untouched || !is_explicit {
                    names.insert(name.clone());
                    members.extend((is_explicit && model.want == Want::AsMember).then(|| name.clone()));
                }
            }
            let is_new = |name: &Name| is_named(name) && !state.models.contains_key(name);
            names.extend(
                origins.iter().filter(|(name, it)| is_there(it) && is_new(name)).map(|it| it.0.clone()),
            );
        }
        self.refresh(origins.clone(), |name| names.contains(name));
        if !is_explicit {
            return;
        }
        // An ensemble may have gained a member. Its earlier members stay wanted only as members.
        let called = {
            let state = self.state.lock();
            let models = names.iter().filter_map(|name| state.models.get(name));
            models.flat_map(ModelState::members).map(Name::from).collect()
        };
        names.retain(|name| origins.contains_key(name) && !members.contains(name));
        let results = self.scan_with_members(called, &origins);
        self.update(|state| {
            results.into_iter().for_each(|scanned| state.record(scanned));
            for member in members.iter().filter(|member| origins.contains_key(*member)) {
                state.edit(member).want = Want::AsMember;
            }
            names.iter().for_each(|name| state.want(name));
        });
    }
}
