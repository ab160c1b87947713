//! Lays the `image` table over what a model's files say, and fits the result to its input.

use infermux_image::{Converter, Geometry, Layout, Levels, Recipe, Resize, Size};
use infermux_model::{
    ChannelOrder, Error, ImageFilter, ImageFit, ImageLayout, ImageSettings, ModelSource, Result, TensorSpec,
    spell_dims,
};
use infermux_tensor::{DataType, cast};

use crate::files::{self, Described, per_channel};

/// The grey of YOLO's borders.
const LETTERBOX_FILL: u8 = 114;

pub struct Preparation<'a> {
    file: Option<Described>,
    table: Option<&'a ImageSettings>,
}

/// `None` if nothing says how photos are prepared for this model.
pub fn find(source: &ModelSource) -> Result<Option<Preparation<'_>>> {
    let table = source.options.image.as_deref();
    let file = match files::read(source) {
        // Such a table stands in for a file that cannot be followed.
        Err(_) if table.is_some_and(|table| table.scale.is_some() && table.fit.is_some()) => None,
        Err(error) => {
            return Err(error.with_hint("describe its photos in an `image` table, with `fit` and `scale`"));
        }
        Ok(file) => file,
    };
    Ok((file.is_some() || table.is_some()).then_some(Preparation { file, table }))
}

impl Preparation<'_> {
    pub fn sets_labels(&self) -> bool {
        self.table.is_some_and(|table| table.labels.is_some())
    }

    pub fn labels(&self) -> &[String] {
        let of_table = self.table.and_then(|table| table.labels.as_deref());
        of_table.or(self.file.as_ref().map(|file| &file.labels[..])).unwrap_or_default()
    }

    pub fn converter(&self, tensor: &TensorSpec) -> Result<(Converter, Layout)> {
        let table = self.table.cloned().unwrap_or_default();
        let file = self.file.as_ref().map(|file| file.recipe);
        let fitted = self.layout(&table, tensor).and_then(|layout| {
            let recipe = Recipe {
                geometry: geometry(&table, file.map(|file| file.geometry), &layout)?,
                filter: table.filter.or(file.map(|file| file.filter)).unwrap_or(ImageFilter::Bilinear),
                levels: levels(&table, file.map(|file| file.levels), tensor.datatype, layout.channels)?,
                order: table.channel_order.or(file.map(|file| file.order)).unwrap_or(ChannelOrder::Rgb),
            };
            let converter = Converter::new(recipe, layout, tensor.datatype);
            Ok((
                converter.map_err(|error| error.with_hint("correct that in the model's `image` table"))?,
                layout,
            ))
        });
        fitted.map_err(|error| error.prefixed(format_args!("tensor '{}': ", tensor.name)))
    }

    fn layout(&self, table: &ImageSettings, tensor: &TensorSpec) -> Result<Layout> {
        // Both libraries put the channels first.
        let assumed = table.layout.or(self.file.as_ref().map(|_| ImageLayout::Nchw));
        let (dims, channels) = (tensor.dims.as_deref(), self.file.as_ref().map_or(3, |file| file.channels));
        let shape = spell_dims(dims.unwrap_or_default());
        match Layout::of(dims, assumed, channels) {
            _ if tensor.datatype == DataType::Bytes => Err(Error::invalid("it holds bytes, and not pixels")),
            Some(layout) if table.layout.is_none_or(|asked| asked == layout.order()) => Ok(layout),
            Some(_) => Err(Error::invalid(format!("its shape {shape} contradicts `layout`"))),
            None if Layout::of(dims, Some(ImageLayout::Nchw), channels).is_some() => {
                Err(Error::invalid(format!("its shape {shape} does not show where the channels are"))
                    .with_hint(r#"set `layout` to "nchw" or "nhwc""#))
            }
            None => {
                Err(Error::invalid(format!("its shape {shape} is not that of an image of 1 or 3 channels")))
            }
        }
    }
}

fn geometry(table: &ImageSettings, file: Option<Geometry>, layout: &Layout) -> Result<Geometry> {
    let fit = table.fit.or(table.resize.map(|_| ImageFit::Crop));
    if table.resize.is_some() && fit != Some(ImageFit::Crop) {
        return Err(Error::invalid(r#"`resize` is for `fit = "crop"`"#));
    }
    if table.fill.is_some() && fit != Some(ImageFit::Letterbox) {
        return Err(Error::invalid(r#"`fill` is for `fit = "letterbox"`"#));
    }
    let own = file.map_or([None; 2], |file| file.sides());
    let [width, height] = match table.size {
        Some([height, width]) => [Some(width), Some(height)],
        None => [layout.sides[0].or(own[0]), layout.sides[1].or(own[1])],
    };
    let size = width.zip(height).map(|(width, height)| Size { width, height });
    match (fit, file, size) {
        (None, Some(file), _) if table.size.is_none() => Ok(file),
        (None, Some(_), _) => {
            Err(Error::invalid("`size` replaces the file's resizing, so it needs `fit` too"))
        }
        (None | Some(ImageFit::Stretch), ..) => Ok(Geometry::new(Resize::Stretch { width, height }, None)),
        (Some(_), _, None) => {
            Err(Error::invalid("its shape leaves the size free").with_hint("set `size = [HEIGHT, WIDTH]`"))
        }
        (Some(ImageFit::Letterbox), _, Some(size)) => {
            let fill = [table.fill.unwrap_or(LETTERBOX_FILL); 3];
            Ok(Geometry { fill, ..Geometry::new(Resize::Within(size), Some(size)) })
        }
        (Some(ImageFit::Crop), _, Some(size)) => match table.resize {
            Some(side) if !(size.width.min(size.height)..=usize::from(u16::MAX)).contains(&side) => {
                Err(Error::invalid(format!(
                    "`resize` is {side}, and must be from the shorter side of {size} to 65535"
                )))
            }
            side => Ok(Geometry::new(Resize::covering(side.map_or(size, Size::square)), Some(size))),
        },
    }
}

fn levels(
    table: &ImageSettings,
    file: Option<Levels>,
    datatype: DataType,
    channels: usize,
) -> Result<Levels> {
    let base = match file {
        // Integers cannot hold a file's fractions, so such a model scales its pixels itself.
        _ if !cast::is_float(datatype) => Levels::RAW,
        Some(levels) => levels,
        None if table.scale.is_some() => Levels::RAW,
        None => {
            return Err(Error::invalid("it takes floats, and nothing says how pixels are scaled")
                .with_hint("set `scale` as in training: [0, 1], [-1, 1] or [0, 255]"));
        }
    };
    let each = |name, given: &Option<Vec<f64>>, base: [f64; 3]| {
        let values = given.as_deref().map_or(Ok(base), |values| per_channel(name, values))?;
        match channels == 1 && values != [values[0]; 3] {
            true => Err(Error::invalid(format!("it has one channel, and `{name}` has three values"))),
            false => Ok(values),
        }
    };
    Ok(Levels {
        scale: table.scale.unwrap_or(base.scale),
        mean: each("mean", &table.mean, base.mean)?,
        std: each("std", &table.std, base.std)?,
    })
}
