//! TensorFlow's and TensorFlow Serving's messages, and what the runtime and the front end share.

mod examples;
mod tensors;

use std::collections::BTreeMap;
use std::time::Duration;

pub use examples::SerialisedInput;
pub use tensors::TensorProtoError;

pub use crate::generated::tensorflow::*;

/// The signature that a request means when it names none.
pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// What only a TensorFlow model can say about itself.
#[derive(Debug, Default)]
pub struct Description {
    /// As stored, the ones that cannot be called included. A frozen graph has none.
    pub signatures: BTreeMap<String, SignatureDef>,
    /// Why each signature that cannot be called cannot.
    pub uncallable: BTreeMap<String, String>,
    /// How many warm-up records were replayed, and how long that took.
    pub warmup: Option<(usize, Duration)>,
}
