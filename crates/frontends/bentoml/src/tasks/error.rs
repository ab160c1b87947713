//! Why the database of tasks cannot be used.

use std::io;

use infermux_engine::{Code, Error};

use super::database::FORMAT;
use crate::errors;
use crate::message::Answer;

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("the database of tasks has format {0}, and this release reads format {FORMAT}")]
    Newer(i64),
    #[error("the file that should hold the tasks is some other database")]
    Foreign,
    #[error("the database of tasks is busy")]
    Busy,
    #[error("the server's user has no home folder")]
    NoHome,
    #[error(transparent)]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for StorageError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseBusy) => Self::Busy,
            _ => Self::Sqlite(error),
        }
    }
}

impl StorageError {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Newer(_) => "run the release that wrote it, or give the server another --state folder",
            Self::Busy => "try again; if it lasts, look at the disk, and for a replica that is suspended",
            _ => "give the server a --state folder that it can write to, on a disk with room",
        }
    }
}

impl From<StorageError> for Box<Answer> {
    fn from(cause: StorageError) -> Self {
        let reason = match &cause {
            // The messages can hold server paths, so they are only for the log.
            StorageError::Sqlite(_) | StorageError::Io(_) => "its log says why".into(),
            _ => cause.to_string(),
        };
        let error = Error::new(Code::Overloaded, format!("the server cannot keep tasks: {reason}"));
        errors::from_core(&error.with_hint(cause.remedy())).into()
    }
}
