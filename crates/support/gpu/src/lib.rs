//! NVIDIA GPUs: finding them, placing a model's instances on them, and copying tensors to and from them.
//!
//! The driver is opened when something first asks for a GPU, and a device's context is made when
//! something is first put on it. Every copy has ended when its call returns, so a tensor that can be
//! seen is whole, and memory that is dropped is idle.

#[allow(unsafe_code)]
mod copy;
#[allow(unsafe_code)]
mod driver;
mod exchange;
mod fault;
#[allow(unsafe_code)]
mod feed;
#[allow(unsafe_code)]
mod memory;
mod metrics;
mod placement;
#[allow(unsafe_code)]
mod pool;
#[allow(unsafe_code)]
mod region;

use std::sync::OnceLock;

pub use copy::pinned_bytes;
pub use driver::{Current, Gpu, gpu, gpus, visible};
pub use exchange::{Exchange, Place, SharedBuffer};
pub use fault::diagnose;
pub use feed::Feed;
pub use metrics::{Reading, readings};
pub use placement::{Auto, Device, Placement};
pub use pool::Block;
pub use region::SharedRegion;

#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// The most host memory that is pinned for staging.
    pub pinned_bytes: usize,
    /// Older cards get no models. 7.5 is a T4.
    pub min_compute_capability: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { pinned_bytes: 256 << 20, min_compute_capability: 0.0 }
    }
}

static OPTIONS: OnceLock<Options> = OnceLock::new();

/// Has effect only before the first model loads.
pub fn configure(options: Options) {
    OPTIONS.get_or_init(|| options);
}

fn options() -> &'static Options {
    OPTIONS.get_or_init(Options::default)
}
