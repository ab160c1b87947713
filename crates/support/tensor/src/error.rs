//! Why a tensor could not be built. Callers add the tensor's name.

use crate::{DataType, MAX_RANK};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TensorError {
    #[error("its shape has {0} dimensions, and the limit is {MAX_RANK}")]
    RankTooHigh(usize),
    #[error("the size of shape {0:?} overflows")]
    Overflow(Vec<usize>),
    #[error("{datatype} of shape {shape:?} takes {expected} bytes, but {actual} came")]
    ByteSize { datatype: DataType, shape: Vec<usize>, expected: usize, actual: usize },
    #[error("shape {shape:?} holds {expected} elements, but {actual} came")]
    ElementCount { shape: Vec<usize>, expected: usize, actual: usize },
    #[error("BYTES element {0} is cut short: each is a 4-byte little-endian length and then that many bytes")]
    TruncatedString(usize),
    #[error("a BYTES element is longer than 4 GiB")]
    StringTooLong,
    #[error("a BOOL is the byte 0 or 1, but {0} came")]
    NotBool(u8),
    #[error("expected {expected} rows, but its shape is {shape:?}")]
    Rows { expected: usize, shape: Vec<usize> },
    #[error("tensors cannot be joined unless they agree in datatype and in every dimension but the first")]
    NotJoinable,
    #[error("{value} is not a value of type {datatype}")]
    NotOfType { value: String, datatype: DataType },
    #[error("it holds {given}, and the model takes {datatype}")]
    Uncastable { given: DataType, datatype: DataType },
    #[error("it cannot be had from the GPU: {0}")]
    Device(String),
}
