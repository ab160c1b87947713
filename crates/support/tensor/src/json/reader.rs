//! A pull parser that can be handed to a [`Builder`](super::Builder) in mid-document.

use std::borrow::Cow;

use super::error::{excerpt, position};
use super::number::{Literal, Number};
use super::{JsonError, Problem};
use crate::DataType;

pub const MAX_DEPTH: usize = 100;

type Result<T> = std::result::Result<T, JsonError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    V2,
    /// Also takes `Inf`, `{"b64": …}` as a string element, and string elements that are not UTF-8.
    TensorFlow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    List,
    Object,
}

/// A clone is a bookmark: skip a value, and read it from the clone once its type is known.
#[derive(Debug, Clone)]
pub struct Reader<'a> {
    pub(super) text: &'a [u8],
    pub(super) at: usize,
    pub(super) dialect: Dialect,
    depth: usize,
    /// A list or object has just been opened, so no comma is due.
    opened: bool,
}

impl<'a> Reader<'a> {
    /// Skips a byte order mark.
    pub fn new(text: &'a [u8], dialect: Dialect) -> Self {
        let text = text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text);
        Self { text, at: 0, dialect, depth: 0, opened: false }
    }

    /// The kind of the next value.
    #[inline]
    pub fn peek(&mut self) -> Result<Kind> {
        Ok(match self.token() {
            Some(b'"') => Kind::String,
            Some(b'[') => Kind::List,
            Some(b'{') => Kind::Object,
            Some(b'0'..=b'9' | b'-' | b'N' | b'I') => Kind::Number,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') => Kind::Null,
            _ => return Err(self.syntax("a value")),
        })
    }

    /// Enters an object. Call [`Self::next_key`] until it gives `None`, and read or skip each value.
    #[inline]
    pub fn begin_object(&mut self) -> Result<()> {
        self.open(b'{', "an object")
    }

    #[inline]
    pub fn next_key(&mut self) -> Result<Option<Cow<'a, str>>> {
        self.next_key_bytes()?.map(|key| self.utf8(key)).transpose()
    }

    /// Skips the UTF-8 check, for callers that only compare keys.
    #[inline]
    pub fn next_key_bytes(&mut self) -> Result<Option<Cow<'a, [u8]>>> {
        if !self.step(b'}', "`,` or `}`")? {
            return Ok(None);
        }
        if self.token() != Some(b'"') {
            return Err(self.syntax("a key in double quotes"));
        }
        let key = self.bytes()?;
        if self.token() != Some(b':') {
            return Err(self.syntax("`:`"));
        }
        self.at += 1;
        Ok(Some(key))
    }

    /// Enters a list. Read or skip one value each time that [`Self::next_item`] is true.
    #[inline]
    pub fn begin_list(&mut self) -> Result<()> {
        self.open(b'[', "a list")
    }

    #[inline(always)]
    pub fn next_item(&mut self) -> Result<bool> {
        self.step(b']', "`,` or `]`")
    }

    #[inline]
    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        let bytes = self.bytes()?;
        self.utf8(bytes)
    }

    /// A string, which is checked to be UTF-8 only if it has escapes.
    #[inline]
    pub fn bytes(&mut self) -> Result<Cow<'a, [u8]>> {
        if self.token() != Some(b'"') {
            return Err(self.wrong_kind("a string"));
        }
        let rest = &self.text[self.at + 1..];
        match rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            Some(length) if rest[length] == b'"' => {
                self.at += length + 2;
                Ok(Cow::Borrowed(&rest[..length]))
            }
            _ => self.unescape().map(Cow::Owned),
        }
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool> {
        self.token();
        match () {
            () if self.eat(b"true") => Ok(true),
            () if self.eat(b"false") => Ok(false),
            () => Err(self.wrong_kind("true or false")),
        }
    }

    /// Takes a `null` if that is next.
    #[inline]
    pub fn null(&mut self) -> bool {
        self.token() == Some(b'n') && self.eat(b"null")
    }

    #[inline]
    pub fn number(&mut self) -> Result<Number> {
        self.token();
        let Some(literal) = Literal::scan(self.rest()) else {
            return self.non_finite().map(Number::Float).ok_or_else(|| self.wrong_kind("a number"));
        };
        let integer = if literal.is_integer { literal.integer() } else { None };
        let number = integer
            .and_then(|n| n.try_into().map(Number::Int).or_else(|_| n.try_into().map(Number::Uint)).ok())
            .or_else(|| literal.double().map(Number::Float))
            .ok_or_else(|| self.out_of_range(DataType::F64))?;
        self.at += literal.text.len();
        Ok(number)
    }

    /// Checks the next value, and gives its text.
    pub fn skip(&mut self) -> Result<&'a [u8]> {
        let kind = self.peek()?;
        let start = self.at;
        match kind {
            Kind::List => {
                self.begin_list()?;
                while self.next_item()? {
                    if !self.skip_literal() {
                        self.skip()?;
                    }
                }
            }
            Kind::Object => {
                self.begin_object()?;
                while self.next_key_bytes()?.is_some() {
                    self.skip()?;
                }
            }
            Kind::String => drop(self.bytes()?),
            Kind::Number if self.skip_literal() || self.non_finite().is_some() => {}
            _ if self.eat(b"true") || self.eat(b"false") || self.eat(b"null") => {}
            _ => return Err(self.syntax("a value")),
        }
        Ok(&self.text[start..self.at])
    }

    /// Whether the next value is a `{"b64": "…"}` that stands for a string, and not any other object.
    pub fn at_base64(&self) -> bool {
        self.clone().base64_text().is_some()
    }

    /// Checks that nothing but space is left.
    pub fn finish(&mut self) -> Result<()> {
        self.token().map_or(Ok(()), |_| Err(self.syntax("the end of the text")))
    }

    /// The text that has not been read.
    #[inline(always)]
    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    /// The line and the column of the next value, from 1.
    #[cold]
    pub fn position(&self) -> (usize, usize) {
        let mut here = self.clone();
        here.token();
        position(self.text, here.at)
    }

    /// The error for a next value that is not what `expected` describes.
    #[cold]
    pub fn wrong_kind(&self, expected: &'static str) -> JsonError {
        self.unexpected(|found| Problem::WrongKind { expected, found })
    }

    /// A syntax error if the next value is malformed, and otherwise `problem`.
    #[cold]
    pub(super) fn unexpected(&self, problem: impl FnOnce(String) -> Problem) -> JsonError {
        let mut here = self.clone();
        here.token();
        here.clone().skip().err().unwrap_or_else(|| here.error(problem(excerpt(here.rest()))))
    }

    #[cold]
    pub(super) fn out_of_range(&self, datatype: DataType) -> JsonError {
        self.error(Problem::OutOfRange { datatype, found: excerpt(self.rest()) })
    }

    #[cold]
    pub(super) fn error(&self, problem: Problem) -> JsonError {
        JsonError::new(problem, self.text, self.at)
    }

    #[cold]
    fn syntax(&self, expected: &'static str) -> JsonError {
        self.error(Problem::Syntax { expected, found: excerpt(self.rest()) })
    }

    /// Passes over space, and gives the byte after it without taking it.
    #[inline(always)]
    pub(super) fn token(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    pub(super) fn non_finite(&mut self) -> Option<f64> {
        let sign = usize::from(self.rest().starts_with(b"-"));
        let (word, value) = match &self.rest()[sign..] {
            rest if rest.starts_with(b"NaN") => ("NaN", f64::NAN),
            rest if rest.starts_with(b"Infinity") => ("Infinity", f64::INFINITY),
            rest if rest.starts_with(b"Inf") && self.dialect == Dialect::TensorFlow => ("Inf", f64::INFINITY),
            _ => return None,
        };
        self.at += sign + word.len();
        Some(if sign == 1 { -value } else { value })
    }

    /// Takes a `{"b64": "…"}`. After `None` the position is unspecified.
    pub(super) fn base64_text(&mut self) -> Option<Cow<'a, [u8]>> {
        if self.dialect != Dialect::TensorFlow || self.token() != Some(b'{') {
            return None;
        }
        self.begin_object().ok()?;
        if *self.next_key_bytes().ok()?? != *b"b64" || self.token() != Some(b'"') {
            return None;
        }
        let text = self.bytes().ok()?;
        self.next_key_bytes().ok()?.is_none().then_some(text)
    }

    #[inline(always)]
    fn skip_literal(&mut self) -> bool {
        self.token();
        Literal::scan(self.rest()).map(|literal| self.at += literal.text.len()).is_some()
    }

    #[inline(always)]
    fn eat(&mut self, word: &[u8]) -> bool {
        let found = self.rest().starts_with(word);
        self.at += if found { word.len() } else { 0 };
        found
    }

    #[inline]
    fn open(&mut self, bracket: u8, expected: &'static str) -> Result<()> {
        if self.token() != Some(bracket) {
            return Err(self.wrong_kind(expected));
        }
        if self.depth == MAX_DEPTH {
            return Err(self.error(Problem::TooDeep));
        }
        self.at += 1;
        self.depth += 1;
        self.opened = true;
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, bracket: u8, expected: &'static str) -> Result<bool> {
        match (self.token(), std::mem::take(&mut self.opened)) {
            (Some(b','), false) => self.at += 1,
            (Some(byte), _) if byte == bracket => {
                self.at += 1;
                self.depth = self.depth.saturating_sub(1);
                return Ok(false);
            }
            (_, true) => {}
            (_, false) => return Err(self.syntax(expected)),
        }
        Ok(true)
    }

    fn unescape(&mut self) -> Result<Vec<u8>> {
        let mut parser = jiter::Jiter::new(self.rest());
        let bytes = parser.known_str().map(Vec::from).map_err(|error| {
            self.at = self.text.len().min(self.at + error.index);
            self.syntax("UTF-8 text, a valid escape or a closing quote")
        })?;
        self.at += parser.current_index();
        Ok(bytes)
    }

    /// Checks the string that was just read.
    #[inline]
    fn utf8(&self, bytes: Cow<'a, [u8]>) -> Result<Cow<'a, str>> {
        match bytes {
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::Borrowed).ok(),
            Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::Owned).ok(),
        }
        .ok_or_else(|| {
            self.error(Problem::Syntax { expected: "UTF-8", found: "another encoding".to_owned() })
        })
    }
}
