//! How the tensors that a model sees differ from those that its clients send and receive.

use infermux_tensor::{DataType, Name, NamedTensor, Tensor};

/// The default is no difference: requests are joined along the first dimension, as they are.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// Inputs whose later dimensions may differ within a batch. They are joined flat.
    pub ragged: Vec<Name>,
    /// Tensors that hold a shape, and so have no rows.
    pub shape_tensors: Vec<Name>,
    pub input_reshapes: Vec<Reshape>,
    pub output_reshapes: Vec<Reshape>,
    pub batch_inputs: Vec<BatchInput>,
    /// Flat outputs, each with the input by whose shapes it is cut apart.
    pub batch_outputs: Vec<(Name, Name)>,
}

impl Layout {
    /// Whether the server adds inputs to each batch, or cuts its outputs by something other than rows.
    pub fn has_batch_tensors(&self) -> bool {
        !(self.batch_inputs.is_empty() && self.batch_outputs.is_empty())
    }
}

/// Both sides leave out the batch dimension. Their `-1`s correspond in order.
#[derive(Debug, Clone)]
pub struct Reshape {
    pub name: Name,
    pub from: Vec<i64>,
    pub to: Vec<i64>,
}

/// Inputs that the server makes, to say where each request lies in the ragged input `source`.
#[derive(Debug, Clone)]
pub struct BatchInput {
    pub kind: BatchInputKind,
    pub source: Name,
    pub targets: Vec<Name>,
    pub datatype: DataType,
}

/// As in Triton's `batch_input`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BatchInputKind {
    ElementCount,
    AccumulatedElementCount,
    AccumulatedElementCountWithZero,
    MaxElementCountAsShape,
    ItemShape,
    ItemShapeFlatten,
}

/// The tensors that the server adds to each step of a sequence.
#[derive(Debug, Clone)]
pub struct SequenceControls {
    /// A request runs again for as long as the model puts it back in the queue.
    pub is_iterative: bool,
    /// Whether a sequence keeps its row in every batch, so that the gaps between rows need fillers.
    pub keeps_rows: bool,
    /// Each with its tensors for false and true.
    pub flags: Vec<(Name, SequenceFlag, [Tensor; 2])>,
    /// The input that carries the sequence's id.
    pub correlation: Option<(Name, DataType)>,
    /// The shape of one control value.
    pub shape: Vec<usize>,
    /// Each state's input with its initial value, and the output that replaces it.
    pub states: Vec<(NamedTensor, Name)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SequenceFlag {
    Start,
    End,
    /// False only for a filler row.
    Ready,
}
