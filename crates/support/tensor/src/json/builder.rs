//! Reads JSON values straight into a tensor's buffer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use half::{bf16, f16};

use super::number::Literal;
use super::{Dialect, JsonError, Problem, Reader};
use crate::schema::{MISSING_INTEGER, MISSING_TEXT};
use crate::tensor::Buffer;
use crate::{DataType, Element, MAX_RANK, Shape, Tensor, TensorError, strings};

type Result<T> = std::result::Result<T, JsonError>;

/// Gathers the elements of one tensor, from one JSON value or from one for each row.
#[derive(Debug)]
pub struct Builder {
    datatype: DataType,
    data: Vec<u8>,
    count: usize,
}

impl Builder {
    pub fn new(datatype: DataType) -> Self {
        Self { datatype, data: Vec::new(), count: 0 }
    }

    /// Makes room for `count` more elements, or for as many as the rest of the text could hold.
    pub fn reserve(&mut self, count: usize, reader: &Reader<'_>) {
        let count = count.min(reader.rest().len() / 2 + 1);
        self.data.reserve_exact(count * self.datatype.size().unwrap_or(4));
    }

    /// Appends a bare value, or those of a list that is nested in any way.
    pub fn read_flat(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        self.read(reader, None)
    }

    /// As [`Self::read_flat`], for a table's cells: `null` is a missing value, `true` and `false` are 1 and 0,
    /// and a number may be in quotes.
    pub fn read_cells(&mut self, reader: &mut Reader<'_>) -> Result<()> {
        let mut walk = Walk { reader, out: &mut self.data, nesting: None };
        self.count += match self.datatype {
            DataType::F32 => walk.value(float_cell::<f32>),
            DataType::F64 => walk.value(float_cell::<f64>),
            DataType::I64 => walk.value(integer_cell),
            DataType::Bytes => walk.value(text_cell),
            _ => return self.read_flat(reader),
        }?;
        Ok(())
    }

    /// Appends a bare value or evenly nested lists, and gives the shape that the nesting shows.
    pub fn read_nested(&mut self, reader: &mut Reader<'_>) -> Result<Shape> {
        let mut nesting = Nesting::default();
        self.read(reader, Some(&mut nesting))?;
        Ok(nesting.lengths.into_iter().flatten().collect())
    }

    /// How many elements have been read.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn finish(self, shape: &[usize]) -> std::result::Result<Tensor, TensorError> {
        let expected = crate::element_count(shape)?;
        if expected != self.count {
            return Err(TensorError::ElementCount { shape: shape.to_vec(), expected, actual: self.count });
        }
        Ok(Tensor {
            datatype: self.datatype,
            shape: Shape::from_slice(shape),
            data: Buffer::Host(self.data.into()),
        })
    }

    fn read(&mut self, reader: &mut Reader<'_>, nesting: Option<&mut Nesting>) -> Result<()> {
        let mut walk = Walk { reader, out: &mut self.data, nesting };
        self.count += match self.datatype {
            DataType::Bool => walk.value(boolean),
            DataType::U8 => walk.value(integer::<u8>),
            DataType::U16 => walk.value(integer::<u16>),
            DataType::U32 => walk.value(integer::<u32>),
            DataType::U64 => walk.value(integer::<u64>),
            DataType::I8 => walk.value(integer::<i8>),
            DataType::I16 => walk.value(integer::<i16>),
            DataType::I32 => walk.value(integer::<i32>),
            DataType::I64 => walk.value(integer::<i64>),
            DataType::F16 => walk.value(float::<f16>),
            DataType::Bf16 => walk.value(float::<bf16>),
            DataType::F32 => walk.value(float::<f32>),
            DataType::F64 => walk.value(float::<f64>),
            DataType::Bytes => walk.value(string),
            complex => Err(walk.reader.error(Problem::Unsupported(complex))),
        }?;
        Ok(())
    }
}

/// What the lists seen so far say about the shape.
#[derive(Default)]
struct Nesting {
    /// By depth; `None` while the first list there is still open.
    lengths: smallvec::SmallVec<[Option<usize>; 4]>,
}

impl Nesting {
    fn enter(&mut self, depth: usize) -> std::result::Result<(), Problem> {
        if depth < self.lengths.len() {
            return Ok(());
        }
        // The first list to end fixes the rank.
        if self.lengths.last().is_some_and(Option::is_some) {
            return Err(Problem::RaggedDepth { depth });
        }
        if depth == MAX_RANK {
            return Err(Problem::Tensor(TensorError::RankTooHigh(depth + 1)));
        }
        self.lengths.push(None);
        Ok(())
    }

    fn leave(&mut self, depth: usize, lists: usize, values: usize) -> std::result::Result<(), Problem> {
        if values > 0 && depth + 1 < self.lengths.len() {
            return Err(Problem::RaggedDepth { depth: depth + 1 });
        }
        let actual = lists + values;
        match *self.lengths[depth].get_or_insert(actual) {
            expected if expected == actual => Ok(()),
            expected => Err(Problem::RaggedLength { depth, expected, actual }),
        }
    }
}

struct Walk<'w, 'a> {
    reader: &'w mut Reader<'a>,
    out: &'w mut Vec<u8>,
    nesting: Option<&'w mut Nesting>,
}

