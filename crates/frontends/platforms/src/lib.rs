//! The routes that hosting platforms expect of a model server. They name no model, so they go to the only one.

pub mod mlflow;
mod target;
