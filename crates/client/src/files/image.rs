//! A photo as the pixels that a model's input has room for, where the server does not take the file itself.

use infermux_image::{Layout, Scaling};
use infermux_tensor::{Tensor, cast};

use crate::error::fail;
use crate::{Result, Spec};

pub fn read(file: &[u8], spec: &Spec, pixels: Option<Scaling>, notes: &mut Vec<String>) -> Result<Tensor> {
    let Some(layout) = Layout::of(Some(&spec.dims()), None, 3) else {
        fail!("input {spec} is not shaped like an image of 1 or 3 channels");
    };
    let is_float = cast::is_float(spec.datatype);
    let scaling = if is_float { pixels.unwrap_or(Scaling::Unit) } else { Scaling::Raw };
    let tensor = match scaling.converter(layout, spec.datatype).and_then(|it| it.convert(file)) {
        Ok(tensor) => tensor,
        Err(error) => fail!("{}", error.message()),
    };

    let scale = match scaling {
        Scaling::Unit => "from 0 to 1",
        Scaling::Signed => "from -1 to 1",
        Scaling::Raw => "from 0 to 255",
        Scaling::Imagenet => "normalised as for ImageNet",
    };
    let [width, height] = layout.sides;
    let size = width.zip(height).map(|(width, height)| format!("stretched to {width}x{height}, "));
    let (size, colour) = (size.unwrap_or_default(), if layout.channels == 3 { "RGB" } else { "grey" });
    notes.push(match pixels {
        None if is_float => format!(
            "the model does not say how it takes photos, so this is assumed: {size}{colour}, {scale}. If it was \
             trained otherwise, its answers are wrong. Set `fit`, `scale`, `mean` and `std` under \
             `[models.NAME.image]` in the server's settings file, or choose with `--pixels`"
        ),
        _ => format!("photos are sent {size}{colour}, {scale}"),
    });
    Ok(tensor)
}
