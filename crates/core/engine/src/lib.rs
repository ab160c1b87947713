//! The server without its protocols or runtimes.
//!
//! A front end calls [`Server::resolve`], then [`Server::infer`] with a [`Request`], and reads the [`Reply`].
//! A [`Runtime`] loads versions and runs their batches. Everything between is here.
//!
//! The modules form layers, which `tests/modules.rs` checks: `server` uses `repository`, which uses
//! `model`, which uses `plan`, `contract` and `schedule`.

mod cache;
mod columns;
mod contract;
mod golden;
mod handle;
mod model;
mod own_metrics;
mod padding;
mod plan;
mod repository;
mod schedule;
mod server;
mod statistics;
mod threads;
mod traffic;

pub use golden::{Golden, Tolerance, Values};
pub use handle::ModelHandle;
// What front ends and commands need of the crates below, so that they depend on this one alone.
pub use infermux_access as access;
pub use infermux_model::{
    Batching, ChatInfo, ClientContext, Code, DeviceOutputs, EngineSettings, Error, FixedBatching, Format,
    ImageSettings, Interface, Message, MlflowPredictions, ModelOptions, ModelSpan, ModelSpec, Observer,
    Outcome, Overrides, Owner, Padding, Parameter, Parameters, Payload, Picture, Reason, Reply, Request,
    Response, Result, Runtime, SequenceId, SequenceStep, Signature, TensorSpec, TextEngine, TextInfo,
    TextPrecision, TextSettings, TextTask, Timing, Trace, VersionChoice, VersionPolicy, service,
};
pub use infermux_system::memory::{container_memory, proc_bytes};
pub use infermux_system::watchdog::fail_liveness;
pub use infermux_system::{environment, memory, storage, units};
pub use infermux_triton_config as config;
pub use model::{Model, ServingOptions};
pub use own_metrics::{OwnMetrics, OwnPages};
pub use repository::{
    Diagnosis, Loading, ModelListEntry, ModelSettings, Readiness, ServerOptions, Target, VersionState,
    VersionStatus, read_config_file,
};
pub use schedule::{CostCurve, CostPoint};
pub use server::{RequestCount, Server};
pub use statistics::{
    ApiKind, ComputeTallies, Failures, LATENCY_BOUNDS_US, RequestCounts, Stage, Statistics, Tally, Totals,
};
pub use traffic::{AssignedVersions, Assignment, ModelView, Route, Tap, TrafficPolicy, VersionView};
