//! A model as OpenAI's API lists it. TensorFlow Serving's status has the same path, so it needs this too.

use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

/// Clients require a time of creation, which no model's files hold. This is when one first asked.
static CREATED: LazyLock<u64> = LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());

pub fn model_object(name: &str) -> Value {
    json!({ "id": name, "object": "model", "created": *CREATED, "owned_by": "infermux" })
}
