//! A JSON or UBJSON document. XGBoost writes one schema in both.

mod json;
mod ubjson;

use std::borrow::Cow;

use super::{Result, damaged, not_covered};

const MOST_DEPTH: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Value<'a>>),
    /// A list of numbers that FP64 holds exactly, in a quarter of the memory.
    Numbers(Vec<f64>),
    /// UBJSON's list of one type, as it lies in the file.
    Packed(ubjson::Number, &'a [u8]),
    Object(Vec<(Cow<'a, str>, Value<'a>)>),
}

impl<'a> Value<'a> {
    pub fn from_json(bytes: &'a [u8]) -> Result<Self> {
        json::parse(bytes).map_err(|cause| damaged(format!("its JSON is cut short or wrong: {cause}")))
    }

    /// Parses an object in either format. A key starts with a quote in JSON, and with a type in UBJSON.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        match bytes.get(1) {
            Some(b'i' | b'U' | b'I' | b'l' | b'L' | b'#') => {
                ubjson::parse(bytes).map_err(|cause| damaged(format!("its UBJSON {cause}")))
            }
            _ => Self::from_json(bytes),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(fields) = self else { return None };
        fields.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// A field that is absent or of another type may be another version's, which its library can read.
    fn read<'v, T>(&'v self, key: &str, convert: impl FnOnce(&'v Self) -> Option<T>) -> Result<T> {
        self.get(key).and_then(convert).ok_or_else(|| not_covered(format!("no `{key}` in a known form")))
    }

    pub fn field(&self, key: &str) -> Result<&Self> {
        self.read(key, Some)
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        self.read(key, Self::as_text)
    }

    pub fn list(&self, key: &str) -> Result<&[Self]> {
        self.read(key, Self::as_list)
    }

    pub fn numbers(&self, key: &str) -> Result<Cow<'_, [f64]>> {
        self.read(key, Self::as_numbers)
    }

    pub fn integers(&self, key: &str) -> Result<Vec<i64>> {
        self.read(key, Self::as_integers)
    }

    pub fn bytes(&self, key: &str) -> Result<&'a [u8]> {
        self.read(
            key,
            |value| if let Self::Packed(ubjson::Number::U8, bytes) = value { Some(*bytes) } else { None },
        )
    }

    /// A whole number, which XGBoost's parameters hold as a text.
    pub fn count(&self, key: &str) -> Result<usize> {
        self.read(key, |value| match value {
            Self::Text(text) => text.parse().ok(),
            Self::Integer(integer) => usize::try_from(*integer).ok(),
            _ => None,
        })
    }

    /// Reads a field that may be absent.
    pub fn optional<'v, T>(
        &'v self,
        key: &str,
        read: impl FnOnce(&'v Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(|_| read(self, key)).transpose()
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        if let Self::List(values) = self { Some(values) } else { None }
    }

    fn as_number(&self) -> Option<f64> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            _ => None,
        }
    }

    fn as_numbers(&self) -> Option<Cow<'_, [f64]>> {
        match self {
            Self::Numbers(numbers) => Some(numbers.into()),
            Self::List(values) => values.iter().map(Self::as_number).collect(),
            Self::Packed(kind, bytes) => kind.values(bytes).map(|value| value.as_number()).collect(),
            _ => None,
        }
    }

    fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::Bool(value) => Some(value.into()),
            Self::Integer(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i64),
            _ => None,
        }
    }

    fn as_integers(&self) -> Option<Vec<i64>> {
        match self {
            Self::Numbers(numbers) => {
                numbers.iter().map(|&number| Self::Float(number).as_integer()).collect()
            }
            Self::List(values) => values.iter().map(Self::as_integer).collect(),
            Self::Packed(kind, bytes) => kind.values(bytes).map(|value| value.as_integer()).collect(),
            _ => None,
        }
    }
}
