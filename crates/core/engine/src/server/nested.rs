//! Serves the calls that one model makes to others, by the same way as a client's.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use infermux_model::{
    Callee, ModelCaller, ModelSpec, Overrides, Reply, Request, Result, SequenceKey, VersionChoice,
};

use super::Server;
use crate::handle::ModelHandle;
use crate::model::Callees;
use crate::repository::Repository;

struct NestedCalls {
    server: Server,
    callees: Arc<Callees>,
}

/// It has no API key, so it reaches every model.
pub(super) fn caller(repository: Arc<Repository>, callees: Arc<Callees>) -> Arc<dyn ModelCaller> {
    Arc::new(NestedCalls { server: Server(repository, None), callees })
}

impl NestedCalls {
    fn callee(
        &self,
        name: &str,
        version: &VersionChoice,
        found: Result<ModelHandle>,
    ) -> Result<Box<dyn Callee>> {
        if self.server.serving().cache.is_some() {
            self.callees.note(name, version, found.as_deref().ok());
        }
        Ok(Box::new(Found { model: found?, server: self.server.clone() }))
    }
}

impl ModelCaller for NestedCalls {
    fn id(&self) -> u64 {
        self.callees.id()
    }

    fn ready(&self, name: &str, version: &VersionChoice) -> Result<Box<dyn Callee>> {
        self.callee(
            name,
            version,
            self.server.resolve_ready(name, version).and_then(ModelHandle::unless_retired),
        )
    }

    fn resolve<'a>(
        &'a self,
        name: &'a str,
        version: &'a VersionChoice,
        request: &'a Request,
    ) -> BoxFuture<'a, Result<Box<dyn Callee>>> {
        Box::pin(async move {
            let found = self.server.resolve_unrouted(name, version).await.and_then(|model| {
                model.routed(version, &|| request.client.as_deref().cloned()).for_request(request)
            });
            self.callees.note_sequences(request, found.as_deref().ok());
            if request.sequence.is_some() && found.is_ok() {
                self.callees.note_steps(name, version);
            }
            self.callee(name, version, found)
        })
    }

    fn expect_steps(&self, name: &str, version: &VersionChoice) {
        self.callees.note_steps(name, version);
    }

    fn end_sequence(&self, key: &SequenceKey) {
        self.callees
            .state_holders(self.server.serving(), key)
            .iter()
            .for_each(|model| model.end_sequence(key));
    }

    fn load<'a>(&'a self, name: &'a str, overrides: Overrides) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.server.load(name, overrides))
    }

    fn unload<'a>(&'a self, name: &'a str, dependents: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.server.unload(name, dependents))
    }

    fn reload<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.server.0.reload(name.into(), Overrides::default()))
    }
}

struct Found {
    model: ModelHandle,
    server: Server,
}

impl Callee for Found {
    fn spec(&self) -> &ModelSpec {
        self.model.spec()
    }

    fn is_ready(&self) -> bool {
        self.model.is_ready()
    }

    fn continues(&self, request: &Request) -> bool {
        self.model.continues(request)
    }

    fn passes_on(&self, key: &SequenceKey) -> bool {
        self.model
            .callees()
            .is_some_and(|callees| !callees.state_holders(self.server.serving(), key).is_empty())
    }

    fn infer(&self, request: Request) -> Reply {
        self.server.infer(&self.model, request)
    }
}
