//! `TensorProto` to and from [`Tensor`], by TensorFlow's rules.

use bytes::Bytes;
use infermux_tensor::{DataType as Ours, MAX_RANK, Shape, Tensor, TensorError, element_count, strings};
use prost::encoding::{decode_varint, encode_varint};

use super::tensor_shape_proto::Dim;
use super::{DataType, TensorProto, TensorShapeProto};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TensorProtoError {
    #[error("datatype {0} cannot be sent")]
    DataType(String),
    #[error("its shape has a negative or unknown dimension")]
    Shape,
    #[error("`tensor_content` does not hold the lengths and bytes of {0} strings")]
    Strings(usize),
    #[error("it would take {size} bytes once written out, and only {limit} are allowed")]
    TooLarge { size: usize, limit: usize },
    #[error("Input is empty")]
    NoExamples,
    #[error(transparent)]
    Tensor(#[from] TensorError),
}

/// Plain types come before the quantised ones that share their layout.
const DATATYPES: [(DataType, Ours); 21] = [
    (DataType::DtFloat, Ours::F32),
    (DataType::DtDouble, Ours::F64),
    (DataType::DtInt32, Ours::I32),
    (DataType::DtInt64, Ours::I64),
    (DataType::DtString, Ours::Bytes),
    (DataType::DtBool, Ours::Bool),
    (DataType::DtUint8, Ours::U8),
    (DataType::DtUint16, Ours::U16),
    (DataType::DtUint32, Ours::U32),
    (DataType::DtUint64, Ours::U64),
    (DataType::DtInt8, Ours::I8),
    (DataType::DtInt16, Ours::I16),
    (DataType::DtHalf, Ours::F16),
    (DataType::DtBfloat16, Ours::Bf16),
    (DataType::DtComplex64, Ours::Complex64),
    (DataType::DtComplex128, Ours::Complex128),
    (DataType::DtQint8, Ours::I8),
    (DataType::DtQuint8, Ours::U8),
    (DataType::DtQint16, Ours::I16),
    (DataType::DtQuint16, Ours::U16),
    (DataType::DtQint32, Ours::I32),
];

impl DataType {
    pub fn of(datatype: Ours) -> Self {
        DATATYPES.iter().find(|pair| pair.1 == datatype).map_or(Self::DtInvalid, |pair| pair.0)
    }

    /// The type with this number; for a reference, the type that it refers to.
    pub fn dereferenced(number: i32) -> Self {
        Self::try_from(if number > 100 { number - 100 } else { number }).unwrap_or(Self::DtInvalid)
    }

    /// How its elements are laid out, unless they are handles, variants or smaller than a byte.
    pub fn layout(self) -> Option<Ours> {
        DATATYPES.iter().find(|pair| pair.0 == self).map(|pair| pair.1)
    }
}

impl TensorShapeProto {
    /// `None` means that even the rank is unknown.
    pub fn new(dims: Option<impl Iterator<Item = i64>>) -> Self {
        let unknown_rank = dims.is_none();
        let dim = dims.into_iter().flatten().map(|size| Dim { size, name: String::new() }).collect();
        Self { dim, unknown_rank }
    }

    pub fn dims(&self) -> Option<Vec<i64>> {
        (!self.unknown_rank).then(|| self.dim.iter().map(|dim| dim.size.max(-1)).collect())
    }
}

impl TensorProto {
    /// Too few typed values are made up with copies of the last, so a tiny message can describe a
    /// huge tensor. One of more than `limit` bytes is refused before it is built.
    pub fn to_tensor(&self, limit: usize) -> Result<Tensor, TensorProtoError> {
        let datatype = DataType::try_from(self.dtype).ok().and_then(DataType::layout).ok_or_else(|| {
            let name = DataType::try_from(self.dtype).map(|dtype| dtype.as_str_name().to_owned());
            TensorProtoError::DataType(name.unwrap_or_else(|_| self.dtype.to_string()))
        })?;
        let shape = self.shape()?;
        let count = element_count(&shape)?;
        let size = count * datatype.size().unwrap_or(4);
        if size > limit {
            return Err(TensorProtoError::TooLarge { size, limit });
        }
        let data = match (datatype, self.tensor_content.is_empty() || count == 0) {
            (Ours::Bytes, true) => repeat_strings(&self.string_val, count, limit)?.into(),
            (Ours::Bytes, false) => unpack_strings(&self.tensor_content, count)?.into(),
            (_, true) => self.repeat_numbers(datatype, size).into(),
            (_, false) => self.tensor_content.clone(),
        };
        Ok(Tensor::new(datatype, &shape, data)?)
    }

    /// `dtype` must have the tensor's layout. Clients read the typed fields unless they were told
    /// to expect `tensor_content`.
    pub fn from_tensor(tensor: &Tensor, dtype: DataType, as_content: bool) -> Self {
        let shape = TensorShapeProto::new(Some(tensor.shape().iter().map(|&size| size as i64)));
        let mut proto = Self { dtype: dtype as i32, tensor_shape: Some(shape), ..Self::default() };
        let data = tensor.data();
        match tensor.datatype() {
            Ours::Bytes if as_content => proto.tensor_content = pack_strings(tensor),
            _ if as_content => proto.tensor_content = data.clone(),
            Ours::Bytes => proto.string_val = tensor.strings().map(|text| data.slice_ref(text)).collect(),
            Ours::Bool => proto.bool_val = read(data, |[byte]| byte != 0),
            Ours::U8 => proto.int_val = read(data, |[byte]| byte.into()),
            Ours::I8 => proto.int_val = read(data, |bytes| i8::from_le_bytes(bytes).into()),
            Ours::U16 => proto.int_val = read(data, |bytes| u16::from_le_bytes(bytes).into()),
            Ours::I16 => proto.int_val = read(data, |bytes| i16::from_le_bytes(bytes).into()),
            Ours::F16 | Ours::Bf16 => proto.half_val = read(data, |bytes| u16::from_le_bytes(bytes).into()),
            Ours::I32 => proto.int_val = read(data, i32::from_le_bytes),
            Ours::U32 => proto.uint32_val = read(data, u32::from_le_bytes),
            Ours::I64 => proto.int64_val = read(data, i64::from_le_bytes),
            Ours::U64 => proto.uint64_val = read(data, u64::from_le_bytes),
            Ours::F32 => proto.float_val = read(data, f32::from_le_bytes),
            Ours::F64 => proto.double_val = read(data, f64::from_le_bytes),
            Ours::Complex64 => proto.scomplex_val = read(data, f32::from_le_bytes),
            Ours::Complex128 => proto.dcomplex_val = read(data, f64::from_le_bytes),
        }
        proto
    }

    fn shape(&self) -> Result<Shape, TensorProtoError> {
        match &self.tensor_shape {
            None => Ok(Shape::new()),
            Some(shape) if shape.unknown_rank => Err(TensorProtoError::Shape),
            Some(shape) if shape.dim.len() > MAX_RANK => {
                Err(TensorError::RankTooHigh(shape.dim.len()).into())
            }
            Some(shape) => {
                shape.dim.iter().map(|dim| dim.size.try_into().map_err(|_| TensorProtoError::Shape)).collect()
            }
        }
    }

    /// Exactly `size` bytes. Narrow integers keep their low bits, as in TensorFlow.
    fn repeat_numbers(&self, datatype: Ours, size: usize) -> Vec<u8> {
        let mut data = match datatype {
            Ours::Bool => write(&self.bool_val, |value| [value.into()]),
            Ours::U8 | Ours::I8 => write(&self.int_val, |value| [value as u8]),
            Ours::U16 | Ours::I16 => write(&self.int_val, |value| (value as u16).to_le_bytes()),
            Ours::F16 | Ours::Bf16 => write(&self.half_val, |value| (value as u16).to_le_bytes()),
            Ours::I32 => write(&self.int_val, i32::to_le_bytes),
            Ours::U32 => write(&self.uint32_val, u32::to_le_bytes),
            Ours::I64 => write(&self.int64_val, i64::to_le_bytes),
            Ours::U64 => write(&self.uint64_val, u64::to_le_bytes),
            Ours::F32 => write(&self.float_val, f32::to_le_bytes),
            Ours::F64 => write(&self.double_val, f64::to_le_bytes),
            Ours::Complex64 => write(&self.scomplex_val, f32::to_le_bytes),
            Ours::Complex128 => write(&self.dcomplex_val, f64::to_le_bytes),
            Ours::Bytes => Vec::new(),
        };
        let width = datatype.size().unwrap_or(1);
        data.truncate(size.min(data.len() - data.len() % width));
        let Some(last) = data.len().checked_sub(width) else { return vec![0; size] };
        data.reserve_exact(size - data.len());
        while data.len() < size {
            data.extend_from_within(last..data.len().min(last + size - data.len()));
        }
        data
    }
}

fn read<const N: usize, T>(data: &[u8], convert: impl Fn([u8; N]) -> T) -> Vec<T> {
    data.as_chunks().0.iter().map(|&bytes| convert(bytes)).collect()
}

fn write<const N: usize, T: Copy>(values: &[T], convert: impl Fn(T) -> [u8; N]) -> Vec<u8> {
    values.iter().map(|&value| convert(value)).collect::<Vec<_>>().into_flattened()
}

fn repeat_strings(values: &[Bytes], count: usize, limit: usize) -> Result<Vec<u8>, TensorProtoError> {
    let given = &values[..count.min(values.len())];
    let last = given.last().map_or(&[][..], |last| last);
    let repeats = count - given.len();
    let size = given.iter().map(|text| 4 + text.len()).sum::<usize>();
    let size = size.saturating_add(repeats.saturating_mul(4 + last.len()));
    if size > limit {
        return Err(TensorProtoError::TooLarge { size, limit });
    }
    let mut data = Vec::with_capacity(size);
    for text in given.iter().map(|text| &text[..]).chain(std::iter::repeat_n(last, repeats)) {
        strings::push(&mut data, text)?;
    }
    Ok(data)
}

/// `tensor_content` holds every length as a varint, and then every string.
fn unpack_strings(content: &[u8], count: usize) -> Result<Vec<u8>, TensorProtoError> {
    let malformed = || TensorProtoError::Strings(count);
    let (mut lengths, mut texts) = (content, content);
    for _ in 0..count {
        decode_varint(&mut texts).map_err(|_| malformed())?;
    }
    let mut data = Vec::with_capacity(texts.len() + 4 * count);
    for _ in 0..count {
        let length = decode_varint(&mut lengths).map_err(|_| malformed())?;
        strings::push(&mut data, texts.split_off(..length as usize).ok_or_else(malformed)?)?;
    }
    if texts.is_empty() { Ok(data) } else { Err(malformed()) }
}

fn pack_strings(tensor: &Tensor) -> Bytes {
    let mut content = Vec::with_capacity(tensor.data().len());
    tensor.strings().for_each(|text| encode_varint(text.len() as u64, &mut content));
    tensor.strings().for_each(|text| content.extend_from_slice(text));
    content.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn proto(dtype: DataType, dims: &[i64]) -> TensorProto {
        let tensor_shape = Some(TensorShapeProto::new(Some(dims.iter().copied())));
        TensorProto { dtype: dtype as i32, tensor_shape, ..TensorProto::default() }
    }

    #[test]
    fn the_last_value_fills_a_tensor_and_a_surplus_is_dropped() {
        let floats = |dims: &[i64], values: &[f32]| {
            let proto = TensorProto { float_val: values.to_vec(), ..proto(DataType::DtFloat, dims) };
            proto.to_tensor(100).unwrap().values::<f32>().unwrap().to_vec()
        };
        assert_eq!(floats(&[7], &[1.0, 2.0]), [1.0, 2.0, 2.0, 2.0, 2.0, 2.0, 2.0]);
        assert_eq!(floats(&[1], &[1.0, 2.0]), [1.0]);
        assert_eq!(floats(&[2], &[]), [0.0, 0.0]);
    }

    #[test]
    fn a_small_message_cannot_ask_for_a_huge_tensor() {
        let numbers = proto(DataType::DtFloat, &[1 << 40]);
        assert!(matches!(numbers.to_tensor(1 << 20), Err(TensorProtoError::TooLarge { .. })));
        let texts =
            TensorProto { string_val: vec![vec![0; 2000].into()], ..proto(DataType::DtString, &[1000]) };
        assert!(matches!(texts.to_tensor(1 << 20), Err(TensorProtoError::TooLarge { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn both_forms_come_back_unchanged(kind in 0..DATATYPES.len(), seed: [u8; 16], rows in 0..4usize, as_content: bool) {
            let (dtype, datatype) = DATATYPES[kind];
            let tensor = match datatype.size() {
                None => Tensor::from_strings(&[rows], (0..rows).map(|row| &seed[..row * 3])),
                Some(_) if datatype == Ours::Bool => Tensor::new(datatype, &[rows], vec![seed[0] & 1; rows]),
                Some(size) => Tensor::new(datatype, &[rows], seed[..size].repeat(rows)),
            }.unwrap();
            prop_assert_eq!(TensorProto::from_tensor(&tensor, dtype, as_content).to_tensor(100), Ok(tensor));
        }

        #[test]
        fn any_content_is_read_or_refused(dtype in 0..25, dims in prop::collection::vec(-1..4i64, 0..3), content: Vec<u8>) {
            let proto = TensorProto { dtype, tensor_content: content.into(), ..proto(DataType::DtInvalid, &dims) };
            if let Ok(tensor) = proto.to_tensor(1000) {
                prop_assert!(tensor.shape().iter().map(|&size| size as i64).eq(dims));
            }
        }
    }
}
