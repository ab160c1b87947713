//! The `image` table of a model's settings. Each field overrides what the model's own files say.

use serde::Deserialize;

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImageSettings {
    /// Height and width, for an input that leaves them free.
    pub size: Option<[usize; 2]>,
    pub fit: Option<ImageFit>,
    /// The length of the shorter side before a crop.
    pub resize: Option<usize>,
    /// The level of a letterbox's borders.
    pub fill: Option<u8>,
    pub filter: Option<ImageFilter>,
    /// What the levels 0 and 255 become, before `mean` and `std` apply.
    pub scale: Option<[f64; 2]>,
    pub mean: Option<Vec<f64>>,
    pub std: Option<Vec<f64>>,
    pub layout: Option<ImageLayout>,
    pub channel_order: Option<ChannelOrder>,
    pub labels: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageFit {
    Stretch,
    Crop,
    Letterbox,
}

/// As in Pillow: all but `Nearest` widen with the reduction, and so antialias.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageFilter {
    Nearest,
    Box,
    Bilinear,
    Hamming,
    Bicubic,
    Lanczos,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageLayout {
    Nchw,
    Nhwc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChannelOrder {
    Rgb,
    Bgr,
}
