//! Universal Binary JSON, as far as XGBoost writes it. Numbers are big-endian.

use super::{MOST_DEPTH, Value};

const CUT_SHORT: &str = "is cut short";

type Result<T> = std::result::Result<T, &'static str>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    I8,
    U8,
    I16,
    I32,
    I64,
    F32,
    F64,
}

impl Number {
    fn of(marker: u8) -> Result<Self> {
        Ok(match marker {
            b'i' => Self::I8,
            b'U' => Self::U8,
            b'I' => Self::I16,
            b'l' => Self::I32,
            b'L' => Self::I64,
            b'd' => Self::F32,
            b'D' => Self::F64,
            _ => return Err("has a value of an unknown type"),
        })
    }

    fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    fn value(self, bytes: &[u8]) -> Value<'static> {
        let bits = bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        match self {
            Self::I8 => Value::Integer((bits as i8).into()),
            Self::I16 => Value::Integer((bits as i16).into()),
            Self::I32 => Value::Integer((bits as i32).into()),
            Self::U8 | Self::I64 => Value::Integer(bits.cast_signed()),
            Self::F32 => Value::Float(f32::from_bits(bits as u32).into()),
            Self::F64 => Value::Float(f64::from_bits(bits)),
        }
    }

    pub fn values(self, bytes: &[u8]) -> impl Iterator<Item = Value<'static>> {
        bytes.chunks_exact(self.size()).map(move |bytes| self.value(bytes))
    }
}

pub fn parse(bytes: &[u8]) -> Result<Value<'_>> {
    Reader(bytes).value(0)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    fn marker(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or(CUT_SHORT)
    }

    /// Consumes `marker` if it comes next.
    fn accept(&mut self, marker: u8) -> bool {
        self.0.first() == Some(&marker) && self.marker().is_ok()
    }

    fn number(&mut self, marker: u8) -> Result<Value<'static>> {
        let kind = Number::of(marker)?;
        Ok(kind.value(self.take(kind.size())?))
    }

    fn length(&mut self) -> Result<usize> {
        let marker = self.marker()?;
        let Value::Integer(length) = self.number(marker)? else {
            return Err("has a length that is no integer");
        };
        usize::try_from(length).map_err(|_| "has a negative length")
    }

    fn text(&mut self) -> Result<std::borrow::Cow<'a, str>> {
        let length = self.length()?;
        Ok(String::from_utf8_lossy(self.take(length)?))
    }

    /// A container's items, which are either counted or followed by `end`. Each takes at least a byte.
    fn items<T>(&mut self, end: u8, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (count, mut items) = (if self.accept(b'#') { Some(self.length()?) } else { None }, Vec::new());
        while count.map_or_else(|| !self.accept(end), |count| items.len() < count) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn value(&mut self, depth: usize) -> Result<Value<'a>> {
        Ok(match self.marker()? {
            _ if depth > MOST_DEPTH => return Err("is nested too deeply"),
            b'Z' => Value::Null,
            b'T' => Value::Bool(true),
            b'F' => Value::Bool(false),
            b'S' => Value::Text(self.text()?),
            b'[' if self.accept(b'$') => {
                let kind = Number::of(self.marker()?)?;
                let count = if self.marker()? == b'#' {
                    self.length()?
                } else {
                    return Err("has a list with no count");
                };
                Value::Packed(kind, self.take(count.saturating_mul(kind.size()))?)
            }
            b'[' => Value::List(self.items(b']', |reader| reader.value(depth + 1))?),
            b'{' => Value::Object(self.items(b'}', |reader| Ok((reader.text()?, reader.value(depth + 1)?)))?),
            marker => self.number(marker)?,
        })
    }
}
