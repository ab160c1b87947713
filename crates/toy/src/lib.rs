//! Fixtures for Rust tests: a toy runtime, a real server around it, and jobs that need no server.
//!
//! Other crates list it only under `dev-dependencies`. Its own tests cover the engine from the outside.
#![allow(clippy::unwrap_used, reason = "a fixture that cannot be set up should fail its test")]

mod detached;
#[cfg(test)]
mod repository_tests;
mod runtime;
#[cfg(test)]
mod scheduler_tests;
mod served;

pub use detached::{NoModels, job};
pub use runtime::{Batch, Toy};
pub use served::{Served, request, serve, serve_with, values};
