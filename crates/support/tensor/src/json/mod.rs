//! JSON to typed buffers and back, in one pass and with no tree between.
//!
//! A front end walks its envelope with a [`Reader`], hands each array to a [`Builder`], and writes
//! answers with [`Elements`]. Beyond JSON, bare `NaN` and `Infinity` are read and written.

mod builder;
mod elements;
mod error;
mod number;
mod printf;
mod reader;
mod size;
#[cfg(test)]
mod tests;

pub use builder::Builder;
pub use elements::{ByteStrings, Elements, Floats, Style, write_flat, write_nested, write_string};
pub use error::{JsonError, Problem, Unwritable};
pub use number::Number;
pub use reader::{Dialect, Kind, MAX_DEPTH, Reader};
pub use size::{most_flat_bytes, most_nested_bytes};
