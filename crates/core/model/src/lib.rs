//! The vocabulary that the engine, the runtimes and the front ends share.
//!
//! A [`Runtime`] declares the [`Format`]s that it reads and loads a [`ModelSource`] into an [`Executor`].
//! The engine builds a [`ModelSpec`] from that, and hands the executor batches of [`Request`]s. Nothing
//! here knows of the engine, so a runtime can be built and tested without it.

mod caller;
mod chat;
mod error;
mod executor;
mod format;
mod image;
mod interface;
mod layout;
mod mlflow;
mod options;
mod preprocess;
mod redact;
mod reply;
mod request;
mod responder;
mod runtime;
pub mod samples;
pub mod scheduling;
pub mod service;
mod signature;
mod sized;
mod spec;
mod text;
mod trace;

pub use caller::{Callee, ModelCaller, Overrides};
pub use chat::{ChatInfo, EngineSettings};
pub use error::{Code, Error, Result};
pub use executor::{BatchExecutor, Call, Executor, RequestExecutor, RunContext, Slot, StopSignal};
pub use format::{ConfigField, Format, Role, Unreadable};
pub use image::{ChannelOrder, ImageFilter, ImageFit, ImageLayout, ImageSettings};
pub use interface::Interface;
pub use layout::{BatchInput, BatchInputKind, Layout, Reshape, SequenceControls, SequenceFlag};
pub use mlflow::MlflowPredictions;
pub use options::{Batching, FixedBatching, ModelOptions, Padding, VersionPolicy};
pub use preprocess::{Picture, Preprocess};
pub use redact::prepare_redaction;
pub use reply::{Queue, Reply, ReplyObserver, Senders};
pub use request::{
    ClientContext, DeviceOutputs, Message, Owner, Parameter, Parameters, Payload, Request, Response, Routing,
    SequenceId, SequenceKey, SequenceStep, VersionChoice, Waiter,
};
pub use responder::{Job, Requeue, Respond, Responder};
pub use runtime::{Loaded, LoadedFiles, MemoryEstimate, ModelSource, Runtime};
pub use signature::{Signature, TensorSpec, are_compatible, list_names, spell_dims};
pub use sized::call_in_sizes;
pub use spec::{Calls, ModelSpec, Reason};
pub use text::{TextEngine, TextInfo, TextPrecision, TextSettings, TextTask};
pub use trace::{ModelSpan, Observer, Outcome, Timing, Trace};
