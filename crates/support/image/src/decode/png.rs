//! PNG of any depth and colour type. Of 16 bits, the high 8 are kept.
//!
//! The decoder is given only the chunks that make the pixels, since it would inflate texts and profiles of any size.

use infermux_model::Result;
use zune_png::PngDecoder;
use zune_png::zune_core::bytestream::ZCursor;
use zune_png::zune_core::options::DecoderOptions;

use super::{Orientation, Photo, Pixels, damaged};
use crate::{MAX_SIDE, Size};

pub(super) const MAGIC: &[u8] = b"\x89PNG\r\n\x1a\n";
/// A chunk's length and type come before its data, and its checksum after.
const FRAME_BYTES: usize = 12;

pub(super) struct Png<'a> {
    file: &'a [u8],
    size: Size,
    pixel_bytes: usize,
    has_palette: bool,
    orientation: Orientation,
}

struct Chunk<'a> {
    kind: &'a [u8],
    data: &'a [u8],
    whole: &'a [u8],
}

/// Up to the first that is not whole.
fn chunks(file: &[u8]) -> impl Iterator<Item = Chunk<'_>> {
    let mut rest = &file[MAGIC.len()..];
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let whole = rest.split_off(..length + FRAME_BYTES)?;
        Some(Chunk { kind: &whole[4..8], data: &whole[8..][..length], whole })
    })
}

impl<'a> Png<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        let header = chunks(file).next().filter(|chunk| chunk.kind == b"IHDR");
        let Some(&[w0, w1, w2, w3, h0, h1, h2, h3, depth, colour, _, _, is_interlaced]) =
            header.map(|it| it.data)
        else {
            return Err(damaged("PNG", "it has no header"));
        };
        if chunks(file).all(|chunk| chunk.kind != b"IEND") {
            return Err(damaged("PNG", "it has no end"));
        }
        let [width, height] = [[w0, w1, w2, w3], [h0, h1, h2, h3]].map(|it| u32::from_be_bytes(it) as usize);
        let channels = if colour & 2 == 0 { 1 } else { 3 } + usize::from(colour & 4 != 0);
        // Inflated, unfiltered, and once more to interleave the passes.
        let copies = 2 + usize::from(is_interlaced != 0);
        Ok(Self {
            file,
            size: Size { width, height },
            pixel_bytes: channels * usize::from(depth).div_ceil(8) * copies,
            has_palette: colour == 3,
            orientation: Orientation::of(chunks(file).find(|chunk| chunk.kind == b"eXIf").map(|it| it.data)),
        })
    }
}

impl Photo for Png<'_> {
    fn size(&self) -> Size {
        self.size
    }

    fn orientation(&self) -> Orientation {
        self.orientation
    }

    fn memory(&self) -> usize {
        self.size.area() * self.pixel_bytes + 3 * self.file.len()
    }

    fn decode(self: Box<Self>) -> Result<Pixels> {
        let mut bare = Vec::with_capacity(self.file.len());
        bare.extend_from_slice(MAGIC);
        for (index, chunk) in chunks(self.file).enumerate() {
            let is_alpha = self.has_palette && chunk.kind == b"tRNS" && chunk.data.len() <= 256;
            if index == 0 || is_alpha || matches!(chunk.kind, b"PLTE" | b"IDAT" | b"IEND") {
                bare.extend_from_slice(chunk.whole);
            }
        }
        let options = DecoderOptions::default().set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
        let options = options.png_set_strip_to_8bit(true).inflate_set_confirm_adler(true);
        let samples = PngDecoder::new_with_options(ZCursor::new(&bare[..]), options).decode_raw();
        Pixels::new(samples.map_err(|cause| damaged("PNG", cause))?, self.size, 1)
    }
}
