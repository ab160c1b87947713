//! What every front end hands to a model, and what comes back.

mod client;
mod device;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use infermux_tensor::{Name, NamedTensor};

pub use self::client::{ClientContext, Routing};
pub use self::device::DeviceOutputs;
use crate::{Timing, Trace};

/// Which version of a model is meant.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum VersionChoice {
    /// The default version: the highest that is ready, unless the settings pin or label some.
    #[default]
    Latest,
    Number(i64),
    Label(Name),
}

impl VersionChoice {
    /// A number, a label, or nothing for the default version.
    pub fn parse(text: &str) -> Self {
        match text.parse() {
            _ if text.is_empty() => Self::Latest,
            Ok(number @ 0..) => Self::Number(number),
            _ => Self::Label(text.into()),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub id: Name,
    /// An index into the model's signatures; 0 is its default.
    pub signature: usize,
    pub payload: Payload,
    /// The outputs wanted; none means all.
    pub outputs: Vec<Name>,
    pub device_outputs: DeviceOutputs,
    /// The parameters that reach the model. Those that the server acts on have fields of their own.
    pub parameters: Parameters,
    /// Whether any of the parameters came from an HTTP header, so that they must not be stored.
    pub has_forwarded_headers: bool,
    /// A Triton priority level; 0 means the model's default.
    pub priority: u64,
    /// How long it may wait in a queue.
    pub queue_timeout: Option<Duration>,
    /// When the caller stops waiting, whether it is queued or running.
    pub deadline: Option<Instant>,
    pub sequence: Option<SequenceStep>,
    /// Requests reach only the sequences and cached answers of their own owner.
    pub owner: Owner,
    /// Skips the comparison of shapes with the signature, as TensorFlow Serving does.
    pub lax_shapes: bool,
    /// Leaves it out of the model's statistics: it is a probe or the like, and no inference.
    pub is_uncounted: bool,
    /// The models that are waiting for this request, outermost first. It was admitted with them,
    /// so no queue refuses it.
    pub callers: Vec<Name>,
    /// Set if a model's own code waits for this request. An ensemble passes it on to its steps.
    pub waiter: Option<Arc<dyn Waiter>>,
    /// Set by the core if the client's request is observed, and passed on by models that call others.
    pub trace: Option<Trace>,
    /// Set by the core for a model that calls others, which passes it on.
    pub client: Option<Arc<ClientContext>>,
}

/// Lets a runtime follow its models' calls, to find those that would wait for ever.
pub trait Waiter: Any + fmt::Debug + Send + Sync {
    /// Called before the request is queued on a model that may make calls itself, whose `ModelCaller::id` is
    /// `model`. The result replaces the request's waiter.
    fn queued(&self, model: u64, instances: usize) -> Arc<dyn Waiter>;
}

impl Request {
    pub fn sequence_key(&self) -> Option<SequenceKey> {
        self.sequence.as_ref().map(|step| SequenceKey { owner: self.owner.clone(), id: step.id.clone() })
    }
}

/// The API key on whose behalf a request is made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Owner {
    /// The server has no keys, or the request is its own or a model's.
    #[default]
    Nobody,
    /// By name, which outlasts a new secret and a reload of the key file.
    Key(Name),
    /// A model made it while it served the requests of several keys.
    Several,
}

impl From<Option<&Name>> for Owner {
    fn from(key: Option<&Name>) -> Self {
        key.cloned().map_or(Self::Nobody, Self::Key)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub enum Payload {
    /// No data: how a stream ends when its last response has already been sent.
    #[default]
    Empty,
    Tensors(Vec<NamedTensor>),
    Opaque(Message),
}

/// A body with headers, which only a Python service and its front end look into.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Message {
    pub head: Bytes,
    pub body: Bytes,
}

impl Message {
    /// Whether it begins an answer whose status is 400 or above. Such a head is a JSON list, status first.
    pub fn is_failure(&self) -> bool {
        matches!(*self.head, [b'[', b'4'..=b'9', ..])
    }
}

impl Payload {
    pub fn tensors(&self) -> &[NamedTensor] {
        match self {
            Self::Tensors(tensors) => tensors,
            _ => &[],
        }
    }

    pub fn into_tensors(self) -> Vec<NamedTensor> {
        match self {
            Self::Tensors(tensors) => tensors,
            _ => Vec::new(),
        }
    }

    pub fn byte_size(&self) -> usize {
        match self {
            Self::Opaque(message) => message.head.len() + message.body.len(),
            _ => self.tensors().iter().map(|named| named.tensor.byte_size()).sum(),
        }
    }
}

pub type Parameters = Vec<(Name, Parameter)>;

#[derive(Debug, Clone, PartialEq)]
pub enum Parameter {
    Bool(bool),
    Int(i64),
    Uint(u64),
    Float(f64),
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SequenceStep {
    pub id: SequenceId,
    pub start: bool,
    pub end: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SequenceId {
    Number(u64),
    Text(Name),
}

/// Names a sequence among a model's. Each owner has ids of its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SequenceKey {
    pub owner: Owner,
    pub id: SequenceId,
}

impl fmt::Display for SequenceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Response {
    pub payload: Payload,
    pub parameters: Parameters,
    /// Set by the core on the last response of a reply.
    pub is_final: bool,
    /// Set by the core on the last response, if a model ran for it.
    pub timing: Option<Timing>,
}

impl From<Payload> for Response {
    fn from(payload: Payload) -> Self {
        Self { payload, ..Self::default() }
    }
}
