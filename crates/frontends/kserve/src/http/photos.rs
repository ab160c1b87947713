//! An inference request whose body is a photo, or a form of them. It has no JSON, so its URL holds its options.

use bytes::Bytes;
use http::request::Parts;
use infermux_engine::{Error, Model, Result};
use infermux_web::photos;

use crate::inference::Inference;
use crate::parameters::TensorParameters;

pub(super) async fn decode(model: &Model, head: &Parts, body: Bytes) -> Result<Inference> {
    let mut inference = Inference::from(photos::read_body(model, head, body).await?);
    let mut query = head.uri.query().unwrap_or_default().split('&');
    let Some(classes) = query.find_map(|pair| pair.strip_prefix("classification=")) else {
        return Ok(inference);
    };
    let classes = classes.parse().map_err(|_| {
        Error::invalid("`classification` must be a whole number").with_hint("write `?classification=5`")
    })?;
    // Where some outputs have labels, the others hold no scores.
    let outputs = &model.signatures()[inference.request.signature].outputs;
    let has_labels = outputs.iter().any(|output| !output.labels.is_empty());
    for output in outputs {
        let mut parameters = TensorParameters::default();
        parameters.classes = if has_labels && output.labels.is_empty() { 0 } else { classes };
        inference.add_output(&output.name, parameters)?;
    }
    Ok(inference)
}
