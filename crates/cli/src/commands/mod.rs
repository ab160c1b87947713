//! One file for each command.

pub mod check;
pub mod serve;
mod settings;
mod shared;
mod targets;
pub mod tritonserver;
