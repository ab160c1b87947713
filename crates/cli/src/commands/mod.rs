//! A module for each command, and for each group of flags that commands share.

pub mod bench;
pub mod bentoml;
mod chat;
pub mod check;
pub mod infer;
mod lifecycle;
mod offline;
pub mod platforms;
mod protection;
mod remote;
pub mod replay;
pub mod rollout;
pub mod score;
pub mod serve;
mod settings;
mod shared;
mod stores;
mod targets;
pub mod tensorflow_model_server;
pub mod tritonserver;
