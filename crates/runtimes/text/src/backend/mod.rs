//! What turns sequences into vectors or logits: the native encoder, or a folder's ONNX graph.

mod graph;
mod native;
mod threads;

pub use graph::{Graph, GraphBackend};
use infermux_model::Result;
pub use native::NativeBackend;

use crate::encoder::Buffers;
use crate::head::Head;
use crate::sequence::Sequence;

pub trait Backend: Send + Sync {
    /// Gives [`Self::width`] values for each sequence, whatever else is in the batch.
    fn run(&self, batch: &[&Sequence], instance: &mut Instance) -> Result<Vec<f32>>;

    fn width(&self) -> usize;

    /// `None` if the graph gives logits itself.
    fn head(&self) -> Option<&Head>;

    /// Token ids must be below this.
    fn vocabulary(&self) -> Option<usize>;
}

/// The right to run one batch at a time.
#[derive(Default)]
pub struct Instance {
    index: usize,
    buffers: Buffers,
}

impl Instance {
    pub fn new(index: usize) -> Self {
        Self { index, ..Self::default() }
    }
}
