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

    /// What [`Self::prepare`] makes of a file, for a person to look at. It blocks.
    fn picture(&self, file: &[u8]) -> Result<Picture>;
}

/// A photo as a model gets it, before its levels are scaled.
pub struct Picture {
    pub width: usize,
    pub height: usize,
    /// Row by row.
    pub rgb: Vec<u8>,
    /// What was done to the file, and what is done to the levels, in ASCII.
    pub steps: Vec<String>,
}
