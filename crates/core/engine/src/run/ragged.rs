//! Triton's ragged batches: inputs joined flat, `batch_input` tensors that say where each request
//! lies in them, and `batch_output` tensors cut apart again by an input's shapes.

use infermux_tensor::{DataType, NamedTensor, Tensor, TensorError, rows};
use infermux_wire::inference::batch_input::Kind;
use infermux_wire::inference::{BatchInput, BatchOutput, ModelConfig};

use super::native::column;
use crate::config::datatype;
use crate::model::generate;
use crate::{Job, Result};

#[derive(Default)]
pub(super) struct Ragged {
    inputs: Vec<BatchInput>,
    outputs: Vec<BatchOutput>,
}

impl Ragged {
    pub fn new(config: &ModelConfig) -> Self {
        Self { inputs: config.batch_input.clone(), outputs: config.batch_output.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.outputs.is_empty()
    }

    pub fn join_flat(parts: &[&Tensor]) -> Result<Tensor, TensorError> {
        let flat = parts.iter().map(|&part| flatten(part.clone())).collect::<Result<Vec<_>, _>>()?;
        rows::join(&flat.iter().collect::<Vec<_>>())
    }

    pub fn batch_inputs(&self, jobs: &[Job]) -> Result<Vec<NamedTensor>> {
        let mut tensors = Vec::new();
        for input in &self.inputs {
            let parts = column(jobs, input.source_input.first().map_or("", String::as_str))?;
            let (shape, values) = describe(input.kind(), &parts);
            let mut values = values.into_iter();
            let datatype = datatype(input.data_type).unwrap_or(DataType::I32);
            let tensor = generate(datatype, &shape, || values.next().unwrap_or(0) as f64)?;
            tensors.extend(input.target_name.iter().map(|name| NamedTensor::new(name, tensor.clone())));
        }
        Ok(tensors)
    }

    /// The input by whose shapes `output` is cut, if it is a batch output.
    pub fn scatter_source(&self, output: &str) -> Option<&str> {
        let rule = self.outputs.iter().find(|rule| rule.target_name.iter().any(|name| name == output))?;
        rule.source_input.first().map(String::as_str)
    }

    pub fn scatter(output: Tensor, sources: &[&Tensor]) -> Result<Vec<Tensor>, TensorError> {
        let counts: Vec<usize> = sources.iter().map(|source| source.element_count()).collect();
        let mut pieces = rows::split(&flatten(output)?, &counts)?;
        pieces.iter_mut().zip(sources).try_for_each(|(piece, source)| piece.reshape(source.shape()))?;
        Ok(pieces)
    }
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
        Kind::BatchElementCount => counts.collect(),
        Kind::BatchAccumulatedElementCount => totals.collect(),
        Kind::BatchAccumulatedElementCountWithZero => std::iter::once(0).chain(totals).collect(),
        Kind::BatchMaxElementCountAsShape => return (vec![counts.max().unwrap_or(0)], Vec::new()),
        Kind::BatchItemShapeFlatten => item_shapes.flatten().copied().collect(),
        Kind::BatchItemShape => {
            let rank = item_shapes.clone().next().map_or(0, <[usize]>::len);
            return (vec![item_shapes.clone().count(), rank], item_shapes.flatten().copied().collect());
        }
    };
    (vec![values.len()], values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_batch_input_describes_the_requests() {
        let [a, b] = [[2, 3], [1, 4]].map(|shape| Tensor::zeros(DataType::F32, &shape).unwrap());
        for (kind, shape, values) in [
            (Kind::BatchElementCount, &[2][..], &[6, 4][..]),
            (Kind::BatchAccumulatedElementCount, &[2], &[6, 10]),
            (Kind::BatchAccumulatedElementCountWithZero, &[3], &[0, 6, 10]),
            (Kind::BatchMaxElementCountAsShape, &[6], &[]),
            (Kind::BatchItemShape, &[3, 1], &[3, 3, 4]),
            (Kind::BatchItemShapeFlatten, &[3], &[3, 3, 4]),
        ] {
            assert_eq!(describe(kind, &[&a, &b]), (shape.to_vec(), values.to_vec()), "{kind:?}");
        }
    }
}
