//! Every failure here ends at a person's terminal, so an error is only its message.

use std::fmt::Display;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

pub type Result<T> = std::result::Result<T, Error>;

/// Returns an error with a formatted message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Error(format!($($message)*)))
    };
}
pub(crate) use fail;

pub(crate) trait Context<T> {
    /// Puts `what` before the cause.
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error(format!("{what}: {cause}")))
    }
}

impl From<infermux_tensor::TensorError> for Error {
    fn from(error: infermux_tensor::TensorError) -> Self {
        Self(error.to_string())
    }
}

impl From<infermux_table::TableError> for Error {
    fn from(error: infermux_table::TableError) -> Self {
        Self(error.to_string())
    }
}

impl From<infermux_tensor::json::JsonError> for Error {
    fn from(error: infermux_tensor::json::JsonError) -> Self {
        Self(error.to_string())
    }
}

/// Others' text, cut to `limit` characters and with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str, limit: usize) -> String {
    let is_shown = |character: char| character == '\n' || !character.is_control();
    text.trim().chars().take(limit).map(|each| if is_shown(each) { each } else { ' ' }).collect()
}
