//! Safe wrappers around TensorFlow's C API. Nothing outside this module sees a pointer.

mod api;
mod kernels;
mod session;
mod tensor;
mod wires;

pub use api::{Api, quieten};
pub use kernels::{KEEP, Kernels, LEND};
pub use session::{Port, Session};
pub use wires::Wires;
