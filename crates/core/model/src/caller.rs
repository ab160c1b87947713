//! How a model calls other models, without knowing the engine.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use crate::{ModelSpec, Reply, Request, Result, SequenceKey, VersionChoice};

/// Belongs to one load of one model. It remembers which versions it has found, so that the model's
/// cached answers lapse when those change.
pub trait ModelCaller: Send + Sync {
    /// Tells this load from every other load of any model.
    fn id(&self) -> u64;

    /// A version that is loaded now.
    fn ready(&self, name: &str, version: &VersionChoice) -> Result<Box<dyn Callee>>;

    /// The version that should take `request`. It may wait for a load on demand, and follows a sequence to
    /// the version on which it began.
    fn resolve<'a>(
        &'a self,
        name: &'a str,
        version: &'a VersionChoice,
        request: &'a Request,
    ) -> BoxFuture<'a, Result<Box<dyn Callee>>>;

    /// Records that steps of sequences will be passed to this model, before any has been.
    fn expect_steps(&self, name: &str, version: &VersionChoice);

    /// Ends a sequence that has lost a step, in every model that its steps reach, however deep.
    fn end_sequence(&self, key: &SequenceKey);

    /// As a client's request to load a model.
    fn load<'a>(&'a self, name: &'a str, overrides: Overrides) -> BoxFuture<'a, Result<()>>;

    /// As a client's request to unload a model.
    fn unload<'a>(&'a self, name: &'a str, dependents: bool) -> BoxFuture<'a, Result<()>>;

    /// Loads a model again from its files, whatever the control mode.
    fn reload<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<()>>;
}

/// One version of another model, which stays loaded while this is held.
pub trait Callee: Send + Sync {
    fn spec(&self) -> &ModelSpec;

    fn is_ready(&self) -> bool;

    /// Whether `request` is a further step of a sequence that is live on this version.
    fn continues(&self, request: &Request) -> bool;

    /// Whether it passes the steps of this sequence on to a model that keeps their state.
    fn passes_on(&self, key: &SequenceKey) -> bool;

    /// The request's `callers` must end with the model that sends it.
    fn infer(&self, request: Request) -> Reply;
}

/// A configuration and files that come with a request to load, in place of the repository's.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// The model's configuration, as JSON.
    pub config: Option<String>,
    /// The whole of the model's folder, by paths such as `1/model.onnx`.
    pub files: Vec<(String, Bytes)>,
}
