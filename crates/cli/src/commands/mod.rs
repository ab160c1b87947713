//! One file for each command.

pub mod bench;
pub mod bentoml;
pub mod check;
mod golden;
pub mod infer;
mod lifecycle;
mod protection;
mod remote;
pub mod serve;
mod settings;
mod shared;
mod stores;
mod targets;
pub mod tensorflow_model_server;
pub mod tritonserver;
