//! Tells a file's format by its first bytes, and reads its header apart from its pixels.
//!
//! As in Pillow's `convert("RGB")`, alpha and colour profiles are ignored, and an animation gives its first frame.
//! The one exception is in [`alpha`].

mod alpha;
mod exif;
mod jpeg;
mod png;
mod webp;

use std::fmt::Display;

use infermux_model::{Error, Result};

pub(crate) use self::exif::Orientation;
use crate::{MAX_PIXELS, MAX_SIDE, Size};

/// A file whose header has been read.
pub(crate) trait Photo {
    /// As it is stored.
    fn size(&self) -> Size;

    fn orientation(&self) -> Orientation;

    /// Has each side divided by up to `most`, where the format makes that cheap, and says by how much.
    fn reduce(&mut self, _most: usize) -> usize {
        1
    }

    /// The most bytes that decoding takes.
    fn memory(&self) -> usize;

    fn decode(self: Box<Self>) -> Result<Pixels>;
}

pub(crate) struct Pixels {
    /// Grey or RGB, row by row.
    pub samples: Vec<u8>,
    pub is_grey: bool,
    pub size: Size,
    /// What the stored sides were divided by.
    pub reduction: usize,
    /// The level that it was laid on, if its alpha could not be ignored.
    pub background: Option<u8>,
}

impl Pixels {
    /// From grey or RGB samples, with or without alpha.
    fn new(mut samples: Vec<u8>, size: Size, reduction: usize) -> Result<Self> {
        let (area, depth) = (size.area(), samples.len() / size.area());
        let background = match depth {
            2 => alpha::lay_on_background::<2>(samples.as_chunks_mut().0),
            4 => alpha::lay_on_background::<4>(samples.as_chunks_mut().0),
            _ => None,
        };
        match depth {
            _ if samples.len() != area * depth => {
                return Err(damaged("image", "its pixels do not fit its size"));
            }
            1 | 3 => {}
            2 => (0..area).for_each(|at| samples[at] = samples[2 * at]),
            4 => (0..area).for_each(|at| samples.copy_within(4 * at..4 * at + 3, 3 * at)),
            _ => return Err(damaged("image", "it is neither grey nor in colour")),
        }
        let is_grey = depth < 3;
        samples.truncate(if is_grey { area } else { 3 * area });
        Ok(Self { samples, is_grey, size, reduction, background })
    }
}

/// Whether `file` begins as a JPEG, a PNG or a WebP does.
pub fn is_image(file: &[u8]) -> bool {
    file.starts_with(jpeg::MAGIC) || file.starts_with(png::MAGIC) || webp::has_magic(file)
}

pub(crate) fn open(file: &[u8]) -> Result<Box<dyn Photo + '_>> {
    let photo: Box<dyn Photo> = match file {
        _ if file.starts_with(jpeg::MAGIC) => Box::new(jpeg::Jpeg::open(file)?),
        _ if file.starts_with(png::MAGIC) => Box::new(png::Png::open(file)?),
        _ if webp::has_magic(file) => Box::new(webp::WebP::open(file)?),
        _ => return Err(unknown(file)),
    };
    match photo.size() {
        size if size.is_within(MAX_PIXELS) => Ok(photo),
        size if size.area() == 0 => Err(damaged("image", "it has no pixels")),
        size => Err(Error::invalid(format!(
            "the image has {size} pixels, and the limits are {MAX_PIXELS} in all and {MAX_SIDE} on a side"
        ))
        .with_hint("scale it down first")),
    }
}

fn unknown(file: &[u8]) -> Error {
    let starts = |starts: &[&str]| starts.iter().any(|start| file.starts_with(start.as_bytes()));
    let hint = match file {
        [] => "it is empty; with curl, write `--data-binary @FILE`",
        _ if starts(&["http://", "https://", "s3://", "gs://", "file:"]) => {
            "the server fetches no URLs, so send the file's own bytes"
        }
        _ if starts(&["/9j/", "iVBOR", "UklGR", "data:"]) => {
            r#"in JSON, send base64 alone, as {"b64": "BASE64"}"#
        }
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "it may be HEIC or AVIF; convert it to JPEG",
        _ => "convert it to one of those, and send the file's own bytes",
    };
    Error::invalid("the file is not a JPEG, PNG or WebP image").with_hint(hint)
}

pub(crate) fn damaged(format: &str, cause: impl Display) -> Error {
    let cause = cause.to_string();
    Error::invalid(format!("the {format} is truncated or damaged: {:.200}", cause.trim().trim_matches('"')))
        .with_hint("send the whole file; with curl, use `--data-binary` and not `-d`")
}
