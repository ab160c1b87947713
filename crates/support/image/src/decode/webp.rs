//! WebP, lossy or lossless.

use std::io::Cursor;

use image_webp::WebPDecoder;
use infermux_model::Result;

use super::{Orientation, Photo, Pixels, damaged};
use crate::Size;

/// The result, and beside it a frame, its alpha and an animation's canvas.
const BYTES_PER_PIXEL: usize = 4 + 4 + 4;
const FRAME_HEADER_BYTES: usize = 16;

pub(super) struct WebP<'a> {
    decoder: WebPDecoder<Cursor<&'a [u8]>>,
    /// The most that any lossy frame declares. The decoder allocates for that before comparing it with the canvas.
    frame_pixels: usize,
    orientation: Orientation,
}

pub(super) fn has_magic(file: &[u8]) -> bool {
    file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WEBP")
}

impl<'a> WebP<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let cut_short = || damaged("WebP", "it is shorter than it says");
        let (mut frame_pixels, mut exif) = (0, None);
        let mut rest = chunk(file).and_then(|(_, data)| data.get(4..)).ok_or_else(cut_short)?;
        while !rest.is_empty() {
            let (kind, data) = chunk(rest).ok_or_else(cut_short)?;
            match (kind, data) {
                (b"VP8 ", &[_, _, _, _, _, _, w0, w1, h0, h1, ..]) => {
                    let [width, height] =
                        [[w0, w1], [h0, h1]].map(|it| usize::from(u16::from_le_bytes(it) & 0x3fff));
                    frame_pixels = frame_pixels.max(width * height);
                }
                (b"EXIF", _) => exif = Some(data),
                _ => {}
            }
            // An animation's frame holds further chunks.
            let passed = if kind == b"ANMF" { FRAME_HEADER_BYTES } else { data.len().next_multiple_of(2) };
            rest = rest.get(8 + passed..).unwrap_or_default();
        }
        let decoder = WebPDecoder::new(Cursor::new(file)).map_err(|cause| damaged("WebP", cause))?;
        Ok(Self { decoder, frame_pixels, orientation: Orientation::of(exif) })
    }
}

/// The type and the data of the chunk that `bytes` begin with, if it is whole.
fn chunk(bytes: &[u8]) -> Option<(&[u8; 4], &[u8])> {
    let (kind, rest) = bytes.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    Some((kind, rest.get(..u32::from_le_bytes(*length) as usize)?))
}

impl Photo for WebP<'_> {
    fn size(&self) -> Size {
        let (width, height) = self.decoder.dimensions();
        Size { width: width as usize, height: height as usize }
    }

    fn orientation(&self) -> Orientation {
        self.orientation
    }

    fn memory(&self) -> usize {
        self.size().area().max(self.frame_pixels) * BYTES_PER_PIXEL
    }

    fn decode(mut self: Box<Self>) -> Result<Pixels> {
        let mut samples = vec![0; self.decoder.output_buffer_size().unwrap_or_default()];
        self.decoder.read_image(&mut samples).map_err(|cause| damaged("WebP", cause))?;
        Pixels::new(samples, self.size(), 1)
    }
}
