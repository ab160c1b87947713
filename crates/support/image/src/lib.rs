//! A JPEG, PNG or WebP file as a model's input: decoded, turned upright, resized, cropped and scaled.
//!
//! The result follows Pillow's, on which the models were trained, to within rounding. Sizes are checked and memory
//! is reserved from the file's header, before any pixel is decoded.

mod convert;
mod decode;
mod geometry;
mod layout;
mod resample;
mod scaling;
#[cfg(test)]
mod tests;

pub use convert::{Converter, Levels, Recipe};
pub use decode::is_image;
pub use geometry::{Centring, Geometry, Resize, Size};
pub use infermux_model::{ChannelOrder, ImageFilter};
pub use layout::Layout;
pub use scaling::Scaling;

/// Of a file. A phone's largest photos have 200 million.
const MAX_PIXELS: usize = 1 << 28;
/// Of a file or an input. It is the most that a JPEG can have.
const MAX_SIDE: usize = 65_535;
/// Of an input.
const MAX_INPUT_PIXELS: usize = 1 << 24;
