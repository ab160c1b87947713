//! Safe wrappers around TensorFlow's C API. Nothing outside this module sees a pointer.

mod api;
mod session;
mod tensor;

pub use api::{Api, quieten};
pub use session::{Port, Session};
