//! Reads the protobuf text format, in which Triton and TensorFlow Serving are configured.
//!
//! People write these files by hand, so every error has a line and a column, and a misspelt name
//! is answered with the nearest right one. `prost-reflect`'s own parser refuses the usual
//! `input [ { … } ]`, and has no limit on depth.

mod lexer;
mod parser;
mod scalar;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;

use encoding_rs::UTF_8;

/// The largest file, in bytes. A server config that lists 10,000 models takes about one mebibyte.
pub const MAX_SIZE: usize = 16 << 20;
/// How deep messages may nest.
pub const MAX_DEPTH: usize = 64;
/// The most values in one file, which bounds the memory that reading it takes.
pub const MAX_VALUES: usize = 500_000;

/// A place in a file. Both count from 1, and columns count characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    const START: Self = Self { line: 1, column: 1 };
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

/// Prints as `LINE:COLUMN: MESSAGE; hint: HINT`, to follow a file's name and a colon.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub position: Position,
    pub message: String,
    pub hint: Option<String>,
    /// The name, if the trouble is a field that the message lacks.
    pub unknown_field: Option<String>,
}

impl Error {
    fn new(position: Position, message: impl Into<String>) -> Self {
        Self { position, message: message.into(), hint: None, unknown_field: None }
    }

    fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.position, self.message)?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, "; hint: {hint}"))
    }
}

impl std::error::Error for Error {}

/// Where each field was written, by paths such as `input[1].dims`. A map's entries are not listed.
#[derive(Debug, Default)]
pub struct Positions(HashMap<String, Position>);

impl Positions {
    /// Where `path` was written, or failing that, the nearest field around it.
    pub fn find(&self, mut path: &str) -> Option<Position> {
        loop {
            if let Some(&position) = self.0.get(path) {
                return Some(position);
            }
            path = &path[..path.rfind(['.', '['])?];
        }
    }
}

/// Reads any message of this crate from UTF-8, or from UTF-16 with a byte order mark.
pub fn parse<M: prost::Name + Default>(bytes: &[u8]) -> Result<M, Error> {
    parse_with_positions(bytes).map(|(message, _)| message)
}

/// [`parse`], for callers who go on to check the values and want to point at the wrong one.
pub fn parse_with_positions<M: prost::Name + Default>(bytes: &[u8]) -> Result<(M, Positions), Error> {
    if bytes.len() > MAX_SIZE {
        let message = format!("the file is larger than the limit of {} MiB", MAX_SIZE >> 20);
        return Err(Error::new(Position::START, message));
    }
    // A stray byte in a comment is harmless; anywhere else the lexer reports its replacement.
    let (text, _, _) = UTF_8.decode(bytes);
    let (message, positions) = parser::parse(&text, crate::descriptor::<M>())?;
    let message = message.transcode_to().map_err(|error| Error::new(Position::START, error.to_string()))?;
    Ok((message, positions))
}

/// What to say about `wrong` where one of `names` belongs: the nearest, or else all of them.
pub fn suggest<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<S> = names.into_iter().collect();
    let wrong: String = wrong.chars().take(100).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let part = wrong.len() > 2 && (name.contains(&wrong) || wrong.contains(&name));
        strsim::normalized_damerau_levenshtein(&wrong, &name) + if part { 0.5 } else { 0.0 }
    };
    let scored = names.iter().map(|name| (likeness(name.as_ref()), name.as_ref()));
    match scored.rev().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score >= 0.5 => format!("did you mean `{name}`?"),
        Some(_) => {
            let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
            format!("the choices are {}", names.join(", "))
        }
        None => "nothing belongs here".to_owned(),
    }
}
