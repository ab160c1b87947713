//! Configuration, lifecycle, schedulers and statistics.

mod repository;
mod server;

pub use repository::{
    Loading, ModelSettings, ModelSpec, Overrides, Readiness, ServerOptions, Target, VersionPolicy, VersionState,
    VersionStatus, read_config_file,
};
pub use server::Server;
