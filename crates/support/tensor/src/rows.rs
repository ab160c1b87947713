//! Joins tensors along their first dimension, and cuts them apart again.

use crate::strings::Strings;
use crate::tensor::Buffer;
use crate::{DeviceSlice, Shape, Tensor, TensorError, element_count};

/// One tensor holding the rows of all `parts`, in order.
pub fn join(parts: &[&Tensor]) -> Result<Tensor, TensorError> {
    if let [only] = parts {
        return Ok((*only).clone());
    }
    let shape = joined_shape(parts)?;
    let buffers: Vec<&[u8]> = parts.iter().map(|part| &part.data()[..]).collect();
    Ok(Tensor { datatype: parts[0].datatype, shape, data: Buffer::Host(buffers.concat().into()) })
}

/// The shape that [`join`] gives, if `parts` can be joined.
pub fn joined_shape(parts: &[&Tensor]) -> Result<Shape, TensorError> {
    let (first, row) = match parts {
        [first, ..] if !first.shape.is_empty() => (first, &first.shape[1..]),
        _ => return Err(TensorError::NotJoinable),
    };
    let mut shape = first.shape.clone();
    shape[0] = 0;
    for part in parts {
        if part.datatype != first.datatype || part.shape.get(1..) != Some(row) {
            return Err(TensorError::NotJoinable);
        }
        shape[0] = shape[0].saturating_add(part.shape[0]);
    }
    element_count(&shape)?;
    Ok(shape)
}

/// Cuts `tensor` into pieces of the given row counts, without copying.
pub fn split(tensor: &Tensor, counts: &[usize]) -> Result<Vec<Tensor>, TensorError> {
    let expected = counts.iter().fold(0usize, |sum, &count| sum.saturating_add(count));
    if tensor.shape.first() != Some(&expected) {
        return Err(TensorError::Rows { expected, shape: tensor.shape.to_vec() });
    }
    let per_row: usize = tensor.shape[1..].iter().product();
    let mut end = 0;
    let pieces = counts.iter().map(|&count| {
        let start = end;
        end += match tensor.datatype.size() {
            Some(size) => count * per_row * size,
            None => {
                Strings(&tensor.data()[start..]).take(count * per_row).map(|element| 4 + element.len()).sum()
            }
        };
        let mut shape = tensor.shape.clone();
        shape[0] = count;
        let data = match &tensor.data {
            Buffer::Host(bytes) => Buffer::Host(bytes.slice(start..end)),
            Buffer::Device(slice) => {
                let base = slice.range.start;
                DeviceSlice::buffer(slice.memory.clone(), base + start..base + end)
            }
        };
        Tensor { datatype: tensor.datatype, shape, data }
    });
    Ok(pieces.collect())
}

/// Grows each dimension of `tensor` to that of `shape`, at its end, with copies of `filler`: the
/// bytes of one element. The caller bounds the size.
pub fn pad(tensor: &Tensor, shape: &[usize], filler: &[u8]) -> Result<Tensor, TensorError> {
    if shape.len() != tensor.shape.len() || shape.iter().zip(&tensor.shape).any(|(to, from)| to < from) {
        return Err(TensorError::NotJoinable);
    }
    if shape == tensor.shape() {
        return Ok(tensor.clone());
    }
    let mut padded = Vec::with_capacity(element_count(shape)?.saturating_mul(filler.len()));
    let mut rest = &tensor.data()[..];
    pad_into(&mut padded, &mut rest, tensor.datatype.size(), &tensor.shape, shape, filler);
    Tensor::new(tensor.datatype, shape, padded)
}

fn pad_into(
    out: &mut Vec<u8>,
    rest: &mut &[u8],
    size: Option<usize>,
    from: &[usize],
    to: &[usize],
    filler: &[u8],
) {
    let inner: usize = to[1..].iter().product();
    if from[1..] == to[1..] {
        let count = from[0] * inner;
        let length = size.map_or_else(|| Strings(rest).take(count).map(|e| 4 + e.len()).sum(), |s| s * count);
        let (kept, after) = rest.split_at(length);
        out.extend_from_slice(kept);
        *rest = after;
    } else if inner > 0 {
        (0..from[0]).for_each(|_| pad_into(out, rest, size, &from[1..], &to[1..], filler));
    }
    (0..(to[0] - from[0]) * inner).for_each(|_| out.extend_from_slice(filler));
}

/// The first `length` positions along `axis`.
pub fn crop(tensor: &Tensor, axis: usize, length: usize) -> Result<Tensor, TensorError> {
    let too_short = || TensorError::Rows { expected: length, shape: tensor.shape.to_vec() };
    let spare = tensor.shape.get(axis).and_then(|full| full.checked_sub(length)).ok_or_else(too_short)?;
    let mut shape = tensor.shape.clone();
    shape[axis] = length;
    if spare == 0 || tensor.byte_size() == 0 {
        return Ok(Tensor { shape, ..tensor.clone() });
    }
    let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product::<usize>());
    let flat = Tensor { shape: Shape::from_slice(&[tensor.element_count()]), ..tensor.clone() };
    let pieces = split(&flat, &[length * inner, spare * inner].repeat(outer))?;
    Ok(Tensor { shape, ..join(&pieces.iter().step_by(2).collect::<Vec<_>>())? })
}

/// The smallest shape that holds each of `parts`, which must be of one rank.
pub fn bounding_shape<'a>(parts: impl IntoIterator<Item = &'a Tensor>) -> Shape {
    parts.into_iter().fold(Shape::new(), |mut bound, part| {
        bound.resize(part.shape.len(), 0);
        bound.iter_mut().zip(&part.shape).for_each(|(most, &dim)| *most = dim.max(*most));
        bound
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn splitting_undoes_joining(counts in prop::collection::vec(0..4usize, 1..5), width in 0..4usize, text: bool) {
            let parts: Vec<Tensor> = counts.iter().enumerate().map(|(part, &rows)| {
                let values: Vec<i32> = (0..rows * width).map(|n| (part * 97 + n) as i32).collect();
                match text {
                    true => Tensor::from_strings(&[rows, width], values.iter().map(i32::to_string)),
                    false => Tensor::from_slice(&[rows, width], &values),
                }.unwrap()
            }).collect();
            let joined = join(&parts.iter().collect::<Vec<_>>()).unwrap();
            prop_assert_eq!(split(&joined, &counts).unwrap(), parts);
        }
    }

    #[test]
    fn the_wrong_number_of_rows_is_an_error() {
        let tensor = Tensor::from_slice(&[3], &[1u8, 2, 3]).unwrap();
        assert_eq!(split(&tensor, &[1, 1]), Err(TensorError::Rows { expected: 2, shape: vec![3] }));
    }

    #[test]
    fn padding_goes_at_the_end_of_each_dimension() {
        let numbers = Tensor::from_slice(&[2, 2], &[1u8, 2, 3, 4]).unwrap();
        assert_eq!(pad(&numbers, &[3, 3], &[9]).unwrap().data()[..], [1, 2, 9, 3, 4, 9, 9, 9, 9]);
        let words = Tensor::from_strings(&[2, 1], ["ab", "c"]).unwrap();
        let expected = Tensor::from_strings(&[2, 2], ["ab", "", "c", ""]).unwrap();
        assert_eq!(pad(&words, &[2, 2], &[0; 4]).unwrap(), expected);
        assert_eq!(crop(&expected, 1, 1).unwrap(), words);
    }
}
