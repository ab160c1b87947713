//! Writes a tensor's elements straight to the output.

use base64::prelude::{BASE64_STANDARD, Engine};
use half::{bf16, f16};

use super::{Unwritable, printf};
use crate::schema::MISSING_TEXT;
use crate::strings::Strings;
use crate::{DataType, Tensor};

type Result<T = ()> = std::result::Result<T, Unwritable>;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    pub floats: Floats,
    pub strings: ByteStrings,
}

/// How the float 1/3 is spelled. Each reads back to the same float.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Floats {
    /// `0.33333334`
    #[default]
    Shortest,
    /// `0.3333333432674408`: as a double, like Triton.
    Widened,
    /// `0.333333343`: like TensorFlow Serving.
    Printf,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ByteStrings {
    /// Bytes that are not UTF-8 are an error.
    #[default]
    Text,
    /// Bytes that are not UTF-8 are written as `{"b64": …}`.
    TextOrBase64,
    Base64,
    /// As `Text`, but a table's missing text is `null`.
    TextOrMissing,
}

/// All of `tensor` as one flat list.
pub fn write_flat(out: &mut Vec<u8>, tensor: &Tensor, style: Style) -> Result {
    Elements::new(tensor, style).write(out, &[tensor.element_count()])
}

/// All of `tensor`, nested by its shape.
pub fn write_nested(out: &mut Vec<u8>, tensor: &Tensor, style: Style) -> Result {
    Elements::new(tensor, style).write(out, tensor.shape())
}

/// A cursor over a tensor, so that the rows of several can be interleaved.
#[derive(Debug)]
pub struct Elements<'a> {
    datatype: DataType,
    rest: &'a [u8],
    style: Style,
}

impl<'a> Elements<'a> {
    pub fn new(tensor: &'a Tensor, style: Style) -> Self {
        Self { datatype: tensor.datatype, rest: tensor.data(), style }
    }

    /// Writes the next elements as lists of `shape`; one bare value if that is empty.
    pub fn write(&mut self, out: &mut Vec<u8>, shape: &[usize]) -> Result {
        let Some((&length, inner)) = shape.split_first() else {
            return self.run(out, 1).map(|()| drop_comma(out));
        };
        out.push(b'[');
        if inner.is_empty() {
            self.run(out, length)?;
        } else {
            for _ in 0..length {
                self.write(out, inner)?;
                out.push(b',');
            }
        }
        drop_comma(out);
        out.push(b']');
        Ok(())
    }

    /// Writes `count` elements, each with a comma after it.
    fn run(&mut self, out: &mut Vec<u8>, count: usize) -> Result {
        let floats = self.style.floats;
        match self.datatype {
            DataType::Bool => self.each(out, count, |out, [byte]| {
                out.extend_from_slice(if byte == 0 { b"false" } else { b"true" });
            }),
            DataType::U8 => self.each(out, count, |out, x| integer(out, u8::from_le_bytes(x))),
            DataType::U16 => self.each(out, count, |out, x| integer(out, u16::from_le_bytes(x))),
            DataType::U32 => self.each(out, count, |out, x| integer(out, u32::from_le_bytes(x))),
            DataType::U64 => self.each(out, count, |out, x| integer(out, u64::from_le_bytes(x))),
            DataType::I8 => self.each(out, count, |out, x| integer(out, i8::from_le_bytes(x))),
            DataType::I16 => self.each(out, count, |out, x| integer(out, i16::from_le_bytes(x))),
            DataType::I32 => self.each(out, count, |out, x| integer(out, i32::from_le_bytes(x))),
            DataType::I64 => self.each(out, count, |out, x| integer(out, i64::from_le_bytes(x))),
            DataType::F16 => {
                self.each(out, count, |out, x| single(out, f16::from_le_bytes(x).into(), floats))
            }
            DataType::Bf16 => {
                self.each(out, count, |out, x| single(out, bf16::from_le_bytes(x).into(), floats))
            }
            DataType::F32 => self.each(out, count, |out, x| single(out, f32::from_le_bytes(x), floats)),
            DataType::F64 => self.each(out, count, |out, x| double(out, f64::from_le_bytes(x), floats)),
            DataType::Bytes => return self.strings(out, count),
            complex => return Err(Unwritable::Unsupported(complex)),
        }
        Ok(())
    }

    #[inline(always)]
    fn each<const N: usize>(
        &mut self,
        out: &mut Vec<u8>,
        count: usize,
        write: impl Fn(&mut Vec<u8>, [u8; N]),
    ) {
        let (taken, rest) = self.rest.split_at(self.rest.len().min(count.saturating_mul(N)));
        self.rest = rest;
        out.reserve(taken.len() * 3);
        for &element in taken.as_chunks().0 {
            write(out, element);
            out.push(b',');
        }
    }

    fn strings(&mut self, out: &mut Vec<u8>, count: usize) -> Result {
        let mut strings = Strings(self.rest);
        for element in strings.by_ref().take(count) {
            match (str::from_utf8(element), self.style.strings) {
                (Ok(text), style) if style != ByteStrings::Base64 => write_string(out, text),
                (_, ByteStrings::TextOrMissing) if element == MISSING_TEXT => out.extend_from_slice(b"null"),
                (_, ByteStrings::Text | ByteStrings::TextOrMissing) => return Err(Unwritable::NotUtf8),
                _ => {
                    out.extend_from_slice(br#"{"b64":""#);
                    out.extend_from_slice(BASE64_STANDARD.encode(element).as_bytes());
                    out.extend_from_slice(br#""}"#);
                }
            }
            out.push(b',');
        }
        self.rest = strings.0;
        Ok(())
    }
}

/// Writes `text` in quotes, escaped.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    out.push(b'"');
    let mut rest = text.as_bytes();
    while let Some(at) = rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.extend_from_slice(&rest[..at]);
        out.push(b'\\');
        match rest[at] {
            b'\n' => out.push(b'n'),
            b'\r' => out.push(b'r'),
            b'\t' => out.push(b't'),
            byte @ b' '.. => out.push(byte),
            byte => out.extend([b'u', b'0', b'0', HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]),
        }
        rest = &rest[at + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

fn drop_comma(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
}

#[inline(always)]
fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

#[inline(always)]
fn single(out: &mut Vec<u8>, value: f32, floats: Floats) {
    match floats {
        Floats::Shortest if value.is_finite() => {
            out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes());
        }
        Floats::Printf if value.is_finite() => printf::single(out, value),
        _ => double(out, value.into(), floats),
    }
}

#[inline(always)]
fn double(out: &mut Vec<u8>, value: f64, floats: Floats) {
    match floats {
        _ if value.is_nan() => out.extend_from_slice(b"NaN"),
        _ if value.is_infinite() => {
            out.extend_from_slice(if value < 0.0 { b"-Infinity" } else { b"Infinity" })
        }
        Floats::Printf => printf::double(out, value),
        _ => out.extend_from_slice(zmij::Buffer::new().format_finite(value).as_bytes()),
    }
}
