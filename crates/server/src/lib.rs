//! The network side of the server: listeners, the router, access checks and graceful shutdown.

pub mod guard;
pub mod net;
pub mod reload;
mod router;
pub mod shutdown;

pub use router::{KeyViews, MakeContext, Router};
