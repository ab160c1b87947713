//! Shows a model only the batch sizes that TensorFlow Serving's batching parameters allow.

use infermux_tensor::{NamedTensor, Tensor, TensorError, rows};

use crate::{Code, Error, FixedBatching, Result};

type Tensors = Vec<NamedTensor>;

/// Runs `inputs` in pieces of at most the execution size, each filled up to an allowed size.
pub(super) fn call_in_sizes(
    fixed: &FixedBatching,
    inputs: Tensors,
    call: impl Fn(Tensors) -> Result<Tensors>,
) -> Result<Tensors> {
    let total = inputs.first().and_then(|input| input.tensor.shape().first()).copied().unwrap_or(0);
    let most = fixed.max_batch_rows.max(1);
    let filled = |count| fixed.allowed_sizes.iter().copied().find(|&size| size >= count).unwrap_or(count);
    if total == 0 || (total <= most && filled(total) == total) {
        return call(inputs);
    }
    let mut pieces = Vec::new();
    for start in (0..total).step_by(most) {
        let count = most.min(total - start);
        let spare = filled(count) - count;
        let piece = map(&inputs, |_, tensor| {
            let piece = rows::split(tensor, &[start, count, total - start - count])?.swap_remove(1);
            let first_row = rows::split(&piece, &[1, count - 1])?.swap_remove(0);
            rows::join(
                &std::iter::once(&piece).chain(std::iter::repeat_n(&first_row, spare)).collect::<Vec<_>>(),
            )
        })?;
        pieces
            .push(map(&call(piece)?, |_, tensor| Ok(rows::split(tensor, &[count, spare])?.swap_remove(0)))?);
    }
    map(&pieces[0], |name, _| {
        let parts = pieces.iter().flatten().filter(|output| output.name == name);
        rows::join(&parts.map(|output| &output.tensor).collect::<Vec<_>>())
    })
}

fn map(tensors: &Tensors, change: impl Fn(&str, &Tensor) -> Result<Tensor, TensorError>) -> Result<Tensors> {
    let changed = tensors.iter().map(|NamedTensor { name, tensor }| match change(name, tensor) {
        Ok(tensor) => Ok(NamedTensor::new(name.clone(), tensor)),
        Err(error) => {
            Err(Error::new(Code::FailedPrecondition, format!("tensor '{name}' cannot be batched: {error}")))
        }
    });
    changed.collect()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn the_model_sees_only_allowed_sizes_and_the_caller_only_its_rows() {
        let fixed =
            FixedBatching { max_batch_rows: 4, allowed_sizes: vec![2, 4], ..FixedBatching::default() };
        let inputs = vec![NamedTensor::new("x", Tensor::from_slice(&[7], &[1u8, 2, 3, 4, 5, 6, 7]).unwrap())];
        let seen = RefCell::new(Vec::new());
        let outputs = call_in_sizes(&fixed, inputs.clone(), |piece| {
            seen.borrow_mut().push(piece[0].tensor.data().to_vec());
            Ok(piece)
        });
        assert_eq!(outputs.unwrap(), inputs);
        assert_eq!(*seen.borrow(), [[1, 2, 3, 4], [5, 6, 7, 5]]);
    }
}
