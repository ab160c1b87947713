//! Reads a folder's JSON files.

use std::path::Path;

use infermux_model::{Error, Result};
use serde::de::DeserializeOwned;

/// The largest tokenizers are a quarter of this.
const MAX_BYTES: u64 = 128 << 20;

/// `None` if there is no such file.
pub fn read_text(folder: &Path, name: &str) -> Result<Option<String>> {
    let path = folder.join(name);
    let Some(file) = path.metadata().ok().filter(|it| it.is_file()) else { return Ok(None) };
    if file.len() > MAX_BYTES {
        return Err(Error::invalid(format!("{name} is larger than the limit of {MAX_BYTES} bytes")));
    }
    let text = std::fs::read_to_string(path).map_err(|cause| unreadable(name, cause))?;
    Ok(Some(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text)))
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>> {
    let parse = |text: String| serde_json::from_str(&text).map_err(|cause| unreadable(name, cause));
    read_text(folder, name)?.map(parse).transpose()
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read {name}: {cause}")).with_hint("copy it again, or save it as UTF-8")
}
