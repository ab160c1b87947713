//! The one table of what a caller can ask for, and what it must hold to do so.
//!
//! Every route and gRPC method is one [`Operation`]. Front ends say which, and decide nothing.

/// What a key must have been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Needs no key.
    Open,
    /// Any key will do.
    Any,
    Infer,
    Read,
    /// Includes the others.
    Admin,
}

/// The groups of routes that Triton's restricted-API flags name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Health,
    Metadata,
    Inference,
    SharedMemory,
    ModelConfig,
    ModelRepository,
    Statistics,
    Trace,
    Logging,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Health,
    /// A page or an answer that is the same whatever is served, such as a script or a CORS preflight.
    Static,
    /// A path or a method that does not exist. Its refusal may name those that do.
    Unknown,
    /// What the server is, or how to call a model.
    Metadata,
    ModelConfig,
    Reflection,
    Infer,
    /// Its messages are admitted one by one, with `Server::readmit`.
    InferStream,
    /// A list of models and their states.
    Index,
    /// The models and how to call each: the OpenAPI document, and what the console makes its forms from.
    Catalogue,
    Statistics,
    Metrics,
    /// Loads or unloads one model.
    Control,
    ReplaceModels,
    SharedMemory,
    Trace,
    Logging,
}

impl Operation {
    fn row(self) -> (Scope, Option<Group>) {
        match self {
            Self::Health => (Scope::Open, Some(Group::Health)),
            Self::Static => (Scope::Open, None),
            Self::Unknown | Self::Reflection => (Scope::Any, None),
            Self::Metadata => (Scope::Any, Some(Group::Metadata)),
            Self::ModelConfig => (Scope::Any, Some(Group::ModelConfig)),
            Self::Infer | Self::InferStream => (Scope::Infer, Some(Group::Inference)),
            Self::Index => (Scope::Read, Some(Group::ModelRepository)),
            Self::Catalogue => (Scope::Read, Some(Group::Metadata)),
            Self::Statistics => (Scope::Read, Some(Group::Statistics)),
            Self::Metrics => (Scope::Read, None),
            Self::Control | Self::ReplaceModels => (Scope::Admin, Some(Group::ModelRepository)),
            Self::SharedMemory => (Scope::Admin, Some(Group::SharedMemory)),
            Self::Trace => (Scope::Admin, Some(Group::Trace)),
            Self::Logging => (Scope::Admin, Some(Group::Logging)),
        }
    }

    pub fn scope(self) -> Scope {
        self.row().0
    }

    pub(super) fn group(self) -> Option<Group> {
        self.row().1
    }

    /// Whether it reaches past any one model, and so is closed to a key that is limited to some.
    /// Registering a region does: it opens any shared memory that the server's user can.
    pub(super) fn is_server_wide(self) -> bool {
        matches!(self, Self::ReplaceModels | Self::SharedMemory | Self::Logging)
    }
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Any => "any",
            Self::Infer => "infer",
            Self::Read => "read",
            Self::Admin => "admin",
        }
    }
}
