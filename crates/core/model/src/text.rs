//! Models that take text: what front ends know of one, and what its settings may say.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::Deserialize;

/// Its signatures are found by name. `embed`, `rerank` and `classify` are the tasks', every such model
/// has `tokenize`, and an embedder may have `embed_ids`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TextInfo {
    pub task: TextTask,
    /// `OWNER/NAME`, if it came from the Hugging Face hub.
    pub hub_id: Option<String>,
    /// `float32` or `int8`.
    pub precision: &'static str,
    /// Of one text or pair, special tokens included.
    pub max_tokens: usize,
    /// 0 unless it embeds.
    pub dimensions: usize,
    /// By sentence-transformers' names. Empty unless it embeds.
    pub pooling: Vec<&'static str>,
    /// By class. Empty if it embeds.
    pub labels: Vec<String>,
    /// Each name, and its prefix.
    pub prompts: Vec<(String, String)>,
    pub accepts_token_ids: bool,
    pub batch_tokens: usize,
}

/// The limits on one request. Its runtime enforces them, with [`crate::Code::OutOfRange`].
impl TextInfo {
    pub const MAX_TEXTS: usize = 2048;
    pub const MAX_TEXT_BYTES: usize = 1 << 20;
    pub const MAX_REQUEST_BYTES: usize = 16 << 20;
    /// After truncation.
    pub const MAX_REQUEST_TOKENS: usize = 300_000;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TextTask {
    Embed,
    /// It gives one score to a pair of texts.
    Rerank,
    /// It has several labels.
    Classify,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TextSettings {
    pub precision: TextPrecision,
    pub engine: TextEngine,
    pub prompts: BTreeMap<String, String>,
    pub default_prompt_name: Option<String>,
    /// Whether clients' token ids are this model's own.
    pub accept_token_ids: bool,
    pub max_tokens: Option<NonZeroUsize>,
    pub batch_tokens: Option<NonZeroUsize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextPrecision {
    #[default]
    Float32,
    Int8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TextEngine {
    /// The built-in encoder if it knows the architecture, and otherwise the folder's ONNX file.
    #[default]
    Auto,
    Onnx,
}

impl TextSettings {
    pub fn is_int8(&self) -> bool {
        self.precision == TextPrecision::Int8
    }
}
