//! Photos for a model that does not say how it takes them. The sender says how their levels are scaled.

use infermux_model::{ChannelOrder, ImageFilter, Result};
use infermux_tensor::{DataType, cast};

use crate::{Converter, Geometry, Layout, Levels, Recipe, Resize};

/// What 0 to 255 become in an input of floats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    Unit,
    Signed,
    Raw,
    Imagenet,
}

impl Scaling {
    /// As a flag or a URL spells each.
    pub const NAMES: [(&str, Self); 4] =
        [("unit", Self::Unit), ("signed", Self::Signed), ("raw", Self::Raw), ("imagenet", Self::Imagenet)];

    /// It stretches a photo to the input's size. An input of integers gets 0 to 255.
    pub fn converter(self, layout: Layout, datatype: DataType) -> Result<Converter> {
        let levels = match self {
            _ if !cast::is_float(datatype) => Levels::RAW,
            Self::Unit => Levels::UNIT,
            Self::Signed => Levels { scale: [-1.0, 1.0], ..Levels::UNIT },
            Self::Raw => Levels::RAW,
            Self::Imagenet => Levels::IMAGENET,
        };
        let [width, height] = layout.sides;
        let geometry = Geometry::new(Resize::Stretch { width, height }, None);
        let recipe = Recipe { geometry, filter: ImageFilter::Bilinear, levels, order: ChannelOrder::Rgb };
        Converter::new(recipe, layout, datatype)
    }
}
