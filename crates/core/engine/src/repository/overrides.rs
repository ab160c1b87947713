//! A configuration and files that a client sends with a load, in place of the repository's.

use std::sync::Arc;
use std::{fs, io};

use infermux_model::{Error, Overrides, Result};
use infermux_triton_config::{Declared, check_inside};
use tempfile::TempDir;

const MAX_FILES: usize = 10_000;

pub(super) fn parse_config(overrides: &Overrides) -> Result<Option<Arc<Declared>>> {
    let Some(text) = &overrides.config else {
        return match overrides.files.is_empty() {
            true => Ok(None),
            false => Err(Error::invalid("file overrides need a `config` parameter as well")),
        };
    };
    Ok(Some(Arc::new(Declared::from_client(text)?)))
}

/// Writes the files under `model` in a new private folder. Repositories are never written to.
pub(super) fn write_files(overrides: &Overrides, model: &str) -> Result<Option<TempDir>> {
    if overrides.files.len() > MAX_FILES {
        return Err(Error::invalid(format!("a load takes at most {MAX_FILES} files")));
    }
    // Triton's clients also write `/1/model.py`, from the root of the model's folder.
    let files = overrides.files.iter().map(|(path, contents)| (path.trim_start_matches('/'), contents));
    files.clone().try_for_each(|(path, _)| check_inside(path))?;
    if overrides.files.is_empty() {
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
