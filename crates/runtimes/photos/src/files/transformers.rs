//! Hugging Face's `preprocessor_config.json`.
//!
//! The same fields mean different steps to different processors, and each has defaults of its own. So only the
//! processors listed here are followed, and any other is refused.

use std::num::NonZeroU16;

use infermux_image::{Centring, Geometry, Levels, Recipe, Resize, Size};
use infermux_model::ImageFilter::{self, Bicubic, Bilinear};
use infermux_model::{ChannelOrder, Error, Result};
use serde_json::Value;

use super::{Described, channel_field, field, labels};

/// By Pillow's numbers.
const FILTERS: [ImageFilter; 6] =
    [ImageFilter::Nearest, ImageFilter::Lanczos, Bilinear, Bicubic, ImageFilter::Box, ImageFilter::Hamming];
const HALVES: Levels = Levels { mean: [0.5; 3], std: [0.5; 3], ..Levels::UNIT };
const OPENAI: Levels = Levels {
    mean: [0.48145466, 0.4578275, 0.40821073],
    std: [0.26862954, 0.26130258, 0.27577711],
    ..Levels::UNIT
};
/// From this size on, ConvNeXt's processor stretches a photo and does not crop it.
const CONVNEXT_STRETCHES_FROM: usize = 384;

/// A processor's defaults.
#[derive(Clone, Copy)]
struct Processor {
    /// Whether a lone number as `size` is a square's side, and not a photo's shorter side.
    is_square: bool,
    resize: Resize,
    crop_side: usize,
    crops: bool,
    filter: ImageFilter,
    levels: Levels,
    normalises: bool,
}

const fn square(side: usize) -> Resize {
    Resize::exactly(Size::square(side))
}

const fn shorter(side: usize) -> Resize {
    Resize::ShorterSide { side, longest: None }
}

/// `kind` is the start of its class's name, in lower case.
fn processor(kind: &str) -> Option<Processor> {
    let vit = Processor {
        is_square: true,
        resize: square(224),
        crop_side: 224,
        crops: false,
        filter: Bilinear,
        levels: HALVES,
        normalises: true,
    };
    let bicubic = Processor { filter: Bicubic, ..vit };
    let cropping = Processor { is_square: false, resize: shorter(224), crops: true, ..bicubic };
    let imagenet = Processor { levels: Levels::IMAGENET, ..vit };
    let detr = Processor { is_square: false, ..imagenet };
    Some(match kind {
        "vit" => vit,
        "beit" => bicubic,
        "deit" => Processor { resize: square(256), crops: true, ..bicubic },
        "blip" => Processor { resize: square(384), levels: OPENAI, ..bicubic },
        "siglip" => Processor { is_square: false, ..bicubic },
        "bit" | "clip" | "chineseclip" => Processor { levels: OPENAI, ..cropping },
        "convnext" => Processor { resize: shorter(384), crops: false, ..cropping },
        "mobilenetv1" | "mobilenetv2" => Processor { resize: shorter(256), filter: Bilinear, ..cropping },
        "mobilevit" => Processor { crop_side: 256, ..cropping },
        "pvt" => Processor { filter: Bicubic, ..imagenet },
        "segformer" => Processor { resize: square(512), ..imagenet },
        "detr" => Processor { resize: Resize::ShorterSide { side: 800, longest: Some(1333) }, ..detr },
        "rtdetr" => Processor { resize: square(640), normalises: false, ..detr },
        _ => return None,
    })
}

/// The name of the file's processor or, in an old file that has none, of the one for the model's type.
fn processor_name<'a>(file: &'a Value, config: &'a Value) -> &'a str {
    let named = file["image_processor_type"].as_str().or(file["feature_extractor_type"].as_str());
    named.unwrap_or_else(|| match config["model_type"].as_str().unwrap_or_default() {
        "resnet" | "regnet" | "cvt" | "convnextv2" => "convnext",
        "swin" | "swinv2" | "vit_mae" | "vit_msn" => "vit",
        "dinov2" => "bit",
        other => other,
    })
}