impl<'a> Walk<'_, 'a> {
    /// Gives the count of elements read.
    fn value(
        &mut self,
        element: impl Fn(&mut Reader<'a>, &mut Vec<u8>) -> Result<()> + Copy,
    ) -> Result<usize> {
        match self.reader.token() {
            Some(b'[') => self.list(0, element),
            _ => element(self.reader, self.out).map(|()| 1),
        }
    }

    /// The reader's own limit on depth bounds the recursion.
    fn list(
        &mut self,
        depth: usize,
        element: impl Fn(&mut Reader<'a>, &mut Vec<u8>) -> Result<()> + Copy,
    ) -> Result<usize> {
        if let Some(nesting) = &mut self.nesting {
            nesting.enter(depth).map_err(|problem| self.reader.error(problem))?;
        }
        self.reader.begin_list()?;
        let (mut lists, mut values, mut below) = (0, 0, 0);
        while self.reader.next_item()? {
            if self.reader.token() == Some(b'[') {
                below += self.list(depth + 1, element)?;
                lists += 1;
            } else {
                element(self.reader, self.out)?;
                values += 1;
            }
        }
        if let Some(nesting) = &mut self.nesting {
            nesting.leave(depth, lists, values).map_err(|problem| self.reader.error(problem))?;
        }
        Ok(values + below)
    }
}

#[cold]
fn wrong_element(reader: &Reader<'_>, datatype: DataType) -> JsonError {
    reader.unexpected(|found| Problem::WrongElement { datatype, found })
}

fn boolean(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    out.push(reader.bool().map_err(|_| wrong_element(reader, DataType::Bool))?.into());
    Ok(())
}

#[inline(always)]
fn integer<T: Element + TryFrom<i128>>(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let Some(literal) = Literal::scan(reader.rest()).filter(|literal| literal.is_integer) else {
        return Err(wrong_element(reader, T::DATATYPE));
    };
    let value = literal.integer().and_then(|value| T::try_from(value).ok());
    out.extend_from_slice(bytemuck::bytes_of(&value.ok_or_else(|| reader.out_of_range(T::DATATYPE))?));
    reader.at += literal.text.len();
    Ok(())
}

trait Float: Element {
    fn narrow(value: f64) -> Self;

    #[inline(always)]
    fn round(literal: &Literal<'_>) -> Option<Self> {
        literal.double().map(Self::narrow)
    }
}

impl Float for f16 {
    fn narrow(value: f64) -> Self {
        Self::from_f64(value)
    }
}

impl Float for bf16 {
    fn narrow(value: f64) -> Self {
        Self::from_f64(value)
    }
}

impl Float for f32 {
    fn narrow(value: f64) -> Self {
        value as Self
    }

    #[inline(always)]
    fn round(literal: &Literal<'_>) -> Option<Self> {
        literal.single()
    }
}

impl Float for f64 {
    fn narrow(value: f64) -> Self {
        value
    }
}

#[inline(always)]
fn float<T: Float>(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let value = match Literal::scan(reader.rest()) {
        Some(literal) => {
            let value = T::round(&literal).ok_or_else(|| reader.out_of_range(T::DATATYPE))?;
            reader.at += literal.text.len();
            value
        }
        None => T::narrow(reader.non_finite().ok_or_else(|| wrong_element(reader, T::DATATYPE))?),
    };
    out.extend_from_slice(bytemuck::bytes_of(&value));
    Ok(())
}

#[inline(always)]
fn float_cell<T: Float>(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let value = match reader.token() {
        Some(b'n') if reader.null() => f64::NAN,
        Some(b't' | b'f') => reader.bool()?.into(),
        Some(b'"') => quoted_number(reader, T::DATATYPE)?,
        _ => return float::<T>(reader, out),
    };
    out.extend_from_slice(bytemuck::bytes_of(&T::narrow(value)));
    Ok(())
}

fn integer_cell(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let value = match reader.token() {
        Some(b'n') if reader.null() => MISSING_INTEGER,
        Some(b't' | b'f') => reader.bool()?.into(),
        Some(b'"') => quoted_number(reader, DataType::I64)?,
        _ => return integer::<i64>(reader, out),
    };
    out.extend_from_slice(&value.to_le_bytes());
    Ok(())
}

fn quoted_number<T: std::str::FromStr>(reader: &mut Reader<'_>, datatype: DataType) -> Result<T> {
    let start = reader.clone();
    reader.string()?.trim().parse().map_err(|_| wrong_element(&start, datatype))
}

fn text_cell(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    match reader.null() {
        true => strings::push(out, MISSING_TEXT).map_err(|error| reader.error(Problem::Tensor(error))),
        false => string(reader, out),
    }
}

fn string(reader: &mut Reader<'_>, out: &mut Vec<u8>) -> Result<()> {
    let pushed = match (reader.token(), reader.dialect) {
        (Some(b'"'), Dialect::V2) => strings::push(out, reader.string()?.as_bytes()),
        (Some(b'"'), Dialect::TensorFlow) => strings::push(out, &reader.bytes()?),
        _ => {
            let start = reader.clone();
            let text = reader.base64_text().ok_or_else(|| wrong_element(&start, DataType::Bytes))?;
            strings::push(
                out,
                &STANDARD_PAD_INDIFFERENT.decode(text).map_err(|_| start.error(Problem::Base64))?,
            )
        }
    };
    pushed.map_err(|error| reader.error(Problem::Tensor(error)))
}
