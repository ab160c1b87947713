//! Moves numbers between datatypes. A float may be rounded; nothing is wrapped or truncated.

use std::fmt;

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};

use crate::{DataType, Tensor, TensorError};

type Result<T> = std::result::Result<T, TensorError>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Integer).or_else(|_| text.parse().map(Self::Float)).ok()
    }

    pub fn as_float(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    pub fn as_integer(self) -> Option<i128> {
        match self {
            Self::Integer(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    /// Appends this number as an element of `datatype`.
    pub fn push(self, datatype: DataType, out: &mut Vec<u8>) -> Result<()> {
        fn whole<T: TryFrom<i128> + bytemuck::Pod>(number: Number, out: &mut Vec<u8>) -> bool {
            let value = number.as_integer().and_then(|value| T::try_from(value).ok());
            value.map(|value| out.extend_from_slice(bytemuck::bytes_of(&value))).is_some()
        }
        let float = self.as_float();
        let mut rounded = |bytes: &[u8], is_finite: bool| {
            out.extend_from_slice(bytes);
            is_finite == float.is_finite()
        };
        let fits = match datatype {
            DataType::F16 => rounded(&f16::from_f64(float).to_le_bytes(), f16::from_f64(float).is_finite()),
            DataType::Bf16 => {
                rounded(&bf16::from_f64(float).to_le_bytes(), bf16::from_f64(float).is_finite())
            }
            DataType::F32 => rounded(&(float as f32).to_le_bytes(), (float as f32).is_finite()),
            DataType::F64 => rounded(&float.to_le_bytes(), float.is_finite()),
            DataType::Bool => matches!(self.as_integer(), Some(0 | 1)) && whole::<u8>(self, out),
            DataType::U8 => whole::<u8>(self, out),
            DataType::U16 => whole::<u16>(self, out),
            DataType::U32 => whole::<u32>(self, out),
            DataType::U64 => whole::<u64>(self, out),
            DataType::I8 => whole::<i8>(self, out),
            DataType::I16 => whole::<i16>(self, out),
            DataType::I32 => whole::<i32>(self, out),
            DataType::I64 => whole::<i64>(self, out),
            DataType::Bytes | DataType::Complex64 | DataType::Complex128 => false,
        };
        if !fits {
            return Err(TensorError::NotOfType { value: self.to_string(), datatype });
        }
        Ok(())
    }
}

pub fn is_float(datatype: DataType) -> bool {
    matches!(datatype, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64)
}

pub fn tensor(datatype: DataType, shape: &[usize], numbers: impl Iterator<Item = Number>) -> Result<Tensor> {
    let mut data = Vec::new();
    for number in numbers {
        number.push(datatype, &mut data)?;
    }
    Tensor::new(datatype, shape, data)
}

/// `None` for texts and complex numbers.
pub fn numbers(source: &Tensor) -> Option<impl Iterator<Item = Number>> {
    let element: fn(&[u8]) -> Number = match source.datatype() {
        DataType::Bool | DataType::U8 => |bytes| Number::Integer(read::<u8>(bytes).into()),
        DataType::U16 => |bytes| Number::Integer(read::<u16>(bytes).into()),
        DataType::U32 => |bytes| Number::Integer(read::<u32>(bytes).into()),
        DataType::U64 => |bytes| Number::Integer(read::<u64>(bytes).into()),
        DataType::I8 => |bytes| Number::Integer(read::<i8>(bytes).into()),
        DataType::I16 => |bytes| Number::Integer(read::<i16>(bytes).into()),
        DataType::I32 => |bytes| Number::Integer(read::<i32>(bytes).into()),
        DataType::I64 => |bytes| Number::Integer(read::<i64>(bytes).into()),
        DataType::F16 => |bytes| Number::Float(read::<f16>(bytes).into()),
        DataType::Bf16 => |bytes| Number::Float(read::<bf16>(bytes).into()),
        DataType::F32 => |bytes| Number::Float(read::<f32>(bytes).into()),
        DataType::F64 => |bytes| Number::Float(read(bytes)),
        DataType::Bytes | DataType::Complex64 | DataType::Complex128 => return None,
    };
    Some(source.data().chunks_exact(source.datatype().size()?).map(element))
}

pub fn convert(source: Tensor, datatype: DataType) -> Result<Tensor> {
    match source.datatype() {
        same if same == datatype => Ok(source),
        given => tensor(
            datatype,
            source.shape(),
            numbers(&source).ok_or(TensorError::Uncastable { given, datatype })?,
        ),
    }
}