pub fn describe(file: &Value, config: &Value) -> Result<Option<Described>> {
    if ["image_processor_type", "image_mean", "size", "do_resize"].iter().all(|key| file.get(key).is_none()) {
        return Ok(None);
    }
    let name = processor_name(file, config);
    let kind = ["ImageProcessor", "FeatureExtractor"].iter().find_map(|suffix| name.split_once(suffix));
    let kind = kind.map_or(name, |(kind, _)| kind).to_lowercase().replace('_', "");
    let defaults = processor(&kind).ok_or_else(|| match name {
        "" => Error::invalid("it names no `image_processor_type`"),
        _ => Error::invalid(format!("the steps of the processor '{name:.80}' are not known")),
    })?;
    let flag = |name, default| field(file, name).map(|flag| flag.unwrap_or(default));
    if flag("do_pad", kind == "detr")? && (!file["pad_size"].is_null() || !file["size_divisor"].is_null()) {
        return Err(Error::invalid("padding to a set size is not supported"));
    }

    let is_square = flag("default_to_square", defaults.is_square)?;
    let mut resize = size(file, "size", is_square)?.unwrap_or(defaults.resize);
    if kind == "clip"
        && flag("use_square_size", false)?
        && let Resize::ShorterSide { side, .. } = resize
    {
        resize = square(side);
    }
    if let (Resize::ShorterSide { side, longest: None }, true) =
        (resize, kind == "detr" && file["size"].is_number())
    {
        resize = Resize::ShorterSide { side, longest: Some(length(file, "max_size")?.unwrap_or(1333)) };
    }
    let mut crop = match size(file, "crop_size", true)?.unwrap_or(square(defaults.crop_side)) {
        _ if !flag("do_center_crop", defaults.crops)? => None,
        Resize::Stretch { width: Some(width), height: Some(height) } => Some(Size { width, height }),
        _ => return Err(Error::invalid("`crop_size` needs a `height` and a `width`")),
    };
    if !flag("do_resize", true)? {
        resize = Resize::NONE;
    } else if kind == "convnext" {
        let Resize::ShorterSide { side, .. } = resize else {
            return Err(Error::invalid("`size` needs a `shortest_edge`"));
        };
        let fraction = field(file, "crop_pct")?.unwrap_or(0.875);
        (resize, crop) = match side < CONVNEXT_STRETCHES_FROM {
            _ if crop.is_some() || !(0.01..=100.0).contains(&fraction) => {
                return Err(Error::invalid(
                    "its crop needs a `crop_pct` from 0.01 to 100, and no `do_center_crop`",
                ));
            }
            true => (shorter((side as f64 / fraction) as usize), Some(Size::square(side))),
            false => (square(side), None),
        };
    }

    let filter = match field::<usize>(file, "resample")? {
        None => defaults.filter,
        Some(number) => {
            *FILTERS.get(number).ok_or_else(|| Error::invalid("`resample` must be from 0 to 5"))?
        }
    };
    let mut levels = Levels::RAW;
    if flag("do_rescale", true)? {
        levels.scale[1] = field::<f64>(file, "rescale_factor")?.map_or(1.0, |factor| 255.0 * factor);
    }
    // MobileViT's processor never normalises, whatever its file says.
    if flag("do_normalize", defaults.normalises)? && kind != "mobilevit" {
        levels.mean = channel_field(file, "image_mean")?.unwrap_or(defaults.levels.mean);
        levels.std = channel_field(file, "image_std")?.unwrap_or(defaults.levels.std);
    }
    let is_bgr = kind == "mobilevit" && flag("do_flip_channel_order", true)?;
    let recipe = Recipe {
        geometry: Geometry { centring: Centring::Floor, ..Geometry::new(resize, crop) },
        filter,
        levels,
        order: if is_bgr { ChannelOrder::Bgr } else { ChannelOrder::Rgb },
    };
    let channels = if config["num_channels"] == 1 { 1 } else { 3 };
    Ok(Some(Described { recipe, channels, labels: labels(config, "id2label")? }))
}

fn length(object: &Value, name: &str) -> Result<Option<usize>> {
    Ok(field::<NonZeroU16>(object, name)?.map(|length| length.get().into()))
}

/// A number, `[height, width]`, or an object that names its lengths.
fn size(file: &Value, name: &str, is_square: bool) -> Result<Option<Resize>> {
    let exactly = |height, width| Resize::exactly(Size { width, height });
    let lengths = &file[name];
    Ok(match lengths {
        Value::Object(_) => {
            let [side, longest, height, width] =
                ["shortest_edge", "longest_edge", "height", "width"].map(|key| length(lengths, key));
            match (side?, height?.zip(width?)) {
                (Some(side), _) => Some(Resize::ShorterSide { side, longest: longest? }),
                (None, Some((height, width))) => Some(exactly(height, width)),
                _ => {
                    return Err(Error::invalid(format!(
                        "`{name}` needs a `shortest_edge`, or a `height` and a `width`"
                    )));
                }
            }
        }
        Value::Array(_) => field::<[NonZeroU16; 2]>(file, name)?
            .map(|[height, width]| exactly(height.get().into(), width.get().into())),
        _ => length(file, name)?.map(if is_square { square } else { shorter }),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn resize_of(kind: &str, mut file: Value) -> Option<Resize> {
        file["image_processor_type"] = format!("{kind}ImageProcessor").into();
        Some(describe(&file, &Value::Null).ok()??.recipe.geometry.resize)
    }

    #[test]
    fn a_file_may_say_whether_one_length_is_a_squares() {
        assert_eq!(resize_of("CLIP", json!({"size": 64})), Some(shorter(64)));
        assert_eq!(resize_of("CLIP", json!({"use_square_size": true})), Some(square(224)));
        assert_eq!(resize_of("CLIP", json!({"size": 64, "default_to_square": true})), Some(square(64)));
        assert_eq!(resize_of("ViT", json!({"size": 64, "default_to_square": false})), Some(shorter(64)));
    }

    #[test]
    fn padding_is_refused_where_it_is_the_processors_default() {
        let file = json!({"pad_size": {"height": 1333, "width": 1333}});
        assert_eq!(resize_of("Detr", file.clone()), None);
        assert_eq!(resize_of("RTDetr", file), Some(square(640)));
    }
}
