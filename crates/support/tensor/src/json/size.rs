//! The most that a tensor's JSON can take, so that room can be found before it is written.

use super::{Floats, Style};
use crate::{DataType, Tensor};

/// Smaller string tensors are assumed to need the worst-case escaping, without a scan.
const MIN_SCANNED_BYTES: usize = 1 << 20;
/// `{"b64":""},` and padding.
const STRING_OVERHEAD: usize = 14;
/// `\u0000`
const ESCAPE: usize = 6;

/// An upper bound on what [`super::write_flat`] writes.
pub fn most_flat_bytes(tensor: &Tensor, style: Style) -> usize {
    // With its comma.
    let each = match tensor.datatype() {
        DataType::Bytes => return 2 + most_string_bytes(tensor),
        DataType::U8 => 4,
        DataType::I8 => 5,
        DataType::Bool | DataType::U16 => 6,
        DataType::I16 => 7,
        DataType::U32 | DataType::I32 => 12,
        DataType::U64 | DataType::I64 => 21,
        DataType::F16 | DataType::Bf16 | DataType::F32 if style.floats != Floats::Widened => 18,
        _ => 26,
    };
    tensor.element_count().saturating_mul(each).saturating_add(2)
}

/// An upper bound on what [`super::write_nested`] writes. An empty tensor may still have many lists.
pub fn most_nested_bytes(tensor: &Tensor, style: Style) -> usize {
    let (mut lists, mut total) = (1usize, most_flat_bytes(tensor, style));
    for &length in tensor.shape() {
        total = total.saturating_add(lists.saturating_mul(3));
        lists = lists.saturating_mul(length);
    }
    total
}

fn most_string_bytes(tensor: &Tensor) -> usize {
    let overhead = tensor.element_count() * STRING_OVERHEAD;
    if tensor.byte_size() * ESCAPE <= MIN_SCANNED_BYTES {
        return overhead + tensor.byte_size() * ESCAPE;
    }
    let most = |text: &[u8]| {
        let escaped = text.iter().filter(|byte| matches!(byte, b'"' | b'\\' | ..b' ')).count();
        (text.len() + escaped * (ESCAPE - 1)).max(text.len() * 4 / 3)
    };
    overhead + tensor.strings().map(most).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::{ByteStrings, write_flat, write_nested};
    use super::*;

    fn assert_bounded(tensor: &Tensor) {
        for floats in [Floats::Shortest, Floats::Widened, Floats::Printf] {
            for strings in [ByteStrings::TextOrBase64, ByteStrings::Base64] {
                let (style, mut flat, mut nested) = (Style { floats, strings }, Vec::new(), Vec::new());
                write_flat(&mut flat, tensor, style).unwrap();
                write_nested(&mut nested, tensor, style).unwrap();
                assert!(flat.len() <= most_flat_bytes(tensor, style), "{tensor:?} {style:?}");
                assert!(nested.len() <= most_nested_bytes(tensor, style), "{tensor:?} {style:?}");
            }
        }
    }

    proptest! {
        #[test]
        fn no_numbers_take_more(shape in prop::collection::vec(0..4usize, 0..4), bits: [u8; 8]) {
            use DataType::*;
            for datatype in [U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64] {
                let data = bits[..datatype.size().unwrap()].repeat(shape.iter().product());
                assert_bounded(&Tensor::new(datatype, &shape, data).unwrap());
            }
        }

        #[test]
        fn no_strings_take_more(texts: Vec<Vec<u8>>) {
            assert_bounded(&Tensor::from_strings(&[texts.len()], &texts).unwrap());
        }
    }

    #[test]
    fn long_strings_are_read_for_their_escapes() {
        for byte in [0, b'a', 0xff] {
            assert_bounded(&Tensor::from_strings(&[1], [vec![byte; MIN_SCANNED_BYTES]]).unwrap());
        }
        let plain = Tensor::from_strings(&[1], [vec![b'a'; MIN_SCANNED_BYTES]]).unwrap();
        assert!(most_flat_bytes(&plain, Style::default()) < 2 * MIN_SCANNED_BYTES);
    }
}
