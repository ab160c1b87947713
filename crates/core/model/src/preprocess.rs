//! Work that comes before a model's queue: making its input from files that clients send.

use infermux_tensor::NamedTensor;

use crate::{Result, Signature};

/// Gives a model one more signature. The engine prepares each of a request's files off the I/O threads, runs
/// the results through the default signature, and joins the answers.
pub trait Preprocess: Send + Sync {
    /// It has one BYTES input of any shape, whose elements are the files. Its `max_batch_size` is the most that a
    /// request may have, or 0 if the outputs have no rows, and so a request has one.
    fn signature(&self) -> Signature;

    /// The size of what [`Self::prepare`] gives, if its shape is always the same.
    fn row_bytes(&self) -> Option<usize>;

    /// The default signature's input for one file. It blocks.
    fn prepare(&self, file: &[u8]) -> Result<NamedTensor>;
}
