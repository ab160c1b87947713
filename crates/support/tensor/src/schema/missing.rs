//! A missing value, as the bytes of a tensor's element.

use half::{bf16, f16};

use super::{MISSING_INTEGER, MISSING_TEXT};
use crate::DataType;

/// `None` if the datatype has no value to spare.
pub fn missing_element(datatype: DataType) -> Option<&'static [u8]> {
    match datatype {
        DataType::F16 => Some(&const { f16::NAN.to_bits().to_le_bytes() }),
        DataType::Bf16 => Some(&const { bf16::NAN.to_bits().to_le_bytes() }),
        DataType::F32 => Some(&const { f32::NAN.to_le_bytes() }),
        DataType::F64 => Some(&const { f64::NAN.to_le_bytes() }),
        DataType::I64 => Some(&const { MISSING_INTEGER.to_le_bytes() }),
        DataType::Bytes => Some(MISSING_TEXT),
        _ => None,
    }
}
