//! Language models: what front ends know of one, and what its settings may say.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use serde::Deserialize;

/// The default signature takes tensors. The two named here take the JSON of an OpenAI request as an opaque
/// body. A streamed answer is a part for each run of server-sent events, without the closing `[DONE]`, and
/// then an empty last response. Any other is a last response that holds the JSON.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ChatInfo {
    /// `OWNER/NAME`, if it came from the Hugging Face hub.
    pub hub_id: Option<String>,
}

impl ChatInfo {
    pub const CHAT: &str = "chat";
    pub const COMPLETIONS: &str = "completions";
}

/// How the program that generates a model's text is run. Only the operator's settings supply these.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EngineSettings {
    /// In place of the usual engine for the model's files.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Whether messages may name images, audio and video for the engine to fetch.
    pub allow_media_urls: bool,
    /// Running, or waiting in the engine's own queue.
    pub max_requests: Option<NonZeroUsize>,
    /// How long the engine may take to start, or stay silent.
    pub timeout_secs: Option<NonZeroU32>,
}
