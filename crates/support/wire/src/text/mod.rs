//! Reads and writes the protobuf text format, in which Triton and TensorFlow Serving are configured.
//!
//! People write these files by hand, so every error has a line and a column, and a misspelt name
//! is answered with the nearest right one. `prost-reflect`'s own parser refuses the usual
//! `input [ { … } ]`, and has no limit on depth.

mod lexer;
mod parser;
mod printer;
mod scalar;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt;

use encoding_rs::UTF_8;

pub use self::printer::print;

/// The largest file, in bytes. A server config that lists 10,000 models takes about one mebibyte.
pub const MAX_SIZE: usize = 16 << 20;
/// How deep messages may nest.
pub const MAX_DEPTH: usize = 64;
/// The most values in one file, which bounds the memory that reading it takes.
pub const MAX_VALUES: usize = 500_000;
/// Reading ends at this many faults.
pub const MAX_FAULTS: usize = 100;

/// A place in a file. Both count from 1, and columns count characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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
pub struct Positions {
    written: HashMap<String, Position>,
    /// The fields of which a part could not be read.
    gaps: HashSet<String>,
}

impl Positions {
    /// Where `path` was written, or failing that, the nearest field around it.
    pub fn find(&self, path: &str) -> Option<Position> {
        self.nearest(path).map(|(_, position)| position)
    }

    /// The first place where a field was written, by a path that leaves its indexes out.
    pub fn first_of(&self, field: &str) -> Option<Position> {
        let is_it =
            |path: &str| path.split('.').filter_map(|part| part.split('[').next()).eq(field.split('.'));
        self.written.iter().filter(|(path, _)| is_it(path)).map(|(_, position)| *position).min()
    }

    /// Whether a fault may be why `path` does not hold what its author meant.
    pub fn has_gap_at(&self, path: &str) -> bool {
        self.nearest(path).is_some_and(|(nearest, _)| self.gaps.contains(nearest))
    }

    fn nearest<'a>(&self, mut path: &'a str) -> Option<(&'a str, Position)> {
        loop {
            if let Some(&position) = self.written.get(path) {
                return Some((path, position));
            }
            path = &path[..path.rfind(['.', '['])?];
        }
    }
}

/// A file's readable part, with its errors.
#[derive(Debug)]
pub struct Reading<M> {
    /// Less the faulty fields. `None` if the last fault left the rest of the file unreadable.
    pub message: Option<M>,
    pub positions: Positions,
    pub faults: Vec<Error>,
}

/// Reads any message of this crate from UTF-8, or from UTF-16 with a byte order mark.
pub fn parse<M: prost::Name + Default>(bytes: &[u8]) -> Result<M, Error> {
    let Reading { message, faults, .. } = read(bytes);
    faults.into_iter().next().map_or_else(|| Ok(message.unwrap_or_default()), Err)
}

/// [`parse`], but it goes on after a fault wherever it can, to find them all.
pub fn read<M: prost::Name + Default>(bytes: &[u8]) -> Reading<M> {
    if bytes.len() > MAX_SIZE {
        let message = format!("the file is larger than the limit of {} MiB", MAX_SIZE >> 20);
        let faults = vec![Error::new(Position::START, message)];
        return Reading { message: None, positions: Positions::default(), faults };
    }
    // A stray byte in a comment is harmless; anywhere else the lexer reports its replacement.
    let (text, _, _) = UTF_8.decode(bytes);
    let Reading { message, positions, mut faults } = parser::parse(&text, crate::descriptor::<M>());
    let note = |error: prost::DecodeError| faults.push(Error::new(Position::START, error.to_string()));
    let message = message.and_then(|message| message.transcode_to().map_err(note).ok());
    Reading { message, positions, faults }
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
