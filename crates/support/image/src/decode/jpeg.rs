//! JPEG: baseline or progressive; grey, colour or CMYK.

use infermux_model::Result;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use super::{Orientation, Photo, Pixels, damaged};
use crate::{MAX_SIDE, Size};

pub(super) const MAGIC: &[u8] = b"\xff\xd8\xff";
const SCALES: [JpegScale; 3] = [JpegScale::Eighth, JpegScale::Quarter, JpegScale::Half];

pub(super) struct Jpeg<'a> {
    decoder: JpegDecoder<ZCursor<&'a [u8]>>,
    scale: Option<JpegScale>,
}

impl<'a> Jpeg<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self> {
        // Cameras write headers that stray from the standard, so those are read leniently.
        let options = DecoderOptions::default().set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(false));
        decoder.decode_headers().map_err(|cause| damaged("JPEG", cause))?;
        Ok(Self { decoder, scale: None })
    }

    fn reduction(&self) -> usize {
        self.scale.map_or(1, |scale| scale.denominator() / scale.numerator())
    }

    fn decoded_size(&self) -> Size {
        let Size { width, height } = self.size();
        Size { width: width.div_ceil(self.reduction()), height: height.div_ceil(self.reduction()) }
    }

    fn components(&self) -> usize {
        self.decoder.input_colorspace().map_or(4, |space| space.num_components())
    }
}

impl Photo for Jpeg<'_> {
    fn size(&self) -> Size {
        let (width, height) = self.decoder.dimensions().unwrap_or_default();
        Size { width, height }
    }

    fn orientation(&self) -> Orientation {
        Orientation::of(self.decoder.exif().map(Vec::as_slice))
    }

    fn reduce(&mut self, most: usize) -> usize {
        let fits = |&scale: &JpegScale| {
            scale.denominator() <= most * scale.numerator() && self.decoder.scaled_dimensions(scale).is_some()
        };
        self.scale = SCALES.into_iter().find(fits);
        self.reduction()
    }

    fn memory(&self) -> usize {
        let keeps_coefficients = self.decoder.buffers_all_coefficients() == Some(true);
        let coefficients = if keeps_coefficients { self.size().area() * size_of::<i32>() } else { 0 };
        // A reduced image is also held as planes of 16 bits.
        let samples = self.decoded_size().area() * if self.scale.is_some() { 3 } else { 1 };
        (coefficients + samples) * self.components()
    }

    fn decode(mut self: Box<Self>) -> Result<Pixels> {
        let space = if self.components() == 1 { ColorSpace::Luma } else { ColorSpace::RGB };
        // Strictly, or the missing part of a truncated file would be made up.
        let options = self.decoder.options().set_strict_mode(true);
        self.decoder.set_options(options.jpeg_set_out_colorspace(space).jpeg_set_scale(self.scale));
        let (size, reduction) = (self.decoded_size(), self.reduction());
        Pixels::new(self.decoder.decode().map_err(|cause| damaged("JPEG", cause))?, size, reduction)
    }
}
