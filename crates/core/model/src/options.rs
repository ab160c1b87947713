//! What the command line says about how models are served, beyond their own configuration.

use std::time::Duration;

use infermux_tensor::Name;
use infermux_tensor::schema::SchemaSettings;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelOptions {
    pub batching: Batching,
    /// Takes the configuration as whole, and fills in no inputs, outputs or batching.
    pub no_auto_complete: bool,
    /// Batches are sized to answer within it, and requests that could not be are refused at once.
    pub latency_target: Option<Duration>,
    pub padding: Option<Padding>,
    /// What is declared of a table model's columns.
    pub table: SchemaSettings,
    pub image: Option<Box<crate::ImageSettings>>,
    /// The types that a skops file may hold, besides those that skops trusts.
    pub trusted_types: Vec<String>,
    pub text: crate::TextSettings,
    pub engine: crate::EngineSettings,
}

/// How requests of different lengths are made to share a batch.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Padding {
    /// Each input's name, the axis to pad, and the value to pad it with.
    pub inputs: Vec<(Name, usize, f64)>,
    /// Each output's name, and the axis to trim back to the request's length.
    pub outputs: Vec<(Name, usize)>,
}

/// How a model batches where its configuration does not say.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Batching {
    /// Wherever a probe shows that answers stay the same. A request may have any number of rows.
    #[default]
    Automatic,
    /// As Triton's auto-complete, if the probe agrees.
    Triton {
        default_max_batch_size: usize,
    },
    Off,
    /// TensorFlow Serving's batching parameters, for every signature, with no probe.
    Fixed(FixedBatching),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FixedBatching {
    /// The most rows that one request may have.
    pub max_request_rows: usize,
    /// The most rows that run together. A larger request is run in pieces.
    pub max_batch_rows: usize,
    pub delay: Duration,
    pub max_queued_batches: usize,
    /// Rising. A batch is filled to the next of these with copies of one of its rows.
    pub allowed_sizes: Vec<usize>,
    /// Pads later dimensions with each tensor's first element, so that all shapes batch together.
    pub pad: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VersionPolicy {
    /// The highest so many; 0 counts as 1.
    Latest(usize),
    All,
    Specific(Vec<i64>),
}

impl Default for VersionPolicy {
    fn default() -> Self {
        Self::Latest(1)
    }
}
