//! Turns a model's vectors or logits into a request's tensors.

use infermux_model::{Error, Payload, Result};
use infermux_tensor::{DataType, NamedTensor, Tensor};

use crate::head::normalize;
use crate::inputs::{check_tokens, texts};
use crate::kernels::Activation;
use crate::model::TextModel;
use crate::parameters::Options;
use crate::signatures::Method;
use crate::tokenizer::Truncation;

impl TextModel {
    /// Refuses what [`Self::outputs`] could not give, before anything runs.
    pub fn check(&self, options: &Options) -> Result<()> {
        match (options.dimensions, self.info.dimensions) {
            (Some(wanted), most @ 1..) if wanted > most => {
                Err(Error::invalid(format!("`dimensions` is {wanted}, and the model has {most}")))
            }
            _ => Ok(()),
        }
    }

    /// `values` has a row for each text.
    pub fn outputs(
        &self,
        method: Method,
        options: &Options,
        mut values: Vec<f32>,
    ) -> Result<Vec<NamedTensor>> {
        let width = self.backend.width();
        let count = values.len() / width;
        if method == Method::Rerank {
            let activation = match options.raw_scores {
                None => self.score_activation,
                Some(true) => Activation::Identity,
                Some(false) => Activation::Sigmoid,
            };
            activation.apply(&mut values);
            return Ok(vec![NamedTensor::new("score", Tensor::from_slice(&[count], &values)?)]);
        }
        if method == Method::Classify {
            let best = |logits: &[f32]| (0..width).rev().max_by(|a, b| logits[*a].total_cmp(&logits[*b]));
            let labels =
                values.chunks_exact(width).map(|logits| &self.info.labels[best(logits).unwrap_or(0)]);
            let labels = Tensor::from_strings(&[count], labels)?;
            match options.raw_scores.unwrap_or(self.is_regression) {
                true => {}
                false if width == 1 || self.is_multi_label => Activation::Sigmoid.apply(&mut values),
                false => values.chunks_exact_mut(width).for_each(softmax),
            }
            let probabilities = Tensor::from_slice(&[count, width], &values)?;
            return Ok(vec![
                NamedTensor::new("label", labels),
                NamedTensor::new("probabilities", probabilities),
            ]);
        }
        let kept = options.dimensions.unwrap_or(self.info.dimensions);
        let normalizes = options.normalize.unwrap_or(self.normalizes);
        // sentence-transformers normalises before its own `truncate_dim`, and not again after.
        let is_as_saved = options.dimensions.is_none() && options.normalize.is_none();
        let mut embeddings = Vec::with_capacity(count * kept);
        for row in values.chunks_exact_mut(width) {
            if normalizes {
                normalize(if is_as_saved { &mut row[..] } else { &mut row[..kept] });
            }
            embeddings.extend_from_slice(&row[..kept]);
        }
        Ok(vec![NamedTensor::new("embedding", Tensor::from_slice(&[count, kept], &embeddings)?)])
    }

    pub fn tokenize(&self, payload: &Payload, options: &Options) -> Result<Vec<NamedTensor>> {
        let (tokenizer, prompt) = (&self.tokenizer, self.prompts.choose(options)?);
        let (mut lengths, mut ids, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for text in texts(payload, "text")? {
            let (text, start) = ([prompt, text].concat(), ids.len());
            let own = tokenizer.encode(&text)?;
            check_tokens(start + own.len())?;
            if options.add_special_tokens == Some(false) {
                ids.extend(&own);
            } else {
                let whole = Truncation { max_tokens: usize::MAX, cuts_left: false };
                ids.extend(tokenizer.sequence(&own, None, whole).ids);
                places.resize(start + tokenizer.prefix_length(), None);
            }
            places.extend(tokenizer.offsets(&text, &own));
            places.resize(ids.len(), None);
            lengths.push((ids.len() - start) as u32);
        }
        let shape = [ids.len()];
        let ends = |end: fn(&std::ops::Range<usize>) -> usize| {
            let ends: Vec<_> = places.iter().map(|it| it.as_ref().map_or(-1, |it| end(it) as i64)).collect();
            Tensor::from_slice(&shape, &ends)
        };
        let special: Vec<u8> = ids.iter().map(|id| tokenizer.is_special(*id).into()).collect();
        Ok(vec![
            NamedTensor::new("lengths", Tensor::from_slice(&[lengths.len()], &lengths)?),
            NamedTensor::new("token_ids", Tensor::from_slice(&shape, &ids)?),
            NamedTensor::new(
                "tokens",
                Tensor::from_strings(&shape, ids.iter().map(|id| tokenizer.token(*id)))?,
            ),
            NamedTensor::new("special", Tensor::new(DataType::Bool, &shape, special)?),
            NamedTensor::new("start", ends(|place| place.start)?),
            NamedTensor::new("stop", ends(|place| place.end)?),
        ])
    }
}

fn softmax(logits: &mut [f32]) {
    let best = logits.iter().copied().fold(f32::MIN, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - best).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|weight| *weight /= total);
}
