//! Why a table could not be read or written.

use std::fmt::{self, Display};

use infermux_tensor::TensorError;
use infermux_tensor::json::JsonError;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableError(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Details {
    message: String,
    hint: Option<String>,
    is_too_large: bool,
    /// In a JSON text, until [`TableError::located`] puts it in the message.
    position: Option<(usize, usize)>,
}

impl TableError {
    #[cold]
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), hint: None, is_too_large: false, position: None }))
    }

    pub(crate) fn too_large(what: impl Display, limit: usize) -> Self {
        let mut error = Self::new(format!("{what} would take more than the limit of {limit} bytes"));
        error.0.is_too_large = true;
        error.with_hint("send fewer rows at a time")
    }

    pub(crate) fn no_rows() -> Self {
        Self::new("the table holds no rows")
    }

    pub(crate) fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub(crate) fn at(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    pub(crate) fn at_position(mut self, position: (usize, usize)) -> Self {
        self.0.position.get_or_insert(position);
        self
    }

    /// Spells the position in a JSON text that began on `first_line`.
    pub(crate) fn located(mut self, first_line: u64) -> Self {
        match self.0.position.take() {
            Some((line, column)) => {
                self.at(format_args!("line {}, column {column}", first_line + line as u64 - 1))
            }
            None => self,
        }
    }

    pub fn message(&self) -> String {
        self.clone().located(1).0.message
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// Whether it is over a limit, and not malformed.
    pub fn is_too_large(&self) -> bool {
        self.0.is_too_large
    }
}

impl Display for TableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message())?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for TableError {}

impl From<JsonError> for TableError {
    fn from(error: JsonError) -> Self {
        Self::new(error.problem().to_string()).at_position(error.position())
    }
}

impl From<TensorError> for TableError {
    fn from(error: TensorError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<std::io::Error> for TableError {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}

/// Others' text, cut to `limit` characters and with nothing in it that a terminal would obey.
fn printable(text: &str, limit: usize) -> String {
    let mut characters = text.chars().map(|each| if each.is_control() { ' ' } else { each });
    let shown: String = characters.by_ref().take(limit).collect();
    if characters.next().is_some() { shown + "…" } else { shown }
}

pub(crate) fn quoted(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    format!("`{}`", printable(&String::from_utf8_lossy(&text[..text.len().min(400)]), 80))
}

pub(crate) fn listed<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<_> = names.into_iter().take(500).map(|name| printable(name.as_ref(), 80)).collect();
    printable(&names.join(", "), 1000)
}
