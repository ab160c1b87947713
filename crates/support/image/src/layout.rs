//! How an input's shape holds a photo.

use infermux_model::ImageLayout;

use crate::Size;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    /// 1 or 3.
    pub channels: usize,
    /// Width and height, where the input fixes them.
    pub sides: [Option<usize>; 2],
    pub(crate) is_planar: bool,
    form: Form,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Rows, and three more dimensions.
    Batch,
    /// The three alone.
    Single,
    /// Rows, height and width.
    Grey,
    /// Rows, and the pixels of a grey square.
    Flat,
}

impl Layout {
    /// `None` if `dims` are not an image's. Where they do not show where the channels are, `assumed` decides,
    /// and where they do not show how many there are, `channels` does.
    pub fn of(dims: Option<&[i64]>, assumed: Option<ImageLayout>, channels: usize) -> Option<Self> {
        let (form, [first, middle, last]) = match *dims.unwrap_or(&[-1; 4]) {
            [_, first, middle, last] => (Form::Batch, [first, middle, last]),
            [first, middle, last @ (1 | 3)] | [first @ 3, middle, last] => {
                (Form::Single, [first, middle, last])
            }
            [-1 | 1, height, width] => (Form::Grey, [1, height, width]),
            [-1 | 1, area @ (4..)] if area.isqrt().pow(2) == area => {
                (Form::Flat, [1, area.isqrt(), area.isqrt()])
            }
            _ => return None,
        };
        let is_planar = match (first, last) {
            _ if matches!(form, Form::Grey | Form::Flat) => true,
            (1 | 3, 1 | 3) => assumed == Some(ImageLayout::Nchw),
            (1 | 3, _) => true,
            (_, 1 | 3) => false,
            (-1, 5..) => true,
            (5.., -1) => false,
            _ => assumed? == ImageLayout::Nchw,
        };
        let (own, height, width) = if is_planar { (first, middle, last) } else { (last, first, middle) };
        let [own, height, width] = [own, height, width].map(|dim| usize::try_from(dim).ok());
        let channels = own.unwrap_or(channels);
        matches!(channels, 1 | 3).then_some(Self { channels, sides: [width, height], is_planar, form })
    }

    pub fn order(&self) -> ImageLayout {
        if self.is_planar { ImageLayout::Nchw } else { ImageLayout::Nhwc }
    }

    /// Whether the first dimension counts photos.
    pub fn has_rows(&self) -> bool {
        self.form != Form::Single
    }

    /// Of one photo.
    pub(crate) fn shape(&self, Size { width, height }: Size) -> Vec<usize> {
        let sides =
            if self.is_planar { [self.channels, height, width] } else { [height, width, self.channels] };
        match self.form {
            Form::Batch => [&[1], &sides[..]].concat(),
            Form::Single | Form::Grey => sides.to_vec(),
            Form::Flat => vec![1, width * height],
        }
    }
}
