//! Runs a model in supervised worker processes. The runtime supplies the [`Program`] to run.
//!
//! A [`Pool`] has a `supervisor` for each instance, which keeps one `worker` running and replaces it
//! when it exits. The worker's `in_flight` jobs then fail, or go to the replacement if they were
//! never begun. The two sides speak in `frame`s over Unix sockets.

mod backoff;
mod calls;
mod deadlock;
mod description;
mod frame;
mod group;
mod in_flight;
mod journal;
mod metrics;
mod payload;
mod pipelining;
mod pool;
mod process;
mod sharing;
mod socket;
mod staging;
mod stream;
mod supervisor;
#[cfg(test)]
mod tests;
mod wait_graph;
mod worker;

pub use backoff::{Backoff, Restart, WorkerRecord};
pub use description::{Description, Loads, Progress};
pub use group::ProcessGroup;
pub use pool::{Pool, PoolOptions, Program};
