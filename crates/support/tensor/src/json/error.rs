//! Why JSON could not be read or written. Callers add the field's or tensor's name.

use super::MAX_DEPTH;
use crate::{DataType, TensorError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} at line {}, column {}", .0.problem, .0.line, .0.column)]
pub struct JsonError(Box<Located>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Located {
    problem: Problem,
    line: usize,
    column: usize,
}

/// Each `found` is the start of what stood there, quoted.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// The text is not JSON.
    #[error("expected {expected} but found {found}")]
    Syntax { expected: &'static str, found: String },
    #[error("lists and objects are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    /// A value of another kind than the caller asked for.
    #[error("expected {expected} but found {found}")]
    WrongKind { expected: &'static str, found: String },
    #[error("expected a value of type {datatype} but found {found}")]
    WrongElement { datatype: DataType, found: String },
    #[error("{found} is out of range for {datatype}")]
    OutOfRange { datatype: DataType, found: String },
    #[error("{0} has no JSON form")]
    Unsupported(DataType),
    #[error("the \"b64\" text is not standard base64")]
    Base64,
    /// Lists at one depth differ in length.
    #[error("a list at depth {depth} has {actual} items where the first had {expected}")]
    RaggedLength { depth: usize, expected: usize, actual: usize },
    /// Lists and values stand at one depth.
    #[error("lists and values are mixed at depth {depth}")]
    RaggedDepth { depth: usize },
    #[error(transparent)]
    Tensor(TensorError),
}

impl JsonError {
    #[cold]
    pub(super) fn new(problem: Problem, text: &[u8], offset: usize) -> Self {
        let (line, column) = position(text, offset);
        Self(Box::new(Located { problem, line, column }))
    }

    pub fn problem(&self) -> &Problem {
        &self.0.problem
    }

    /// The line and the column, from 1.
    pub fn position(&self) -> (usize, usize) {
        (self.0.line, self.0.column)
    }

    /// Whether the text is not JSON at all, rather than JSON of the wrong form.
    pub fn is_syntax(&self) -> bool {
        matches!(self.problem(), Problem::Syntax { .. } | Problem::TooDeep)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unwritable {
    #[error("it holds bytes that are not UTF-8, which JSON cannot carry")]
    NotUtf8,
    #[error("{0} has no JSON form")]
    Unsupported(DataType),
}

pub(super) fn position(text: &[u8], offset: usize) -> (usize, usize) {
    let before = &text[..offset.min(text.len())];
    let line = memchr::memchr_iter(b'\n', before).count() + 1;
    (line, before.len() - memchr::memrchr(b'\n', before).map_or(0, |end| end + 1) + 1)
}

/// The token that `rest` starts with, for a message.
pub(super) fn excerpt(rest: &[u8]) -> String {
    const LONGEST: usize = 40;
    let Some((_, tail)) = rest.split_first() else { return "the end of the text".to_owned() };
    let length = 1 + tail.iter().take(LONGEST).take_while(|byte| !b",]}\r\n".contains(byte)).count();
    let text = String::from_utf8_lossy(rest[..length].trim_ascii_end());
    format!("`{}`", text.replace(char::is_control, "\u{FFFD}"))
}
