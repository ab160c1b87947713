//! From a file to a tensor.

use std::panic::{AssertUnwindSafe, catch_unwind};

use infermux_model::{ChannelOrder, Error, ImageFilter, Picture, Result};
use infermux_system::memory::Reservation;
use infermux_tensor::cast::Number;
use infermux_tensor::{DataType, Tensor};

use crate::resample::Resampling;
use crate::{Geometry, Layout, MAX_INPUT_PIXELS, MAX_SIDE, Resize, Size, decode};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recipe {
    pub geometry: Geometry,
    pub filter: ImageFilter,
    pub levels: Levels,
    pub order: ChannelOrder,
}

/// What a pixel's levels become: `(scaled - mean) / std`, with the channels in the model's order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Levels {
    /// What 0 and 255 are scaled to.
    pub scale: [f64; 2],
    pub mean: [f64; 3],
    pub std: [f64; 3],
}

impl Levels {
    pub const RAW: Self = Self { scale: [0.0, 255.0], mean: [0.0; 3], std: [1.0; 3] };
    pub const UNIT: Self = Self { scale: [0.0, 1.0], ..Self::RAW };
    pub const IMAGENET: Self = Self { mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225], ..Self::UNIT };

    fn value(&self, channel: usize, level: u8) -> f64 {
        let [low, high] = self.scale;
        (low + f64::from(level) * (high - low) / 255.0 - self.mean[channel]) / self.std[channel]
    }
}

pub struct Converter {
    recipe: Recipe,
    layout: Layout,
    datatype: DataType,
    element_bytes: usize,
    /// For each channel, the element that each of the 256 levels becomes.
    elements: Vec<u8>,
}

/// A photo that has the input's size, and still its own levels.
struct Fitted {
    rgb: Vec<u8>,
    size: Size,
    /// Of the file, when upright.
    original: Size,
    background: Option<u8>,
    _room: Reservation,
}

impl Converter {
    /// Fails if what `recipe` makes is not what an input of this layout and datatype takes.
    pub fn new(recipe: Recipe, layout: Layout, datatype: DataType) -> Result<Self> {
        let sides = recipe.geometry.sides();
        if sides.iter().zip(layout.sides).any(|(&made, taken)| taken.is_some() && made != taken) {
            let spell = |sides: [Option<usize>; 2]| {
                sides.map(|side| side.map_or("any".into(), |side| side.to_string())).join(" by ")
            };
            let (made, taken) = (spell(sides), spell(layout.sides));
            return Err(Error::invalid(format!(
                "photos would be {made} pixels, and the input takes {taken}"
            )));
        }
        let [width, height] = sides.map(|side| side.unwrap_or(1));
        check_input(Size { width, height })?;
        let mut elements = Vec::new();
        for (channel, level) in
            (0..layout.channels).flat_map(|channel| (0..=255).map(move |it| (channel, it)))
        {
            let value = recipe.levels.value(channel, level);
            if !value.is_finite() || Number::Float(value).push(datatype, &mut elements).is_err() {
                let message =
                    format!("a level of {level} would become {value}, which is no value for {datatype}");
                return Err(Error::invalid(message));
            }
        }
        let element_bytes = elements.len() / (256 * layout.channels);
        Ok(Self { recipe, layout, datatype, element_bytes, elements })
    }

    /// The size of each tensor, if it does not depend on the photo.
    pub fn tensor_bytes(&self) -> Option<usize> {
        let [width, height] = self.recipe.geometry.sides();
        Some(self.bytes_for(Size { width: width?, height: height? }))
    }

    fn bytes_for(&self, size: Size) -> usize {
        size.area() * self.layout.channels * self.element_bytes
    }

    /// One photo, as a batch of one if the layout has rows. It blocks.
    pub fn convert(&self, file: &[u8]) -> Result<Tensor> {
        let fitted = self.fit(file)?;
        let pixels = fitted.rgb.as_chunks().0;
        let data = match self.element_bytes {
            1 => self.write::<1>(pixels),
            2 => self.write::<2>(pixels),
            4 => self.write::<4>(pixels),
            _ => self.write::<8>(pixels),
        };
        Ok(Tensor::new(self.datatype, &self.layout.shape(fitted.size), data)?)
    }

