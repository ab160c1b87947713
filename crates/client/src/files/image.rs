//! A photo as the pixels that a model's input has room for, where the server does not take the file itself.

use infermux_image::{ChannelOrder, Converter, Geometry, ImageFilter, Layout, Levels, Recipe, Resize};
use infermux_tensor::{Tensor, cast};

use crate::error::fail;
use crate::{Result, Spec};

/// What 0 to 255 become in an input of floats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pixels {
    Unit,
    Signed,
    Raw,
    Imagenet,
}

impl Pixels {
    /// With the words for it.
    fn levels(self) -> (Levels, &'static str) {
        match self {
            Self::Unit => (Levels::UNIT, "from 0 to 1"),
            Self::Signed => (Levels { scale: [-1.0, 1.0], ..Levels::UNIT }, "from -1 to 1"),
            Self::Raw => (Levels::RAW, "from 0 to 255"),
            Self::Imagenet => (Levels::IMAGENET, "normalised as for ImageNet"),
        }
    }
}

pub fn read(file: &[u8], spec: &Spec, pixels: Option<Pixels>, notes: &mut Vec<String>) -> Result<Tensor> {
    let Some(layout) = Layout::of(Some(&spec.dims()), None, 3) else {
        fail!("input {spec} is not shaped like an image of 1 or 3 channels");
    };
    let is_float = cast::is_float(spec.datatype);
    let (levels, scale) = if is_float { pixels.unwrap_or(Pixels::Unit) } else { Pixels::Raw }.levels();
    let [width, height] = layout.sides;
    let geometry = Geometry::new(Resize::Stretch { width, height }, None);
    let recipe = Recipe { geometry, filter: ImageFilter::Bilinear, levels, order: ChannelOrder::Rgb };
    let tensor = match Converter::new(recipe, layout, spec.datatype).and_then(|it| it.convert(file)) {
        Ok(tensor) => tensor,
        Err(error) => fail!("{}", error.message()),
    };

    let size = width.zip(height).map(|(width, height)| format!("stretched to {width}x{height}, "));
    let (size, colour) = (size.unwrap_or_default(), if layout.channels == 3 { "RGB" } else { "grey" });
    notes.push(match pixels {
        None if is_float => format!(
            "the model does not say how it takes photos, so this is assumed: {size}{colour}, {scale}. If it was \
             trained otherwise, its answers are wrong. Set `scale`, `mean` and `std` under \
             `[models.NAME.image]` in the server's settings file, or choose with `--pixels`"
        ),
        _ => format!("photos are sent {size}{colour}, {scale}"),
    });
    Ok(tensor)
}
