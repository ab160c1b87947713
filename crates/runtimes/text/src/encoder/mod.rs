//! The transformer encoder of BERT and its relatives.
//!
//! The tokens of a batch lie end to end with no padding. Dense layers run over all of them at once,
//! and attention over each text alone.

mod architecture;
mod embeddings;

use std::ops::Range;

pub use architecture::{Architecture, Family};
use embeddings::Embeddings;
use infermux_model::Result;

use crate::kernels::{
    Activation, Aligned, Arena, Attention, LayerNorm, Linear, Output, Precision, RelativeBias, stride,
};
use crate::sequence::Sequence;
use crate::weights::Weights;

/// MPNet's buckets for each direction. The first half are single distances.
const BUCKETS: usize = 16;

pub struct Encoder {
    width: usize,
    inner_width: usize,
    embeddings: Embeddings,
    attention: Attention,
    activation: Activation,
    layers: Vec<Layer>,
}

struct Layer {
    query: Linear,
    key_value: Linear,
    mix: Linear,
    attention_norm: LayerNorm,
    expand: Linear,
    contract: Linear,
    output_norm: LayerNorm,
}

/// The activations of a batch, kept from one to the next.
#[derive(Default)]
pub struct Buffers(Aligned<f32>);

impl Encoder {
    pub fn load(weights: &Weights, architecture: &Architecture, precision: Precision) -> Result<Self> {
        let Architecture { family, width, inner_width, heads, epsilon, activation, .. } = *architecture;
        let has_head =
            weights.shape(&format!("{}embeddings.word_embeddings.weight", family.prefix())).is_some();
        let prefix = if has_head { family.prefix() } else { "" };
        let names = family.layer_names();
        let layer_bytes =
            [(width, 2 * width), (width, width), (width, width), (width, inner_width), (inner_width, width)];
        let layer_bytes = layer_bytes.map(|(inputs, outputs)| precision.bytes(inputs, outputs));
        let mut arena = Arena::new(layer_bytes.iter().sum::<usize>().saturating_mul(architecture.layers));
        let layer = |index| {
            let name = |part: &str| format!("{prefix}{}.{index}.{part}", names.prefix);
            let mut linear = |parts: &[&str], inputs, outputs| {
                let names: Vec<_> = parts.iter().map(|part| name(part)).collect();
                weights.linear(&names, inputs, outputs, precision, &mut arena)
            };
            // In the order of use, so that each layer's last product fetches the next one's first weights.
            Ok(Layer {
                key_value: linear(&[names.key, names.value], width, width)?,
                query: linear(&[names.query], width, width)?,
                mix: linear(&[names.mix], width, width)?,
                attention_norm: weights.layer_norm(&name(names.attention_norm), width, epsilon)?,
                expand: linear(&[names.expand], width, inner_width)?,
                contract: linear(&[names.contract], inner_width, width)?,
                output_norm: weights.layer_norm(&name(names.output_norm), width, epsilon)?,
            })
        };
        let embeddings = Embeddings::load(weights, prefix, architecture)?;
        let mut attention = Attention { heads, head_width: width / heads, bias: None };
        if family == Family::MpNet {
            let name = format!("{prefix}encoder.relative_attention_bias.weight");
            let table = weights.read(&name, &[2 * BUCKETS, heads])?;
            let bias = |head, distance| table[bucket(distance) * heads + head];
            attention.bias = Some(RelativeBias::new(heads, architecture.positions, bias));
        }
        let layers = (0..architecture.layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { width, inner_width, embeddings, attention, activation, layers })
    }

    pub fn vocabulary(&self) -> usize {
        self.embeddings.vocabulary()
    }

    /// Returns the last layer's row for each token, [`stride`] apart. With `first_only`, that layer is
    /// computed only for the first token of each text. `threads` is asked before each step.
    pub fn run<'a>(
        &self,
        batch: &[&Sequence],
        first_only: bool,
        buffers: &'a mut Buffers,
        threads: &dyn Fn() -> usize,
    ) -> &'a [f32] {
        let row = stride(self.width);
        let mut tokens = 0;
        let place = |sequence: &&Sequence| {
            tokens += sequence.ids.len();
            tokens - sequence.ids.len()..tokens
        };
        let texts: Vec<Range<usize>> = batch.iter().map(place).collect();
        let wide_row = stride(self.inner_width.max(2 * self.width));
        let (mut states, rest) = buffers.0.scratch(tokens * (2 * row + wide_row)).split_at_mut(tokens * row);
        // `wide` holds keys and values, and then the expanded states.
        let (queries, wide) = rest.split_at_mut(tokens * row);
        for (sequence, text) in batch.iter().zip(&texts) {
            self.embeddings.apply(sequence, &mut states[text.start * row..text.end * row]);
        }
        let unchanged = Output::Replace(Activation::Identity);
        for (index, layer) in self.layers.iter().enumerate() {
            let keys_values = &mut wide[..tokens * stride(2 * self.width)];
            layer.key_value.apply(states, keys_values, unchanged, threads());
            let first_only = first_only && index + 1 == self.layers.len();
            if first_only {
                for (index, text) in texts.iter().enumerate() {
                    states.copy_within(text.start * row..(text.start + 1) * row, index * row);
                }
                states = &mut states[..texts.len() * row];
            }
            let queries = &mut queries[..states.len()];
            layer.query.apply(states, queries, unchanged, threads());
            self.attention.apply(queries, keys_values, &texts, first_only, threads());
            layer.mix.apply(queries, states, Output::Add, threads());
            layer.attention_norm.apply(states);

            let expanded = &mut wide[..states.len() / row * stride(self.inner_width)];
            layer.expand.apply(states, expanded, Output::Replace(self.activation), threads());
            layer.contract.apply(expanded, states, Output::Add, threads());
            layer.output_norm.apply(states);
        }
        states
    }
}

/// MPNet's bucket for a key that comes `distance` after its query. From 8 to 128 they widen by √2.
fn bucket(distance: isize) -> usize {
    let (length, exact) = (distance.unsigned_abs(), BUCKETS / 2);
    let bucket =
        if length < exact { length } else { exact + (length * length / (exact * exact)).ilog2() as usize };
    bucket.min(BUCKETS - 1) + if distance > 0 { BUCKETS } else { 0 }
}
