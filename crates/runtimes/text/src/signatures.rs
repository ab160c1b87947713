//! The entry points of a text model.

use infermux_model::{Signature, TensorSpec, TextInfo, TextTask};
use infermux_tensor::DataType::{self, Bool, Bytes, F32, I64, U32};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Embed,
    EmbedIds,
    Rerank,
    Classify,
    Tokenize,
}

impl Method {
    /// The model's own task comes first.
    pub fn all(info: &TextInfo) -> &'static [Self] {
        match info.task {
            TextTask::Embed if info.accepts_token_ids => &[Self::Embed, Self::EmbedIds, Self::Tokenize],
            TextTask::Embed => &[Self::Embed, Self::Tokenize],
            TextTask::Rerank => &[Self::Rerank, Self::Classify, Self::Tokenize],
            TextTask::Classify => &[Self::Classify, Self::Tokenize],
        }
    }

    pub fn signature(self, info: &TextInfo) -> Signature {
        let list = |name: &str, datatype: DataType| TensorSpec::new(name, datatype, Some(vec![-1]));
        let table = |name: &str, width: usize| TensorSpec::new(name, F32, Some(vec![-1, width as i64]));
        let (text, embedding) = (list("text", Bytes), table("embedding", info.dimensions));
        let (name, inputs, outputs) = match self {
            Self::Embed => ("embed", vec![text], vec![embedding]),
            Self::EmbedIds => {
                ("embed_ids", vec![list("token_ids", U32), list("lengths", U32)], vec![embedding])
            }
            Self::Rerank => ("rerank", vec![list("query", Bytes), text], vec![list("score", F32)]),
            Self::Classify => {
                let pair = TensorSpec { optional: true, ..list("text_pair", Bytes) };
                let labels = info.labels.clone().into();
                let probabilities = TensorSpec { labels, ..table("probabilities", info.labels.len()) };
                ("classify", vec![text, pair], vec![list("label", Bytes), probabilities])
            }
            Self::Tokenize => {
                let outputs = [
                    ("lengths", U32),
                    ("token_ids", U32),
                    ("tokens", Bytes),
                    ("special", Bool),
                    ("start", I64),
                    ("stop", I64),
                ];
                ("tokenize", vec![text], outputs.map(|(name, datatype)| list(name, datatype)).into())
            }
        };
        // The executor queues requests itself, so the engine hands each over at once.
        Signature { name: name.into(), inputs, outputs, concurrency: usize::MAX, ..Signature::default() }
    }
}
