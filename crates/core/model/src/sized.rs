//! Shows a model only certain batch sizes, such as those that TensorFlow Serving's batching
//! parameters allow.

use infermux_tensor::{NamedTensor, Tensor, rows};

use crate::{Code, Error, Result};

type Tensors = Vec<NamedTensor>;

/// Runs `inputs` in pieces of at most `most` rows, each filled up to one of the rising `sizes` with
/// copies of its first row. Rows are joined on the host unless `gather` does it.
pub fn call_in_sizes(
    inputs: Tensors,
    most: usize,
    sizes: &[usize],
    gather: impl Fn(&[&Tensor]) -> Option<Result<Tensor>>,
    mut call: impl FnMut(Tensors) -> Result<Tensors>,
) -> Result<Tensors> {
    let total = inputs.first().and_then(|input| input.tensor.shape().first()).copied().unwrap_or(0);
    let filled = |count| sizes.iter().copied().find(|&size| size >= count).unwrap_or(count);
    if total == 0 || (total <= most && filled(total) == total) {
        return call(inputs);
    }
    let unfit = |name: &str, error| {
        Error::new(Code::FailedPrecondition, format!("tensor '{name}' cannot be batched: {error}"))
    };
    let join = |name: &str, parts: &[&Tensor]| {
        gather(parts).unwrap_or_else(|| rows::join(parts).map_err(|error| unfit(name, error)))
    };
    let cut = |name: &str, tensor: &Tensor, before, count, after| {
        let pieces = rows::split(tensor, &[before, count, after]).map_err(|error| unfit(name, error));
        pieces.map(|mut pieces| pieces.swap_remove(1))
    };
    let mut pieces = Vec::new();
    for start in (0..total).step_by(most) {
        let count = most.min(total - start);
        let spare = filled(count) - count;
        let piece = map(&inputs, |name, tensor| {
            let piece = cut(name, tensor, start, count, total - start - count)?;
            let first_row = cut(name, &piece, 0, 1, count - 1)?;
            let parts = std::iter::once(&piece).chain(std::iter::repeat_n(&first_row, spare));
            join(name, &parts.collect::<Vec<_>>())
        })?;
        pieces.push(map(&call(piece)?, |name, tensor| cut(name, tensor, 0, count, spare))?);
    }
    map(&pieces[0], |name, _| {
        let parts = pieces.iter().flatten().filter(|output| output.name == name);
        join(name, &parts.map(|output| &output.tensor).collect::<Vec<_>>())
    })
}

fn map(tensors: &Tensors, change: impl Fn(&str, &Tensor) -> Result<Tensor>) -> Result<Tensors> {
    tensors.iter().map(|it| Ok(NamedTensor::new(it.name.clone(), change(&it.name, &it.tensor)?))).collect()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    #[test]
    fn the_model_sees_only_allowed_sizes_and_the_caller_only_its_rows() {
        let inputs = vec![NamedTensor::new("x", Tensor::from_slice(&[7], &[1u8, 2, 3, 4, 5, 6, 7]).unwrap())];
        let seen = RefCell::new(Vec::new());
        let outputs = call_in_sizes(
            inputs.clone(),
            4,
            &[2, 4],
            |_| None,
            |piece| {
                seen.borrow_mut().push(piece[0].tensor.data().to_vec());
                Ok(piece)
            },
        );
        assert_eq!(outputs.unwrap(), inputs);
        assert_eq!(*seen.borrow(), [[1, 2, 3, 4], [5, 6, 7, 5]]);
    }
}
