//! Where a photo's pixels go. The arithmetic, rounding included, is that of torchvision, timm and transformers,
//! since a shift of one pixel moves a model's scores.

use std::fmt;

use crate::MAX_SIDE;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    pub const fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    pub fn area(self) -> usize {
        self.width.saturating_mul(self.height)
    }

    pub(crate) fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    pub(crate) fn is_within(self, pixels: usize) -> bool {
        (1..=pixels).contains(&self.area()) && self.width.max(self.height) <= MAX_SIDE
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resize {
    /// Without keeping its proportions. A side that is not given stays as it is.
    Stretch { width: Option<usize>, height: Option<usize> },
    /// Less, if the longer side would then pass `longest`.
    ShorterSide { side: usize, longest: Option<usize> },
    /// To the least that covers this size.
    Cover(Size),
    /// To the most that fits in this size.
    Within(Size),
}

impl Resize {
    pub const NONE: Self = Self::Stretch { width: None, height: None };

    pub const fn exactly(size: Size) -> Self {
        Self::Stretch { width: Some(size.width), height: Some(size.height) }
    }

    /// torchvision truncates the longer side for a square, and timm rounds it for any other size.
    pub fn covering(size: Size) -> Self {
        match size.width == size.height {
            true => Self::ShorterSide { side: size.width, longest: None },
            false => Self::Cover(size),
        }
    }

    fn apply(self, photo: Size) -> Size {
        let (width, height) = (photo.width as f64, photo.height as f64);
        let divided = |size: Size, choose: fn(f64, f64) -> f64| {
            let ratio = choose(width / size.width as f64, height / size.height as f64);
            ((width / ratio).round_ties_even() as usize, (height / ratio).round_ties_even() as usize)
        };
        let (width, height) = match self {
            Self::Stretch { width, height } => (width.unwrap_or(photo.width), height.unwrap_or(photo.height)),
            Self::Cover(size) => divided(size, f64::min),
            Self::Within(size) => divided(size, f64::max),
            Self::ShorterSide { side, longest } => {
                let (short, long) = (width.min(height), width.max(height));
                let exact = match longest {
                    Some(longest) if long / short * side as f64 > longest as f64 => {
                        longest as f64 * short / long
                    }
                    _ => side as f64,
                };
                let new_short = exact.round_ties_even();
                let new_long = if new_short == short { long } else { exact * long / short };
                let (short, long) = (new_short as usize, new_long as usize);
                if width <= height { (short, long) } else { (long, short) }
            }
        };
        Size { width: width.max(1), height: height.max(1) }
    }
}

/// How a crop is placed when an odd number of pixels is cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Centring {
    /// As torchvision and timm.
    RoundToEven,
    /// As transformers.
    Floor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub resize: Resize,
    /// Taken from the centre after resizing. Where it is larger than the photo, it has borders.
    pub crop: Option<Size>,
    pub centring: Centring,
    /// The colour of the borders.
    pub fill: [u8; 3],
}

/// What happens along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Span {
    /// The length of the whole photo, once resized.
    pub resized: usize,
    /// The part of that which is kept.
    pub start: usize,
    pub length: usize,
    /// The border before that part.
    pub margin: usize,
    /// With both borders.
    pub total: usize,
}

impl Span {
    /// The same part, counted from the other end.
    pub fn mirrored(self) -> Self {
        Self { start: self.resized - self.start - self.length, ..self }
    }
}

impl Geometry {
    pub const fn new(resize: Resize, crop: Option<Size>) -> Self {
        Self { resize, crop, centring: Centring::RoundToEven, fill: [0; 3] }
    }

    /// The width and the height of the result, where they do not depend on the photo.
    pub fn sides(&self) -> [Option<usize>; 2] {
        match (self.crop, self.resize) {
            (Some(crop), _) => [Some(crop.width), Some(crop.height)],
            (None, Resize::Stretch { width, height }) => [width, height],
            (None, _) => [None, None],
        }
    }

    /// Across and down, for a photo of this size when upright.
    pub(crate) fn place(&self, photo: Size) -> [Span; 2] {
        let resized = self.resize.apply(photo);
        let crop = self.crop.unwrap_or(resized);
        [(resized.width, crop.width), (resized.height, crop.height)].map(|(resized, total)| {
            let cut = resized.saturating_sub(total);
            let start = cut / 2 + usize::from(self.centring == Centring::RoundToEven && cut % 4 == 3);
            Span { resized, start, length: resized - cut, margin: total.saturating_sub(resized) / 2, total }
        })
    }
}
