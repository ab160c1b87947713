//! Triton's ragged batches: inputs joined flat, `batch_input` tensors that say where each request
//! lies in them, and `batch_output` tensors cut apart again by an input's shapes.

use infermux_model::samples::generate;
use infermux_model::{BatchInput, BatchInputKind as Kind, Result};
use infermux_tensor::{NamedTensor, Tensor, TensorError, rows};

use super::batch::column;
use crate::model::Job;

pub(super) fn join_flat(parts: &[&Tensor]) -> Result<Tensor, TensorError> {
    let flat = parts.iter().map(|&part| flatten(part.clone())).collect::<Result<Vec<_>, _>>()?;
    rows::join(&flat.iter().collect::<Vec<_>>())
}

pub(super) fn batch_inputs(inputs: &[BatchInput], jobs: &[Job]) -> Result<Vec<NamedTensor>> {
    let mut tensors = Vec::new();
    for input in inputs {
        let parts = column(jobs, &input.source)?;
        let (shape, values) = describe(input.kind, &parts);
        let mut values = values.into_iter();
        let tensor = generate(input.datatype, &shape, || values.next().unwrap_or(0) as f64)?;
        tensors.extend(input.targets.iter().map(|name| NamedTensor::new(name.clone(), tensor.clone())));
    }
    Ok(tensors)
}

pub(super) fn scatter(output: Tensor, sources: &[&Tensor]) -> Result<Vec<Tensor>, TensorError> {
    let counts: Vec<usize> = sources.iter().map(|source| source.element_count()).collect();
    let mut pieces = rows::split(&flatten(output)?, &counts)?;
    pieces.iter_mut().zip(sources).try_for_each(|(piece, source)| piece.reshape(source.shape()))?;
    Ok(pieces)
}

fn flatten(mut tensor: Tensor) -> Result<Tensor, TensorError> {
    tensor.reshape(&[tensor.element_count()])?;
    Ok(tensor)
}

/// The shape and values of a batch input; values that are left out are zero.
fn describe(kind: Kind, parts: &[&Tensor]) -> (Vec<usize>, Vec<usize>) {
    let counts = parts.iter().map(|part| part.element_count());
    let totals = counts.clone().scan(0, |total, count| {
        *total += count;
        Some(*total)
    });
    let item_shapes = parts.iter().filter_map(|part| part.shape().split_first());
    let item_shapes = item_shapes.flat_map(|(&rows, item)| std::iter::repeat_n(item, rows));
    let values: Vec<usize> = match kind {
        Kind::ElementCount => counts.collect(),
        Kind::AccumulatedElementCount => totals.collect(),
        Kind::AccumulatedElementCountWithZero => std::iter::once(0).chain(totals).collect(),
        Kind::MaxElementCountAsShape => return (vec![counts.max().unwrap_or(0)], Vec::new()),
        Kind::ItemShapeFlatten => item_shapes.flatten().copied().collect(),
        Kind::ItemShape => {
            let rank = item_shapes.clone().next().map_or(0, <[usize]>::len);
            return (vec![item_shapes.clone().count(), rank], item_shapes.flatten().copied().collect());
        }
    };
    (vec![values.len()], values)
}

#[cfg(test)]
mod tests {
    use infermux_tensor::DataType;

    use super::*;

    #[test]
    fn each_kind_of_batch_input_describes_the_requests() {
        let [a, b] = [[2, 3], [1, 4]].map(|shape| Tensor::zeros(DataType::F32, &shape).unwrap());
        for (kind, shape, values) in [
            (Kind::ElementCount, &[2][..], &[6, 4][..]),
            (Kind::AccumulatedElementCount, &[2], &[6, 10]),
            (Kind::AccumulatedElementCountWithZero, &[3], &[0, 6, 10]),
            (Kind::MaxElementCountAsShape, &[6], &[]),
            (Kind::ItemShape, &[3, 1], &[3, 3, 4]),
            (Kind::ItemShapeFlatten, &[3], &[3, 3, 4]),
        ] {
            assert_eq!(describe(kind, &[&a, &b]), (shape.to_vec(), values.to_vec()), "{kind:?}");
        }
    }
}
