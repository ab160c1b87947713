//! The kinds of element that a tensor can hold.

use std::fmt;

use half::{bf16, f16};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    /// Byte strings, laid out as [`crate::strings`] describes.
    Bytes,
    /// Pairs of `f32`. TensorFlow has them; KServe V2 does not.
    Complex64,
    /// Pairs of `f64`.
    Complex128,
}

impl DataType {
    /// The 14 datatypes of KServe V2.
    pub const V2: [Self; 14] = [
        Self::Bool,
        Self::U8,
        Self::U16,
        Self::U32,
        Self::U64,
        Self::I8,
        Self::I16,
        Self::I32,
        Self::I64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
        Self::Bytes,
    ];

    /// The KServe V2 spelling.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::U8 => "UINT8",
            Self::U16 => "UINT16",
            Self::U32 => "UINT32",
            Self::U64 => "UINT64",
            Self::I8 => "INT8",
            Self::I16 => "INT16",
            Self::I32 => "INT32",
            Self::I64 => "INT64",
            Self::F16 => "FP16",
            Self::Bf16 => "BF16",
            Self::F32 => "FP32",
            Self::F64 => "FP64",
            Self::Bytes => "BYTES",
            Self::Complex64 => "COMPLEX64",
            Self::Complex128 => "COMPLEX128",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::V2.into_iter().rfind(|datatype| datatype.name() == name)
    }

    /// Bytes per element; `None` for byte strings, which vary.
    pub fn size(self) -> Option<usize> {
        match self {
            Self::Bool | Self::U8 | Self::I8 => Some(1),
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => Some(2),
            Self::U32 | Self::I32 | Self::F32 => Some(4),
            Self::U64 | Self::I64 | Self::F64 | Self::Complex64 => Some(8),
            Self::Complex128 => Some(16),
            Self::Bytes => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust number that is the element of one [`DataType`].
pub trait Element: bytemuck::Pod + Send + Sync {
    const DATATYPE: DataType;
}

macro_rules! elements {
    ($($number:ty => $datatype:ident),*) => {
        $(impl Element for $number {
            const DATATYPE: DataType = DataType::$datatype;
        })*
    };
}

elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
