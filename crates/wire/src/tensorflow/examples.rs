//! Turns the input of a classification or regression into the tensor that a graph parses.

use infermux_tensor::Tensor;
use prost::Message;

use super::TensorProtoError;
use super::serving::Input;
use super::serving::input::Kind;

impl Input {
    /// One serialised `tf.Example` per row. The context goes in front of each, so that the
    /// example's own feature wins a clash. Repeating it may take at most `limit` bytes.
    pub fn to_tensor(&self, limit: usize) -> Result<Tensor, TensorProtoError> {
        let (examples, context) = match &self.kind {
            Some(Kind::ExampleList(list)) => (&list.examples[..], None),
            Some(Kind::ExampleListWithContext(list)) => (&list.examples[..], list.context.as_ref()),
            None => (&[][..], None),
        };
        if examples.is_empty() {
            return Err(TensorProtoError::NoExamples);
        }
        let context = context.map(Message::encode_to_vec).unwrap_or_default();
        let size = context.len().saturating_mul(examples.len());
        if size > limit {
            return Err(TensorProtoError::TooLarge { size, limit });
        }
        let rows = examples.iter().map(|example| [&context[..], &example.encode_to_vec()].concat());
        Ok(Tensor::from_strings(&[examples.len()], rows)?)
    }
}
