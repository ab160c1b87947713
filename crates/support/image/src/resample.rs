//! Resizes decoded pixels, and places them upright between their borders.
//!
//! Only the part that a crop keeps is computed, and only the small result is turned.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use infermux_model::{Error, ImageFilter, Result};

use crate::Size;
use crate::decode::{Orientation, Pixels};
use crate::geometry::Span;

/// A decoder may reduce a photo only while it stays this many times as large as the result. At 3, ResNet-18's
/// scores move by up to 0.02.
const LEAST_OVERSAMPLING: usize = 6;
/// How many of the result's pixels a filter reaches to either side.
const WIDEST_FILTER: f64 = 3.0;

pub(crate) struct Resampling {
    /// Of the photo as it is stored.
    source: Size,
    orientation: Orientation,
    /// Across and down, when upright.
    upright: [Span; 2],
    filter: ImageFilter,
}

impl Resampling {
    pub fn new(source: Size, orientation: Orientation, upright: [Span; 2], filter: ImageFilter) -> Self {
        Self { source, orientation, upright, filter }
    }

    /// With its borders.
    pub fn size(&self) -> Size {
        Size { width: self.upright[0].total, height: self.upright[1].total }
    }

    /// Across and down, as the photo is stored.
    fn stored(&self) -> [Span; 2] {
        let (Orientation { is_transposed, mirrors }, [x, y]) = (self.orientation, self.upright);
        let spans = if is_transposed { [y, x] } else { [x, y] };
        [0, 1].map(|axis| if mirrors[axis] { spans[axis].mirrored() } else { spans[axis] })
    }

    /// By how much the decoder may divide each side.
    pub fn most_reduction(&self) -> usize {
        let [x, y] = self.stored();
        match self.filter {
            ImageFilter::Nearest | ImageFilter::Box => 1,
            _ => (self.source.width / x.resized).min(self.source.height / y.resized) / LEAST_OVERSAMPLING,
        }
    }

    /// The most bytes that [`Self::run`] takes: the rows between its two passes, and its result twice.
    pub fn memory(&self, reduction: usize) -> usize {
        let ([x, y], Size { width, height }) = (self.stored(), self.source);
        let between = (width.div_ceil(reduction) * y.length).max(height.div_ceil(reduction) * x.length);
        3 * (between + 2 * self.size().area())
    }

    /// RGB pixels, row by row.
    pub fn run(&self, pixels: &Pixels, fill: [u8; 3]) -> Result<Vec<u8>> {
        let kept = match pixels.is_grey {
            true => self.resize::<U8>(pixels)?.into_iter().flat_map(|level| [level; 3]).collect(),
            false => self.resize::<U8x3>(pixels)?,
        };
        let ([x, y], Orientation { is_transposed, mirrors }) = (self.upright, self.orientation);
        if self.orientation == Orientation::UPRIGHT && (x.length, y.length) == (x.total, y.total) {
            return Ok(kept);
        }
        let (kept, [width, height]) = (kept.as_chunks::<3>().0, self.stored().map(|span| span.length));
        let mut canvas = vec![fill; x.total * y.total];
        for (down, row) in canvas.chunks_exact_mut(x.total).skip(y.margin).take(y.length).enumerate() {
            for (across, pixel) in row[x.margin..][..x.length].iter_mut().enumerate() {
                let (across, down) = if is_transposed { (down, across) } else { (across, down) };
                let across = if mirrors[0] { width - 1 - across } else { across };
                let down = if mirrors[1] { height - 1 - down } else { down };
                *pixel = kept[down * width + across];
            }
        }
        Ok(canvas.into_flattened())
    }

    /// Pillow rounds between its passes, and goes across the upright photo first. The other order is enough to
    /// move a score by 0.01. The library goes down first, so unless the photo lies on its side, each pass is a call.
    fn resize<P: PixelTrait>(&self, pixels: &Pixels) -> Result<Vec<u8>> {
        let ([x, y], Size { width, height }) = (self.stored(), pixels.size);
        let window = |span: Span, source: usize, decoded: usize| {
            let in_decoded =
                |at: usize| at as f64 * source as f64 / span.resized as f64 / pixels.reduction as f64;
            let start = in_decoded(span.start);
            [start, in_decoded(span.length).min(decoded as f64 - start)]
        };
        let (across, [top, down]) =
            (window(x, self.source.width, width), window(y, self.source.height, height));
        let kept = Size { width: x.length, height: y.length };
        if self.orientation.is_transposed || self.filter == ImageFilter::Nearest {
            return self.pass::<P>(&pixels.samples, pixels.size, [across, [top, down]], kept);
        }
        let reach = WIDEST_FILTER * (down / y.length as f64).max(1.0) + 1.0;
        let (first, end) = ((top - reach) as usize, height.min((top + down + reach) as usize));
        let narrowed = Size { width: x.length, height: end - first };
        let rows = self.pass::<P>(
            &pixels.samples,
            pixels.size,
            [across, [first as f64, narrowed.height as f64]],
            narrowed,
        )?;
        let top = top - first as f64;
        self.pass::<P>(
            &rows,
            narrowed,
            [[0.0, x.length as f64], [top, down.min(narrowed.height as f64 - top)]],
            kept,
        )
    }

    /// `window` is the start and the length of the part to resize, across and down.
    fn pass<P: PixelTrait>(
        &self,
        samples: &[u8],
        from: Size,
        window: [[f64; 2]; 2],
        to: Size,
    ) -> Result<Vec<u8>> {
        let [[left, width], [top, height]] = window;
        let options = ResizeOptions::new().resize_alg(algorithm(self.filter)).use_alpha(false);
        let mut resized = vec![0; to.area() * size_of::<P>()];
        let from = TypedImageRef::<P>::from_buffer(from.width as u32, from.height as u32, samples)
            .map_err(failed)?;
        let mut to =
            TypedImage::<P>::from_buffer(to.width as u32, to.height as u32, &mut resized).map_err(failed)?;
        Resizer::new()
            .resize_typed(&from, &mut to, &options.crop(left, top, width, height))
            .map_err(failed)?;
        Ok(resized)
    }
}

fn algorithm(filter: ImageFilter) -> ResizeAlg {
    ResizeAlg::Convolution(match filter {
        ImageFilter::Nearest => return ResizeAlg::Nearest,
        ImageFilter::Box => FilterType::Box,
        ImageFilter::Bilinear => FilterType::Bilinear,
        ImageFilter::Hamming => FilterType::Hamming,
        ImageFilter::Bicubic => FilterType::CatmullRom,
        ImageFilter::Lanczos => FilterType::Lanczos3,
    })
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("the image could not be resized: {cause}"))
}
