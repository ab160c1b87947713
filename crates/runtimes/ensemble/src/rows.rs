//! Passes a tensor between a model that batches and one that does not, as a batch of one row.

use infermux_tensor::Tensor;

/// The ranks are those that the reader expects. A tensor that has that rank is left as it is, since
/// a model that does not batch may still declare a first dimension for rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RowChange {
    Keep,
    Add { rank: usize },
    Remove { rank: usize },
}

impl RowChange {
    pub fn between(producer_batches: bool, reader_batches: bool, reader_rank: Option<usize>) -> Self {
        match (producer_batches, reader_batches, reader_rank) {
            (false, true, Some(rank)) => Self::Add { rank },
            (true, false, Some(rank)) => Self::Remove { rank },
            _ => Self::Keep,
        }
    }

    /// Shares the tensor's data.
    pub fn apply(self, tensor: &Tensor) -> Tensor {
        let mut changed = tensor.clone();
        // A dimension of 1 leaves the number of elements as it is, so neither reshape can fail.
        match (self, tensor.shape()) {
            (Self::Add { rank }, shape) if shape.len() + 1 == rank => {
                changed.reshape(&[&[1], shape].concat()).ok();
            }
            (Self::Remove { rank }, [1, row @ ..]) if row.len() == rank => {
                changed.reshape(row).ok();
            }
            _ => {}
        }
        changed
    }
}
