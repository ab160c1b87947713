//! Turns the input of a classification or regression into the tensor that a graph parses.

use bytes::Bytes;
use infermux_tensor::Tensor;
use prost::Message;

use super::TensorProtoError;
use super::serving::Input;

/// An [`Input`] whose examples stay as they were sent. Parsed, they can take 100 times the memory.
#[derive(Clone, PartialEq, Message)]
pub struct SerialisedInput {
    #[prost(message, optional, tag = "1")]
    example_list: Option<SerialisedExamples>,
    #[prost(message, optional, tag = "2")]
    example_list_with_context: Option<SerialisedExamples>,
}

#[derive(Clone, PartialEq, Message)]
struct SerialisedExamples {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    examples: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    context: Bytes,
}

impl SerialisedInput {
    pub fn new(examples: Vec<Bytes>, context: Bytes) -> Self {
        Self { example_list: None, example_list_with_context: Some(SerialisedExamples { examples, context }) }
    }

    /// One serialised `tf.Example` per row. The context goes in front of each, so that the
    /// example's own feature wins a clash. Repeating it may take at most `limit` bytes.
    pub fn to_tensor(&self, limit: usize) -> Result<Tensor, TensorProtoError> {
        let list = self.example_list_with_context.as_ref().or(self.example_list.as_ref());
        let Some(SerialisedExamples { examples, context }) = list.filter(|list| !list.examples.is_empty())
        else {
            return Err(TensorProtoError::NoExamples);
        };
        let size = context.len().saturating_mul(examples.len());
        if size > limit {
            return Err(TensorProtoError::TooLarge { size, limit });
        }
        let rows = examples.iter().map(|example| [&context[..], &example[..]].concat());
        Ok(Tensor::from_strings(&[examples.len()], rows)?)
    }
}

impl Input {
    /// As [`SerialisedInput::to_tensor`].
    pub fn to_tensor(&self, limit: usize) -> Result<Tensor, TensorProtoError> {
        SerialisedInput::decode(&self.encode_to_vec()[..]).unwrap_or_default().to_tensor(limit)
    }
}
