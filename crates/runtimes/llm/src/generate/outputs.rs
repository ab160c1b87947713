//! Gathers an engine's chunks into the output tensors, which have an element for each choice.

use infermux_model::{Error, Payload, Response, Result};
use infermux_tensor::{NamedTensor, Tensor};
use serde_json::Value;

use super::inputs::Inputs;
use crate::engine::{MAX_ANSWER_BYTES, too_large};
use crate::metrics::Usage;

#[derive(Clone, Default)]
struct Choice {
    /// Since the last response.
    text: String,
    finish_reason: Option<String>,
    /// `None` until the engine gives one.
    logprob: Option<f64>,
}

pub struct Outputs<'a> {
    inputs: &'a Inputs<'a>,
    choices: Vec<Choice>,
    /// Of the next response.
    bytes: usize,
    chunks: u64,
    /// The sum of `num_output_tokens` so far.
    counted: u64,
}

impl<'a> Outputs<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Self {
        let (choices, bytes) =
            (vec![Choice::default(); inputs.choices], inputs.prefix.len() * inputs.choices);
        Self { inputs, choices, bytes, chunks: 0, counted: 0 }
    }

    pub fn add(&mut self, chunk: &Value) -> Result<()> {
        let choice = self.choices.get_mut(chunk["index"].as_u64().unwrap_or(0) as usize);
        let choice =
            choice.ok_or_else(|| Error::internal("the engine gave more choices than were asked for"))?;
        let text = chunk["text"].as_str().unwrap_or_default();
        self.bytes += text.len();
        if self.bytes > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        self.chunks += u64::from(!text.is_empty());
        choice.text.push_str(text);
        if let Some(reason) = chunk["finish_reason"].as_str() {
            choice.finish_reason = Some(reason.to_owned());
        }
        // OpenAI's form for completions, and the one for chat, which llama.cpp uses for both.
        let items = |name: &str| chunk["logprobs"][name].as_array().into_iter().flatten();
        let logprobs = items("token_logprobs").chain(items("content").map(|token| &token["logprob"]));
        logprobs.filter_map(Value::as_f64).for_each(|logprob| *choice.logprob.get_or_insert(0.0) += logprob);
        Ok(())
    }

    pub fn has_text(&self) -> bool {
        self.chunks > 0
    }

    pub fn is_finished(&self) -> bool {
        self.choices.iter().all(|choice| choice.finish_reason.is_some())
    }

    /// What has come since the last response. `usage` is known only for the last, which corrects the count.
    pub fn take(&mut self, usage: Option<Usage>) -> Result<Response> {
        if self.bytes > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        let (inputs, shape) = (self.inputs, [self.choices.len()]);
        let texts: Vec<_> = self
            .choices
            .iter_mut()
            .map(|it| inputs.prefix.to_owned() + &std::mem::take(&mut it.text))
            .collect();
        let tokens = usage.map_or(self.chunks, |usage| usage.output.saturating_sub(self.counted));
        (self.counted, self.chunks, self.bytes) = (self.counted + tokens, 0, 0);

        let mut tensors = vec![NamedTensor::new("text_output", Tensor::from_strings(&shape, &texts)?)];
        let mut add = |name: &str, tensor: Tensor| {
            tensors.extend(inputs.wants(name).then(|| NamedTensor::new(name, tensor)));
        };
        let reasons: Vec<_> =
            self.choices.iter().map(|it| it.finish_reason.as_deref().unwrap_or("None")).collect();
        add("finish_reason", Tensor::from_strings(&shape, &reasons)?);
        let logprobs: Vec<_> =
            self.choices.iter().map(|it| it.logprob.map_or(f32::NAN, |sum| sum as f32)).collect();
        add("cumulative_logprob", Tensor::from_slice(&shape, &logprobs)?);
        if let Some(usage) = usage {
            add("num_input_tokens", Tensor::from_slice(&[1], &[usage.input as u32])?);
        }
        add("num_output_tokens", Tensor::from_slice(&[1], &[tokens as u32])?);
        Ok(Payload::Tensors(tensors).into())
    }
}
