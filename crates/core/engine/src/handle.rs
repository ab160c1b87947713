//! The version of a model that a request will go to.

use std::ops::Deref;
use std::sync::Arc;

use infermux_model::{ClientContext, Error, Reply, Request, Result, VersionChoice};

use crate::model::Model;
use crate::traffic::{Route, Tap};

/// What [`Server::resolve`](crate::Server::resolve) returns and [`Server::infer`](crate::Server::infer)
/// takes. The version stays loaded while a handle exists.
#[derive(Debug, Clone)]
pub struct ModelHandle {
    pub(crate) model: Arc<Model>,
    pub(crate) binding: Binding,
    pub(crate) tap: Option<Arc<dyn Tap>>,
    /// Whether the tap was asked to choose the version.
    pub(crate) is_routed: bool,
}

/// Whether a later step of a sequence may move to the version on which that sequence began.
#[derive(Debug, Clone)]
pub(crate) enum Binding {
    /// The caller named no version, or a label, which may have moved since the sequence began.
    AnyVersion,
    /// The caller gave a number, so a step moves only to an earlier load of that version.
    SameVersion,
    /// As `SameVersion`, but the version has retired. Every request outside its sequences gets the error.
    Retired(Error),
    /// The version has already been chosen for the request.
    Final,
}

impl ModelHandle {
    /// For a request of the traffic policy's own, which goes to this very load and is not observed.
    pub fn untapped(model: Arc<Model>) -> Self {
        Self { model, binding: Binding::Final, tap: None, is_routed: false }
    }

    /// Lets the tap choose the version, if the caller named none.
    #[inline]
    pub(crate) fn routed(self, version: &VersionChoice, client: &dyn Fn() -> Option<ClientContext>) -> Self {
        let Some(own) = self.tap.as_ref().filter(|_| *version == VersionChoice::Latest) else { return self };
        let Route { model, tap } = own.route(client);
        let (model, tap) = (model.unwrap_or(self.model), tap.or(self.tap));
        Self { model, binding: self.binding, tap, is_routed: true }
    }

    #[inline]
    pub(crate) fn submit(&self, request: Request) -> Reply {
        match self.tap.as_ref().and_then(|tap| tap.observe(&self.model, &request, self.is_routed)) {
            None => self.model.submit(request),
            Some(observer) => self.model.submit(request).observed(observer),
        }
    }

    /// While versions share the traffic, a sequence that starts again under a live id stays on its version.
    /// Otherwise both would hold that id, and later steps could reach the old state.
    fn host_of_restart(&self, request: &Request) -> Option<Arc<Model>> {
        let tap = self.tap.as_ref().filter(|_| self.is_routed)?;
        let key = request.sequence_key().filter(|_| request.sequence.as_ref().is_some_and(|it| it.start))?;
        self.model.serving.sequences.host(self.model.name(), &key).filter(|host| tap.splits_to(host))
    }

    /// Moves to the version that holds `request`'s sequence, if that is another. `Server::infer` does this
    /// too, so call it only to read the signatures of the version that will answer.
    pub fn for_request(self, request: &Request) -> Result<Self> {
        let restarted = self.host_of_restart(request);
        let model = match self.binding {
            Binding::Final => self.model,
            Binding::AnyVersion => restarted.unwrap_or_else(|| self.model.for_request(request, false)),
            Binding::SameVersion => self.model.for_request(request, true),
            Binding::Retired(error) => {
                Some(self.model.for_request(request, true)).filter(|it| it.continues(request)).ok_or(error)?
            }
        };
        Ok(Self { model, binding: Binding::Final, tap: self.tap, is_routed: self.is_routed })
    }

    /// Fails for a version that has retired and only finishes its sequences. For APIs that have none.
    pub fn unless_retired(self) -> Result<Self> {
        if let Binding::Retired(error) = self.binding { Err(error) } else { Ok(self) }
    }

    pub fn into_model(self) -> Arc<Model> {
        self.model
    }
}

impl Deref for ModelHandle {
    type Target = Arc<Model>;

    fn deref(&self) -> &Arc<Model> {
        &self.model
    }
}
