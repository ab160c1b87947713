//! A configuration and files that a client sends with a load, in place of the repository's.

use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use infermux_wire::inference::ModelConfig;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Error, Result, config};

const MAX_FILES: usize = 10_000;
/// The configuration's fields that name a file to be read.
const FILE_FIELDS: [&str; 4] = ["default_model_filename", "label_filename", "input_data_file", "data_file"];

#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// The model's configuration, as JSON.
    pub config: Option<String>,
    /// The whole of the model's folder, by paths such as `1/model.onnx`.
    pub files: Vec<(String, Bytes)>,
}

impl Overrides {
    pub(super) fn parse_config(&self) -> Result<Option<Arc<ModelConfig>>> {
        let Some(text) = &self.config else {
            return match self.files.is_empty() {
                true => Ok(None),
                false => Err(Error::invalid("file overrides need a `config` parameter as well")),
            };
        };
        let config = config::from_json(text)?;
        check_file_fields(&config::to_json(&config))?;
        Ok(Some(Arc::new(config)))
    }

    /// Writes the files under `model` in a new private folder. Repositories are never written to.
    pub(super) fn write_files(&self, model: &str) -> Result<Option<TempDir>> {
        if self.files.len() > MAX_FILES {
            return Err(Error::invalid(format!("a load takes at most {MAX_FILES} files")));
        }
        // Triton's clients also write `/1/model.py`, from the root of the model's folder.
        let files = self.files.iter().map(|(path, contents)| (path.trim_start_matches('/'), contents));
        files.clone().try_for_each(|(path, _)| check_inside(path))?;
        if self.files.is_empty() {
            return Ok(None);
        }
        let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let upload = (tempfile::Builder::new().prefix("infermux-").permissions(permissions).tempdir())
            .map_err(|error| Error::internal(format!("cannot make a temporary folder: {}", error.kind())))?;
        for (path, contents) in files {
            let file = upload.path().join(model).join(path);
            let written =
                file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, contents));
            written.map_err(|error| {
                let message = format!("cannot store the file '{path:.256}': {error}");
                match error.kind() {
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::internal(message),
                    // Triton's example client demands this status for a name that is too long.
                    io::ErrorKind::InvalidFilename => Error::internal(message),
                    _ => Error::invalid(message),
                }
            })?;
        }
        Ok(Some(upload))
    }
}

fn check_inside(path: &str) -> Result<()> {
    if !path.is_empty() && config::stays_inside(path) {
        return Ok(());
    }
    Err(Error::invalid(format!("the path '{path:.256}' leaves the model's folder"))
        .with_hint("give a relative path with no `..`, such as 1/model.onnx"))
}

fn check_file_fields(value: &Value) -> Result<()> {
    match value {
        Value::Array(items) => items.iter().try_for_each(check_file_fields),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| match value.as_str() {
            Some(path) if !path.is_empty() && FILE_FIELDS.contains(&key.as_str()) => check_inside(path),
            _ => check_file_fields(value),
        }),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_must_stay_inside_the_model() {
        assert!(check_inside("1/model.onnx").is_ok());
        for path in ["", "/model.onnx", "../other/1/model.onnx", "1/../../x"] {
            assert!(check_inside(path).is_err(), "{path}");
        }
        assert!(check_file_fields(&serde_json::json!({"output": [{"label_filename": "../x"}]})).is_err());
    }
}