    /// The very pixels that [`Self::convert`] scales. It blocks.
    pub fn picture(&self, file: &[u8]) -> Result<Picture> {
        let mut fitted = self.fit(file)?;
        if self.layout.channels == 1 {
            fitted.rgb.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = [brightness(*pixel); 3]);
        }
        let (Size { width, height }, steps) = (fitted.size, self.steps(&fitted));
        Ok(Picture { width, height, rgb: fitted.rgb, steps })
    }

    fn steps(&self, &Fitted { size, original, background, .. }: &Fitted) -> Vec<String> {
        let Recipe { geometry, levels: Levels { scale: [low, high], mean, std }, order, .. } = self.recipe;
        let [x, y] = geometry.place(original);
        let resized = Size { width: x.resized, height: y.resized };
        let kept = Size { width: x.length, height: y.length };
        let verb = if matches!(geometry.resize, Resize::Stretch { .. }) { "stretched" } else { "resized" };
        let colours = match order {
            _ if self.layout.channels == 1 => "grey",
            ChannelOrder::Rgb => "RGB",
            ChannelOrder::Bgr => "BGR",
        };
        let each = |values: [f64; 3]| {
            Vec::from_iter(values[..self.layout.channels].iter().map(|it| (*it as f32).to_string()))
                .join(", ")
        };
        let steps = [
            Some(original.to_string()),
            background.map(|level| format!("laid on {}", if level == 0 { "black" } else { "white" })),
            (resized != original).then(|| format!("{verb} to {resized}")),
            (kept != resized).then(|| format!("cropped to {kept}")),
            (size != kept).then(|| format!("bordered to {size}")),
            Some(format!("{colours} from {} to {}", low as f32, high as f32)),
            (mean != [0.0; 3]).then(|| format!("less {}", each(mean))),
            (std != [1.0; 3]).then(|| format!("divided by {}", each(std))),
        ];
        steps.into_iter().flatten().collect()
    }

    fn fit(&self, file: &[u8]) -> Result<Fitted> {
        // A decoder that panics on a damaged file fails that file alone.
        catch_unwind(AssertUnwindSafe(|| self.fit_unguarded(file)))
            .unwrap_or_else(|_| Err(decode::damaged("image", "its decoder could not go on")))
    }

    fn fit_unguarded(&self, file: &[u8]) -> Result<Fitted> {
        let Recipe { geometry, filter, .. } = self.recipe;
        let mut photo = decode::open(file)?;
        let (stored, orientation) = (photo.size(), photo.orientation());
        let upright = if orientation.is_transposed { stored.transposed() } else { stored };
        let resampling = Resampling::new(stored, orientation, geometry.place(upright), filter);
        let size = resampling.size();
        check_input(size)?;
        let reduction = photo.reduce(resampling.most_reduction());
        let room =
            Reservation::new(photo.memory() + resampling.memory(reduction) + self.bytes_for(size), [])?;
        let pixels = photo.decode()?;
        let rgb = resampling.run(&pixels, geometry.fill)?;
        Ok(Fitted { rgb, size, original: upright, background: pixels.background, _room: room })
    }

    fn write<const N: usize>(&self, pixels: &[[u8; 3]]) -> Vec<u8> {
        let tables: &[[[u8; N]; 256]] = self.elements.as_chunks::<N>().0.as_chunks().0;
        let sources = if self.recipe.order == ChannelOrder::Bgr { [2, 1, 0] } else { [0, 1, 2] };
        let mut out: Vec<[u8; N]> = Vec::with_capacity(pixels.len() * tables.len());
        if let [table] = tables {
            out.extend(pixels.iter().map(|&pixel| table[usize::from(brightness(pixel))]));
        } else if self.layout.is_planar {
            for (table, source) in tables.iter().zip(sources) {
                out.extend(pixels.iter().map(|pixel| table[usize::from(pixel[source])]));
            }
        } else {
            let element =
                |pixel: &[u8; 3], channel: usize| tables[channel][usize::from(pixel[sources[channel]])];
            out.extend(pixels.iter().flat_map(|pixel| [0, 1, 2].map(|channel| element(pixel, channel))));
        }
        out.into_flattened()
    }
}

fn check_input(size: Size) -> Result<()> {
    if size.is_within(MAX_INPUT_PIXELS) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the model would get {size} pixels, and the limits are 1 to {MAX_INPUT_PIXELS} in all and {MAX_SIDE} on a side"
    )))
}

/// By ITU-R 601, in 16 bits of fraction.
fn brightness(pixel: [u8; 3]) -> u8 {
    let [red, green, blue] = pixel.map(u32::from);
    ((19_595 * red + 38_470 * green + 7_471 * blue + (1 << 15)) >> 16) as u8
}
