//! Datatypes, shapes and buffers, and their JSON spelling.
//!
//! A [`Tensor`] can be built only through checked arithmetic, so code that holds one may trust
//! that its buffer matches its shape.

#[cfg(target_endian = "big")]
compile_error!("tensor buffers are little-endian, and are handed to runtimes as they are");

pub mod cast;
mod datatype;
mod device;
mod error;
pub mod json;
pub mod rows;
pub mod schema;
pub mod strings;
mod tensor;

pub use datatype::{DataType, Element};
pub use device::{DeviceMemory, DeviceSlice};
pub use error::TensorError;
pub use tensor::{MAX_RANK, NamedTensor, Shape, Tensor, element_count};

/// The name of a model, tensor or parameter. Short ones are cloned without allocating.
pub type Name = smol_str::SmolStr;
