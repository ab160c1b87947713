//! timm's `config.json`, read as its `create_transform` does for evaluation.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use infermux_image::{Geometry, Levels, Recipe, Resize, Size};
use infermux_model::{ChannelOrder, Error, ImageFilter, Result};
use serde_json::Value;

use super::{Described, channel_field, field, labels};

const DEFAULT_CROP_FRACTION: f64 = 0.875;

/// Older files have them at the top.
pub fn settings(config: &Value) -> Option<&Value> {
    let is_old = config["architecture"].is_string() && config["input_size"].is_array();
    config.get("pretrained_cfg").filter(|it| it.is_object()).or(is_old.then_some(config))
}

pub fn describe(config: &Value) -> Result<Option<Described>> {
    let Some(settings) = settings(config) else { return Ok(None) };
    let input_size = field::<[NonZeroU16; 3]>(settings, "input_size")?;
    let [channels, height, width] = input_size.map_or([3, 224, 224], |it| it.map(|it| usize::from(it.get())));
    let fraction = field(settings, "crop_pct")?.unwrap_or(DEFAULT_CROP_FRACTION);
    if !(0.01..=100.0).contains(&fraction) {
        return Err(Error::invalid(format!("`crop_pct` is {fraction}, and must be from 0.01 to 100")));
    }
    let levels = Levels {
        mean: channel_field(settings, "mean")?.unwrap_or(Levels::IMAGENET.mean),
        std: channel_field(settings, "std")?.unwrap_or(Levels::IMAGENET.std),
        ..Levels::UNIT
    };
    let enlarged = |side: usize| ((side as f64 / fraction) as usize).max(1);
    let (crop, resized) =
        (Some(Size { width, height }), Size { width: enlarged(width), height: enlarged(height) });
    let geometry = match field(settings, "crop_mode")?.unwrap_or("center") {
        "center" => Geometry::new(Resize::covering(resized), crop),
        "squash" => Geometry::new(Resize::exactly(resized), crop),
        "border" => {
            let fill = levels.mean.map(|mean| (255.0 * mean).round_ties_even() as u8);
            Geometry { fill, ..Geometry::new(Resize::Within(resized), crop) }
        }
        other => return Err(Error::invalid(format!("`crop_mode` '{other:.40}' is not supported"))),
    };
    let filter = field(settings, "interpolation")?.unwrap_or(ImageFilter::Bicubic);
    let recipe = Recipe { geometry, filter, levels, order: ChannelOrder::Rgb };

    let mut names =
        labels(config, if config.get("label_names").is_some() { "label_names" } else { "labels" })?;
    let descriptions: BTreeMap<String, Value> = field(config, "label_descriptions")?.unwrap_or_default();
    for name in &mut names {
        if let Some(description) = descriptions.get(name).and_then(Value::as_str) {
            *name = description.into();
        }
    }
    Ok(Some(Described { recipe, channels, labels: names }))
}
