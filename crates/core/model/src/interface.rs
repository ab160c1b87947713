//! What kind of thing a model is to its clients, beyond its tensors.

use std::sync::Arc;

use infermux_wire::tensorflow::Description;

use crate::service::ServiceInfo;

/// A runtime says which, and a front end serves the kinds that it knows in their own terms. Any model
/// can also be called by its signatures.
#[derive(Debug, Clone, Default)]
pub enum Interface {
    #[default]
    Tensors,
    /// A TensorFlow graph, with its stored signatures. A frozen graph has none.
    SavedModel(Arc<Description>),
    /// An application with HTTP routes of its own. It converts numbers of any datatype itself, and its
    /// signatures without outputs take only opaque payloads.
    Service(Arc<ServiceInfo>),
}

impl Interface {
    pub fn saved_model(&self) -> Option<&Description> {
        if let Self::SavedModel(description) = self { Some(description) } else { None }
    }

    pub fn service(&self) -> Option<&Arc<ServiceInfo>> {
        if let Self::Service(info) = self { Some(info) } else { None }
    }
}
