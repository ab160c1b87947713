//! Our tensors to the embedded engine's, and back.

use bytes::Bytes;
use half::bf16;
use infermux_tensor::{DataType, Tensor};
use tract_onnx::prelude::tract_ndarray::ArrayD;
use tract_onnx::prelude::{self as tract, DatumType, IntoTValue, TValue, TractResult};
use tract_onnx::tract_core::internal::{TractErrorContext, bail};

fn engine_type(datatype: DataType) -> TractResult<DatumType> {
    Ok(match datatype {
        DataType::Bool => DatumType::Bool,
        DataType::U8 => DatumType::U8,
        DataType::U16 => DatumType::U16,
        DataType::U32 => DatumType::U32,
        DataType::U64 => DatumType::U64,
        DataType::I8 => DatumType::I8,
        DataType::I16 => DatumType::I16,
        DataType::I32 => DatumType::I32,
        DataType::I64 => DatumType::I64,
        DataType::F16 => DatumType::F16,
        DataType::Bf16 | DataType::F32 => DatumType::F32,
        DataType::F64 => DatumType::F64,
        DataType::Bytes => DatumType::String,
        DataType::Complex64 | DataType::Complex128 => bail!("the engine has no complex numbers"),
    })
}

/// Copies, since the engine must own its inputs: it computes in place where it can.
pub fn to_engine(tensor: &Tensor) -> TractResult<TValue> {
    let shape = tensor.shape();
    if tensor.datatype() == DataType::Bytes {
        let strings: Result<Vec<_>, _> =
            tensor.strings().map(|bytes| String::from_utf8(bytes.to_vec())).collect();
        let strings = strings.context("the embedded engine takes only UTF-8 strings")?;
        return Ok(tract::Tensor::from(ArrayD::from_shape_vec(shape, strings)?).into_tvalue());
    }
    if let Some(values) = tensor.values::<bf16>() {
        let widened: Vec<f32> = values.iter().map(|value| value.to_f32()).collect();
        return Ok(tract::Tensor::from_shape(shape, &widened)?.into_tvalue());
    }
    // From bytes, since a tensor in a gRPC message is seldom aligned, and aligning it first would copy it twice.
    let mut copy = tract::Tensor::zero_dt(engine_type(tensor.datatype())?, shape)?;
    copy.as_bytes_mut().copy_from_slice(tensor.data());
    Ok(copy.into_tvalue())
}

/// Gives the declared datatype, where the engine may have a symbolic or quantised one of its own.
pub fn from_engine(mut value: TValue, datatype: DataType) -> TractResult<Tensor> {
    let wanted = engine_type(datatype)?;
    if value.datum_type().unquantized() != wanted {
        value = value.cast_to_dt(wanted)?.into_owned().into_tvalue();
    }
    let shape = value.shape();
    Ok(match datatype {
        DataType::Bytes => Tensor::from_strings(shape, value.try_as_plain_ram()?.as_slice::<String>()?)?,
        DataType::Bf16 => {
            let wide = value.try_as_plain_ram()?;
            let rounded: Vec<bf16> =
                wide.as_slice::<f32>()?.iter().map(|&each| bf16::from_f32(each)).collect();
            Tensor::from_slice(shape, &rounded)?
        }
        _ => Tensor::new(datatype, shape, Bytes::from_owner(Buffer(value.clone())))?,
    })
}

struct Buffer(TValue);

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}
