//! The front end for Python services, with BentoML's routes, errors and metrics.
//!
//! Routing, limits, timeouts, health, CORS and tasks are settled here. A worker sees only the
//! requests that need the service's own code, as opaque messages.

mod api;
mod counting;
mod description;
mod errors;
mod message;
mod metrics;
mod routes;
mod screening;
mod service;
mod tasks;
mod websocket;

pub use api::{Api, Options, Target};
pub use description::listen_address;
pub use message::Client;
pub use screening::Screening;
pub use websocket::Handover;
