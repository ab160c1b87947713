//! Safe wrappers around TensorFlow's C API. Nothing outside this module sees a pointer.

mod allocator;
mod api;
mod cancellation;
mod compute;
mod kernels;
mod layout;
mod session;
mod tensor;
mod wires;

pub use allocator::METER;
pub use api::{Api, quieten};
pub use cancellation::stoppable;
pub use compute::{Input, Op};
pub use kernels::{KEEP, Kernels, LEND};
pub use session::{Port, Session};
pub use tensor::STRING_SIZE;
pub use wires::Wires;
