//! The first layer: a token's vector is the sum of those of its id, its type and its position.

use infermux_model::{Error, Result};

use super::{Architecture, Family};
use crate::kernels::{LayerNorm, stride};
use crate::sequence::Sequence;
use crate::weights::Weights;

pub struct Embeddings {
    width: usize,
    words: Vec<f32>,
    positions: Vec<f32>,
    /// Empty in families that have none.
    types: Vec<f32>,
    padding_id: Option<u32>,
    norm: LayerNorm,
}

impl Embeddings {
    pub fn load(weights: &Weights, prefix: &str, architecture: &Architecture) -> Result<Self> {
        let Architecture { family, width, positions, padding_id, epsilon, .. } = *architecture;
        let table = |name: &str, rows: Option<usize>| {
            let name = format!("{prefix}embeddings.{name}_embeddings.weight");
            let rows = rows.or_else(|| weights.shape(&name)?.first().copied()).unwrap_or_default();
            weights.read(&name, &[rows.max(1), width])
        };
        let mut types = match family {
            Family::Bert | Family::Roberta => table("token_type", None)?,
            Family::MpNet | Family::DistilBert => Vec::new(),
        };
        if family == Family::Roberta {
            types.truncate(width);
        }
        if padding_id.is_some_and(|id| id as usize + 1 >= positions) {
            return Err(Error::invalid("`pad_token_id` in config.json leaves no positions for a text"));
        }
        Ok(Self {
            width,
            words: table("word", None)?,
            positions: table("position", Some(positions))?,
            types,
            padding_id,
            norm: weights.layer_norm(&format!("{prefix}embeddings.LayerNorm"), width, epsilon)?,
        })
    }

    pub fn vocabulary(&self) -> usize {
        self.words.len() / self.width
    }

    /// Fills a row for each token. The ids must be in the vocabulary, and the text within the positions.
    pub fn apply(&self, sequence: &Sequence, rows: &mut [f32]) {
        let width = self.width;
        let mut next_position = self.padding_id.map_or(0, |id| id as usize + 1);
        for (index, (&id, row)) in sequence.ids.iter().zip(rows.chunks_exact_mut(stride(width))).enumerate() {
            let is_padding = Some(id) == self.padding_id;
            let position = if is_padding { id as usize } else { next_position };
            next_position += usize::from(!is_padding);
            let (row, padding) = row.split_at_mut(width);
            padding.fill(0.0);
            row.copy_from_slice(&self.words[id as usize * width..][..width]);
            let mut types = self.types.chunks_exact(width).take(usize::from(sequence.type_at(index)) + 1);
            for term in types.next_back().into_iter().chain([&self.positions[position * width..][..width]]) {
                row.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
            }
        }
        self.norm.apply(rows);
    }
}
