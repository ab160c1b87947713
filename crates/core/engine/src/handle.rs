//! The version of a model that a request will go to.

use std::ops::Deref;
use std::sync::Arc;

use infermux_model::{Error, Request, Result};

use crate::model::Model;

/// What [`Server::resolve`](crate::Server::resolve) returns and [`Server::infer`](crate::Server::infer)
/// takes. The version stays loaded while a handle exists.
#[derive(Debug, Clone)]
pub struct ModelHandle {
    pub(crate) model: Arc<Model>,
    pub(crate) binding: Binding,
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
    /// Moves to the version that holds `request`'s sequence, if that is another. `Server::infer` does this
    /// too, so call it only to read the signatures of the version that will answer.
    pub fn for_request(self, request: &Request) -> Result<Self> {
        let model = match self.binding {
            Binding::Final => self.model,
            Binding::AnyVersion => self.model.for_request(request, false),
            Binding::SameVersion => self.model.for_request(request, true),
            Binding::Retired(error) => {
                Some(self.model.for_request(request, true)).filter(|it| it.continues(request)).ok_or(error)?
            }
        };
        Ok(Self { model, binding: Binding::Final })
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
