//! A folder, on a disk or in a bucket, in which the server keeps files of its own.

use std::fmt;
use std::path::{Path, PathBuf};

use infermux_model::{Error, Result};
use infermux_store::objects;
use infermux_system::storage;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Place {
    Folder(PathBuf),
    /// A URL, with no slash at its end.
    Store(String),
}

impl Place {
    pub fn of(path: &Path) -> Result<Self> {
        match path.to_str().filter(|_| storage::is_url(path)) {
            Some(url) => objects::check(url).map(|()| Self::Store(url.trim_end_matches('/').into())),
            None => Ok(Self::Folder(path.into())),
        }
    }

    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Folder(path) => Self::Folder(path.join(name)),
            Self::Store(url) => Self::Store(format!("{url}/{name}")),
        }
    }

    /// Fails if this is in one of `repositories`. `what` is the flag or setting that names it.
    pub fn check_outside(&self, repositories: &[PathBuf], what: &str) -> Result<()> {
        let own = match self {
            Self::Folder(path) => resolved(path),
            Self::Store(url) => url.into(),
        };
        match repositories.iter().find(|path| own.starts_with(resolved(path))) {
            Some(path) => {
                Err(Error::invalid(format!("{what} is inside {}, which holds models", path.display()))
                    .with_hint("nothing is written into a model repository, so give a place outside it"))
            }
            None => Ok(()),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "{}", path.display()),
            Self::Store(url) => f.write_str(url),
        }
    }
}

/// Absolute, and without links as far as it exists. A URL stays as it is.
fn resolved(path: &Path) -> PathBuf {
    let Some(path) = std::path::absolute(path).ok().filter(|_| !storage::is_url(path)) else {
        return path.into();
    };
    let real =
        path.ancestors().find_map(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)));
    real.unwrap_or(path)
}

/// Spells any text as one part of a path.
pub(crate) fn file_name(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}
