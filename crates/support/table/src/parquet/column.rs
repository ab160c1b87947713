//! Some rows of one Parquet column, as cells.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, FixedLenByteArray, Int96};
use parquet::schema::types::ColumnDescriptor;

use super::unreadable;
use crate::cell::Cell;
use crate::{Result, TableError, dates};

/// What a stored value stands for.
#[derive(Debug, Clone, Copy)]
pub(super) enum Meaning {
    Itself,
    Unsigned,
    Day,
    Moment { per_second: i64, is_utc: bool },
    Decimal { scale: i32 },
    Float16,
    Uuid,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType::*;
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(kind)), _) => {
                let per_second = match kind.unit {
                    TimeUnit::MILLIS => 1_000,
                    TimeUnit::MICROS => 1_000_000,
                    TimeUnit::NANOS => 1_000_000_000,
                };
                Self::Moment { per_second, is_utc: kind.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Float16), _) => Self::Float16,
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (_, TIMESTAMP_MILLIS) => Self::Moment { per_second: 1_000, is_utc: true },
            (_, TIMESTAMP_MICROS) => Self::Moment { per_second: 1_000_000, is_utc: true },
            (_, DATE) => Self::Day,
            (_, DECIMAL) => Self::Decimal { scale: column.type_scale() },
            (_, UINT_8 | UINT_16 | UINT_32 | UINT_64) => Self::Unsigned,
            _ => Self::Itself,
        }
    }
}

#[derive(Debug)]
enum Values {
    Booleans(Vec<bool>),
    Int32(Vec<i32>),
    Int64(Vec<i64>),
    Int96(Vec<Int96>),
    Floats(Vec<f32>),
    Doubles(Vec<f64>),
    Texts(Vec<ByteArray>),
    Fixed(Vec<FixedLenByteArray>),
}

#[derive(Debug)]
pub(super) struct Column {
    meaning: Meaning,
    /// For each row, 0 if it has no value. Empty if the column cannot have nulls.
    levels: Vec<i16>,
    values: Values,
}

impl Column {
    pub fn read(reader: &mut ColumnReader, meaning: Meaning, rows: usize) -> Result<Self> {
        fn read<T: DataType>(
            reader: &mut ColumnReaderImpl<T>,
            rows: usize,
            levels: &mut Vec<i16>,
        ) -> Result<Vec<T::T>> {
            let mut values = Vec::new();
            let (count, ..) =
                reader.read_records(rows, Some(&mut *levels), None, &mut values).map_err(unreadable)?;
            let nulls = levels.iter().filter(|&&level| level == 0).count();
            if count != rows || values.len() + nulls != rows || ![0, rows].contains(&levels.len()) {
                return Err(unreadable("a column has another number of values than the file has rows"));
            }
            Ok(values)
        }
        let mut levels = Vec::new();
        let values = match reader {
            ColumnReader::BoolColumnReader(it) => Values::Booleans(read(it, rows, &mut levels)?),
            ColumnReader::Int32ColumnReader(it) => Values::Int32(read(it, rows, &mut levels)?),
            ColumnReader::Int64ColumnReader(it) => Values::Int64(read(it, rows, &mut levels)?),
            ColumnReader::Int96ColumnReader(it) => Values::Int96(read(it, rows, &mut levels)?),
            ColumnReader::FloatColumnReader(it) => Values::Floats(read(it, rows, &mut levels)?),
            ColumnReader::DoubleColumnReader(it) => Values::Doubles(read(it, rows, &mut levels)?),
            ColumnReader::ByteArrayColumnReader(it) => Values::Texts(read(it, rows, &mut levels)?),
            ColumnReader::FixedLenByteArrayColumnReader(it) => Values::Fixed(read(it, rows, &mut levels)?),
        };
        Ok(Self { meaning, levels, values })
    }

    /// The place of `row`'s value, if it has one. `next` counts the values of the rows before it.
    #[inline(always)]
    pub fn advance(&self, row: usize, next: &mut usize) -> Option<usize> {
        let has_value = self.levels.get(row) != Some(&0);
        *next += usize::from(has_value);
        has_value.then(|| *next - 1)
    }

    /// A value that has to be spelt is spelt in `spelling`.
    #[inline(always)]
    pub fn cell<'a>(&'a self, place: Option<usize>, spelling: &'a mut String) -> Result<Cell<'a>> {
        let Some(at) = place else { return Ok(Cell::Missing) };
        let integer = match (&self.values, self.meaning) {
            (Values::Doubles(values), _) => return Ok(Cell::Float(values[at])),
            (Values::Floats(values), _) => return Ok(Cell::Float(values[at].into())),
            (Values::Booleans(values), _) => return Ok(Cell::Boolean(values[at])),
            (Values::Texts(values), _) => return self.bytes(values[at].data(), spelling),
            (Values::Fixed(values), _) => return self.bytes(values[at].data(), spelling),
            (Values::Int96(values), _) => {
                return date(dates::moment(values[at].to_micros(), 1_000_000, false), spelling);
            }
            (Values::Int32(values), Meaning::Day) => return date(dates::day(values[at]), spelling),
            (Values::Int64(values), Meaning::Moment { per_second, is_utc }) => {
                return date(dates::moment(values[at], per_second, is_utc), spelling);
            }
            (Values::Int32(values), Meaning::Unsigned) => (values[at] as u32).into(),
            (Values::Int64(values), Meaning::Unsigned) => (values[at] as u64).into(),
            (Values::Int32(values), _) => values[at].into(),
            (Values::Int64(values), _) => values[at].into(),
        };
        Ok(self.scaled(integer))
    }

    #[inline(always)]
    fn scaled(&self, integer: i128) -> Cell<'static> {
        match self.meaning {
            // Parsing rounds once, where dividing would round twice.
            Meaning::Decimal { scale: scale @ 1.. } => {
                Cell::Float(format!("{integer}e-{scale}").parse().unwrap_or(f64::NAN))
            }
            _ => Cell::Integer(integer),
        }
    }

    fn bytes<'a>(&self, bytes: &'a [u8], spelling: &'a mut String) -> Result<Cell<'a>> {
        match (self.meaning, bytes) {
            (Meaning::Decimal { .. }, [first, rest @ ..]) if bytes.len() <= 16 => Ok(self.scaled(
                rest.iter().fold(i128::from(*first as i8), |sum, &byte| sum << 8 | i128::from(byte)),
            )),
            (Meaning::Decimal { .. }, _) => Err(TableError::new("a decimal may have at most 38 digits")),
            (Meaning::Float16, &[low, high]) => Ok(Cell::Float(half::f16::from_le_bytes([low, high]).into())),
            (Meaning::Uuid, _) if bytes.len() == 16 => {
                *spelling = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
                [20, 16, 12, 8].into_iter().for_each(|at| spelling.insert(at, '-'));
                Ok(Cell::Text(spelling.as_bytes()))
            }
            _ => Ok(Cell::Text(bytes)),
        }
    }
}

fn date(text: Option<String>, spelling: &mut String) -> Result<Cell<'_>> {
    *spelling = text.ok_or_else(|| TableError::new("the date is out of range"))?;
    Ok(Cell::Text(spelling.as_bytes()))
}
