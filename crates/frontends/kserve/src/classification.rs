//! Triton's classification extension: an output's highest scores, as `score:index[:label]`.

use std::cmp::Ordering;
use std::fmt::Display;

use half::{bf16, f16};
use infermux_engine::memory::Reservation;
use infermux_engine::{Error, Result};
use infermux_tensor::{DataType, Element, Tensor};

/// What a line takes beside its label, as a `String` and then in the tensor's growing buffer.
const LINE_BYTES: usize = 160;

/// `[rows, classes]` strings if `batched`, else `[classes]`; fewer if there are fewer scores.
pub(crate) fn classify(tensor: &Tensor, classes: usize, batched: bool, labels: &[String]) -> Result<Tensor> {
    let rows = tensor.shape().first().copied().filter(|_| batched);
    let width: usize = tensor.shape()[usize::from(rows.is_some())..].iter().product();
    let top = Top { tensor, width, classes: classes.min(width), labels };
    let label = labels.iter().map(String::len).sum::<usize>() / labels.len().max(1);
    let text = (rows.unwrap_or(1) * top.classes).saturating_mul(LINE_BYTES + 3 * label);
    let _room = Reservation::new(text.saturating_add(width * size_of::<usize>()), [])?;
    let lines = match tensor.datatype() {
        DataType::U8 => top.lines::<u8>(),
        DataType::U16 => top.lines::<u16>(),
        DataType::U32 => top.lines::<u32>(),
        DataType::U64 => top.lines::<u64>(),
        DataType::I8 => top.lines::<i8>(),
        DataType::I16 => top.lines::<i16>(),
        DataType::I32 => top.lines::<i32>(),
        DataType::I64 => top.lines::<i64>(),
        DataType::F16 => top.lines::<f16>(),
        DataType::Bf16 => top.lines::<bf16>(),
        DataType::F32 => top.lines::<f32>(),
        DataType::F64 => top.lines::<f64>(),
        other => {
            return Err(Error::invalid(format!(
                "class result not available for output due to unsupported type '{other}'"
            )));
        }
    };
    let shape: Vec<usize> = rows.into_iter().chain([top.classes]).collect();
    Tensor::from_strings(&shape, lines).map_err(|error| Error::internal(error.to_string()))
}

struct Top<'a> {
    tensor: &'a Tensor,
    width: usize,
    classes: usize,
    labels: &'a [String],
}

impl Top<'_> {
    fn lines<T: Element + PartialOrd + Display>(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for scores in self.tensor.values::<T>().unwrap_or_default().chunks(self.width.max(1)) {
            let is_nan = |index: usize| scores[index].partial_cmp(&scores[index]).is_none();
            let order = |&a: &usize, &b: &usize| -> Ordering {
                scores[b].partial_cmp(&scores[a]).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))).then(a.cmp(&b))
            };
            let mut best: Vec<usize> = (0..scores.len()).collect();
            best.select_nth_unstable_by(self.classes - 1, order);
            best.truncate(self.classes);
            best.sort_unstable_by(order);
            // Integers ignore the precision.
            lines.extend(best.into_iter().map(
                |index| match self.labels.get(index).filter(|l| !l.is_empty()) {
                    Some(label) => format!("{:.6}:{index}:{label}", scores[index]),
                    None => format!("{:.6}:{index}", scores[index]),
                },
            ));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_lists_its_highest_scores_and_nan_comes_last() {
        let scores = Tensor::from_slice(&[2, 3], &[f32::NAN, 7.0, 0.5, 1.0, 1.0, 2.0]).unwrap();
        let labels = ["cat", "dog"].map(String::from);
        let expected = ["7.000000:1:dog", "0.500000:2", "2.000000:2", "1.000000:0:cat"];
        assert_eq!(classify(&scores, 2, true, &labels), Ok(Tensor::from_strings(&[2, 2], expected).unwrap()));
    }

    #[test]
    fn without_batching_the_whole_tensor_is_one_row() {
        let scores = Tensor::from_slice(&[2, 1], &[3i8, 5]).unwrap();
        assert_eq!(classify(&scores, 9, false, &[]), Ok(Tensor::from_strings(&[2], ["5:1", "3:0"]).unwrap()));
    }
}
