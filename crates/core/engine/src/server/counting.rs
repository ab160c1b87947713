//! Counts clients' requests by API and by the status that each got, whether or not a model ran.
//!
//! A count belongs to the version that the request was for, and leaves with it. Failing that, it
//! belongs to the model's name if the server knows it, and else to no model: a client cannot make a
//! series by making up a name.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use infermux_model::{Code, Error, VersionChoice};
use infermux_tensor::Name;

use super::Server;
use crate::model::Model;
use crate::statistics::{ApiKind, History, Recorder, RequestCounts, Statistics, Totals, Unserved};

/// One request, which is counted once. Dropped unfinished, it counts as one whose client left.
#[must_use]
pub struct RequestCount<'a> {
    api: ApiKind,
    /// The request has been counted once this and the next field are both `None`.
    recorder: Option<Arc<Recorder>>,
    server: Option<&'a Server>,
}

impl RequestCount<'_> {
    /// For a call that is not inference, and shares its code with those that are.
    pub fn none() -> Self {
        Self { api: ApiKind::INTERNAL, recorder: None, server: None }
    }

    /// Says which version the request has found.
    pub fn reached(&mut self, model: &Model) {
        let is_other = |known| !Arc::ptr_eq(known, &model.recorder);
        if self.recorder.as_ref().map_or(self.server.is_some(), is_other) {
            self.recorder = Some(Arc::clone(&model.recorder));
        }
    }

    /// Says what a request that failed had asked for, in case it had found no version by then.
    #[cold]
    pub fn asked_for(&mut self, name: &str, version: &VersionChoice) {
        if let (None, Some(server)) = (&self.recorder, self.server) {
            self.recorder = server.recorder_for(name, version);
        }
    }

    /// Counts it, unless that has been done: a stream counts as its first error.
    pub fn finish(&mut self, status: u16) {
        match (self.recorder.take(), self.server.take()) {
            (Some(recorder), _) => recorder.requests.add(self.api, status),
            (None, Some(server)) => server.serving().unserved.nameless.requests.add(self.api, status),
            (None, None) => {}
        }
    }

    pub fn fail(&mut self, error: &Error) {
        self.finish(error.code().http_status());
    }

    pub fn finish_as<T>(&mut self, result: &Result<T, Error>) {
        self.finish(result.as_ref().map_or_else(|error| error.code().http_status(), |_| 200));
    }

    pub fn discard(&mut self) {
        (self.recorder, self.server) = (None, None);
    }

    /// Moves the count into the returned value, for an answer that outlives its handler.
    pub fn detach(&mut self) -> RequestCount<'static> {
        let server = self.server.take();
        let recorder = self.recorder.take().or_else(|| Some(server?.serving().unserved.nameless.clone()));
        RequestCount { api: self.api, recorder, server: None }
    }
}

impl Drop for RequestCount<'_> {
    fn drop(&mut self) {
        self.finish(Code::Cancelled.http_status());
    }
}

impl Model {
    pub fn count_request(&self, api: ApiKind) -> RequestCount<'static> {
        RequestCount { api, recorder: Some(Arc::clone(&self.recorder)), server: None }
    }
}

impl Server {
    /// For a request whose model is not known yet.
    pub fn count_request(&self, api: ApiKind) -> RequestCount<'_> {
        RequestCount { api, recorder: None, server: Some(self) }
    }

    /// Whether there is a model of this name, ready or not, whatever the key may see.
    pub fn has_model(&self, name: &str) -> bool {
        self.0.table.load().has(name)
    }

    /// Of the models that the key may see, or `only` of one.
    pub fn totals(&self, only: Option<&str>) -> Totals {
        let (histories, mut deleted) =
            self.0.histories(|name| only.is_none_or(|only| only == name) && self.sees(name));
        let mut coverage = DefaultHasher::new();
        if let Some(key) = self.1.as_ref().filter(|key| only.is_none() && key.is_limited()) {
            key.hash_models(&mut coverage);
            // A deleted model's counts leave this key's sum.
            deleted.requests.hash(&mut coverage);
        }
        if only.is_some() || self.authorize_every_model().is_err() {
            deleted = Statistics::default();
        }
        let sum = |(name, history): (Name, History)| {
            let mut statistics = Statistics::default();
            history.add_to(&mut statistics);
            (name, statistics)
        };
        Totals { by_model: histories.into_iter().map(sum).collect(), deleted, coverage: coverage.finish() }
    }

    /// The counts that belong to no version, by model. Those of no model have an empty name, and are
    /// hidden from a key that is limited to some models.
    pub fn unserved_requests(&self) -> Vec<(Name, RequestCounts)> {
        let Unserved { by_name, nameless } = &self.serving().unserved;
        if !by_name.load().keys().all(|name| self.has_model(name)) {
            by_name.rcu(|known| self.without_deleted(known));
        }
        let by_name = by_name.load();
        let named = by_name.iter().filter(|(name, _)| self.sees(name));
        let named = named.map(|(name, recorder)| (name.clone(), recorder));
        let nameless = self.authorize_every_model().ok().map(|()| (Name::default(), nameless));
        named.chain(nameless).map(|(name, recorder)| (name, recorder.requests.snapshot())).collect()
    }

    fn recorder_for(&self, name: &str, version: &VersionChoice) -> Option<Arc<Recorder>> {
        if !self.has_model(name) {
            return None;
        }
        if let Ok(model) = self.0.table.load().find(name, version) {
            return Some(Arc::clone(&model.recorder));
        }
        let by_name = &self.serving().unserved.by_name;
        if !by_name.load().contains_key(name) {
            by_name.rcu(|known| {
                let mut next = self.without_deleted(known);
                next.entry(name.into()).or_default();
                next
            });
        }
        by_name.load().get(name).cloned()
    }

    fn without_deleted(&self, known: &BTreeMap<Name, Arc<Recorder>>) -> BTreeMap<Name, Arc<Recorder>> {
        let mut kept = known.clone();
        kept.retain(|name, _| self.has_model(name));
        kept
    }
}
