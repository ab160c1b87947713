//! The server without its protocols or runtimes.
//!
//! A front end calls [`Server::resolve`], then [`Server::infer`] with a [`Request`], and reads the [`Reply`].
//! A [`Runtime`] loads versions and runs their batches. Everything between is here.

pub mod access;
mod cache;
mod callees;
pub mod config;
mod device;
mod ensemble;
pub mod environment;
mod error;
mod golden;
mod handle;
pub mod interpose;
pub mod memory;
mod model;
mod options;
mod own_metrics;
mod redact;
mod reply;
mod repository;
mod request;
mod request_counts;
mod responder;
mod run;
mod runtime;
mod schedule;
mod server;
mod serving;
mod signature;
mod statistics;
pub mod storage;
mod trace;
pub mod units;
mod watchdog;

pub use callees::Callees;
pub use device::DeviceOutputs;
pub use ensemble::Ensembles;
pub use error::{Code, Error, Result};
pub use golden::{Golden, Tolerance, Values};
pub use handle::ModelHandle;
pub use memory::{container_memory, proc_bytes};
pub use model::Model;
pub use options::{Batching, FixedBatching, ModelOptions, Padding, ServingOptions};
pub use own_metrics::{OwnMetrics, OwnPages};
pub use reply::Reply;
pub use repository::{
    Diagnosis, LoadedFiles, Loading, ModelListEntry, ModelSettings, Overrides, Readiness, ServerOptions,
    Target, VersionPolicy, VersionState, VersionStatus, read_config_file,
};
pub use request::{
    Message, Owner, Parameter, Parameters, Payload, Request, Response, SequenceId, SequenceStep, Timing,
    VersionChoice, Waiter,
};
pub use request_counts::{ApiKind, RequestCount, RequestCounts};
pub use responder::Responder;
pub use run::{RunContext, call_in_sizes, call_while_loading};
pub use runtime::{
    BatchExecutor, Call, Executor, Format, Job, Loaded, ModelSource, RequestExecutor, Runtime,
};
pub use schedule::{CostCurve, CostPoint, Slot};
pub use server::Server;
pub use serving::Serving;
pub use signature::{Signature, TensorSpec};
pub use statistics::{ComputeTallies, Failures, LATENCY_BOUNDS_US, Stage, Statistics, Tally};
pub use trace::{ModelSpan, Observer, Outcome, Trace};
pub use watchdog::fail_liveness;
