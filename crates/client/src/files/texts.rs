//! Requests to a text model, whose inputs have the same names whatever its metadata lists first.

use infermux_tensor::{NamedTensor, Tensor};

use super::{contents, text};
use crate::Result;
use crate::error::{Context, fail};

/// Requests of up to `per_request` texts each: `texts`, and then the lines of `file` that are not blank.
pub fn text_requests(
    texts: &[String],
    file: Option<&str>,
    query: Option<&str>,
    per_request: usize,
) -> Result<Vec<Vec<NamedTensor>>> {
    let mut texts = texts.to_vec();
    if let Some(path) = file {
        let bytes = contents(path).context(path)?;
        let lines = text(&bytes).context(path)?;
        texts.extend(lines.lines().filter(|line| !line.trim().is_empty()).map(String::from));
    }
    if texts.is_empty() {
        fail!("there is no text to send\nhint: give --text, or a --text-file with a text on each line");
    }
    let mut requests = Vec::new();
    for texts in texts.chunks(per_request) {
        let mut inputs = vec![NamedTensor::new("text", Tensor::from_strings(&[texts.len()], texts)?)];
        if let Some(query) = query {
            inputs.push(NamedTensor::new("query", Tensor::from_strings(&[1], [query])?));
        }
        requests.push(inputs);
    }
    Ok(requests)
}
