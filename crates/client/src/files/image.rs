//! A PNG or JPEG as the pixels that a model's input has room for.

use infermux_tensor::Tensor;
use infermux_tensor::cast::{self, Number};
use resize::px::Gray;
use zune_jpeg::JpegDecoder;
use zune_png::PngDecoder;
use zune_png::zune_core::bytestream::ZCursor;
use zune_png::zune_core::options::DecoderOptions;

use crate::error::{Context, fail};
use crate::{Result, Spec};

const PNG: &[u8] = b"\x89PNG";
const JPEG: &[u8] = b"\xff\xd8\xff";
const MAX_SIDE: usize = 16_384;
const IMAGENET: [(f32, f32); 3] = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)];

/// What 0 to 255 become in an input of floats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Pixels {
    #[default]
    Unit,
    Signed,
    Raw,
    Imagenet,
}

impl Pixels {
    fn scale(self, value: f32, channel: usize) -> f32 {
        match self {
            Self::Unit => value / 255.0,
            Self::Signed => value / 127.5 - 1.0,
            Self::Raw => value,
            Self::Imagenet => (value / 255.0 - IMAGENET[channel].0) / IMAGENET[channel].1,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Unit => "from 0 to 1",
            Self::Signed => "from -1 to 1",
            Self::Raw => "from 0 to 255",
            Self::Imagenet => "normalised as for ImageNet",
        }
    }
}

pub fn is_image(file: &[u8]) -> bool {
    file.starts_with(PNG) || file.starts_with(JPEG)
}

pub fn read(file: &[u8], spec: &Spec, pixels: Pixels, notes: &mut Vec<String>) -> Result<Tensor> {
    let image = Image::decode(file)?;
    let Layout { channels, channels_first, width, height, shape } = Layout::of(spec, image.size())?;
    let planes: Vec<_> = (0..channels)
        .map(|channel| image.resized((channels == 3).then_some(channel), width, height))
        .collect::<Result<_>>()?;

    let is_float = cast::is_float(spec.datatype);
    let pixels = if is_float { pixels } else { Pixels::Raw };
    let (colour, scale) = (if channels == 3 { "RGB" } else { "grey" }, pixels.describe());
    notes.push(format!("images are sent as {width}x{height} {colour}, {scale}; see `--pixels`"));
    let area = width * height;
    let element = |index: usize| {
        let (channel, place) =
            if channels_first { (index / area, index % area) } else { (index % channels, index / channels) };
        let value = pixels.scale(planes[channel][place].value(), channel);
        Number::Float(if is_float { value } else { value.round() }.into())
    };
    Ok(cast::tensor(spec.datatype, &shape, (0..area * channels).map(element))?)
}

struct Layout {
    channels: usize,
    channels_first: bool,
    width: usize,
    height: usize,
    shape: Vec<usize>,
}

impl Layout {
    /// Sides that the input leaves free are the image's own.
    fn of(spec: &Spec, own: (usize, usize)) -> Result<Self> {
        let (channels, channels_first, height, width) = match *spec.shape.as_slice() {
            [_, height, width, Some(channels @ (1 | 3))] | [height, width, Some(channels @ (1 | 3))] => {
                (channels, false, height, width)
            }
            [_, Some(channels @ (1 | 3)), height, width] | [Some(channels @ 3), height, width] => {
                (channels, true, height, width)
            }
            [None | Some(1), height, width] => (1, true, height, width),
            [None | Some(1), Some(area)] if area.isqrt().pow(2) == area => {
                (1, true, Some(area.isqrt()), Some(area.isqrt()))
            }
            _ => fail!("input {spec} is not shaped like an image of 1 or 3 channels"),
        };
        let (width, height) = (width.unwrap_or(own.0), height.unwrap_or(own.1));
        if width.max(height) > MAX_SIDE {
            fail!("input {spec} has a side of more than {MAX_SIDE} pixels");
        }
        let sides = if channels_first { [channels, height, width] } else { [height, width, channels] };
        let shape = match spec.shape.len() {
            2 => vec![1, width * height],
            3 => sides.to_vec(),
            _ => [&[1], &sides[..]].concat(),
        };
        Ok(Self { channels, channels_first, width, height, shape })
    }
}

struct Image {
    /// Grey or RGB, each perhaps with an alpha that is ignored.
    samples: Vec<u8>,
    width: usize,
    height: usize,
    /// The EXIF orientation tag.
    orientation: u32,
}

impl Image {
    fn decode(file: &[u8]) -> Result<Self> {
        let options = DecoderOptions::default().set_max_width(MAX_SIDE).set_max_height(MAX_SIDE);
        let (samples, size, exif) = if file.starts_with(PNG) {
            let mut decoder =
                PngDecoder::new_with_options(ZCursor::new(file), options.png_set_strip_to_8bit(true));
            (decoder.decode_raw().context("it is not a whole PNG")?, decoder.dimensions(), None)
        } else {
            let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options);
            (
                decoder.decode().context("it is not a whole JPEG")?,
                decoder.dimensions(),
                decoder.exif().cloned(),
            )
        };
        let (width, height) = size.unwrap_or_default();
        if width * height == 0 || samples.len() < width * height {
            fail!("it has no pixels");
        }
        let exif = exif.and_then(|raw| exif::Reader::new().read_raw(raw).ok());
        let orientation =
            exif.and_then(|it| it.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0));
        Ok(Self { samples, width, height, orientation: orientation.unwrap_or(1) })
    }

    /// Width and height when upright.
    fn size(&self) -> (usize, usize) {
        if matches!(self.orientation, 5..=8) { (self.height, self.width) } else { (self.width, self.height) }
    }

    /// One channel of the upright image, or with none its brightness.
    fn sample(&self, x: usize, y: usize, channel: Option<usize>) -> u8 {
        let (x, y) = if matches!(self.orientation, 5..=8) { (y, x) } else { (x, y) };
        let x = if matches!(self.orientation, 2 | 3 | 7 | 8) { self.width - 1 - x } else { x };
        let y = if matches!(self.orientation, 3 | 4 | 6 | 7) { self.height - 1 - y } else { y };
        let depth = self.samples.len() / (self.width * self.height);
        let pixel = &self.samples[(y * self.width + x) * depth..][..depth];
        match (pixel, channel) {
            ([_, _, _, ..], Some(channel)) => pixel[channel],
            (&[red, green, blue, ..], None) => {
                (0.299 * f32::from(red) + 0.587 * f32::from(green) + 0.114 * f32::from(blue)).round() as u8
            }
            _ => pixel[0],
        }
    }

    fn resized(&self, channel: Option<usize>, width: usize, height: usize) -> Result<Vec<Gray<f32>>> {
        let (own_width, own_height) = self.size();
        let sample =
            |index: usize| Gray::new(self.sample(index % own_width, index / own_width, channel).into());
        let source: Vec<Gray<f32>> = (0..own_width * own_height).map(sample).collect();
        let mut plane = vec![Gray::new(0.0); width * height];
        resize::new(own_width, own_height, width, height, resize::Pixel::GrayF32, resize::Type::Triangle)
            .and_then(|mut resizer| resizer.resize(&source, &mut plane))
            .context("it cannot be resized")?;
        Ok(plane)
    }
}
