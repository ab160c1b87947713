//! The front end for Python services, with BentoML's routes, errors and metrics.
//!
//! Routing, limits, timeouts, health, CORS and tasks are handled here. A worker sees only the
//! requests that need the service's own code, as opaque messages.

mod api;
mod counting;

mod errors;
mod front_end;
mod message;
mod metrics;
mod routes;
mod screening;
mod service;
mod tasks;
mod websocket;

pub use api::{Api, Options};
