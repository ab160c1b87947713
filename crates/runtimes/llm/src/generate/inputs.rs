//! Reads a request's tensors and parameters, and writes the engine's request.

use infermux_model::{Code, Error, Parameter, Parameters, Result};
use infermux_tensor::NamedTensor;
use serde_json::{Map, Value, json};

use crate::executor::Shared;
use crate::media;
use crate::object::Object;

const MAX_CHOICES: u64 = 128;
const MAX_PARAMETER_BYTES: usize = 1 << 20;
/// vLLM's, where another engine would go on to the end of its context.
const DEFAULT_MAX_TOKENS: u64 = 16;
/// Triton's clients may send these as strings that hold JSON.
const TYPED: [&str; 19] = [
    "frequency_penalty",
    "guided_decoding",
    "ignore_eos",
    "include_stop_str_in_output",
    "logprobs",
    "max_tokens",
    "min_p",
    "min_tokens",
    "n",
    "presence_penalty",
    "prompt_logprobs",
    "repetition_penalty",
    "seed",
    "skip_special_tokens",
    "spaces_between_special_tokens",
    "structured_outputs",
    "temperature",
    "top_k",
    "top_p",
];

pub struct Inputs<'a> {
    tensors: &'a [NamedTensor],
    pub streams: bool,
    /// What each output starts with: the prompt, or nothing.
    pub prefix: &'a str,
    pub choices: usize,
}

fn flag(tensors: &[NamedTensor], name: &str) -> Option<bool> {
    tensors.iter().find(|input| input.name == name)?.tensor.data().first().map(|byte| *byte != 0)
}

fn first_string<'a>(tensors: &'a [NamedTensor], name: &str) -> Option<&'a [u8]> {
    tensors.iter().find(|input| input.name == name)?.tensor.strings().next()
}

fn unsupported(what: &str, remedy: &str) -> Error {
    Error::new(Code::Unimplemented, format!("{what} is not supported")).with_hint(remedy)
}

impl<'a> Inputs<'a> {
    /// Also gives the body for the engine.
    pub fn read(
        tensors: &'a [NamedTensor],
        parameters: &Parameters,
        shared: &Shared,
    ) -> Result<(Self, Vec<u8>)> {
        let prompt = str::from_utf8(first_string(tensors, "text_input").unwrap_or_default());
        let prompt = prompt.map_err(|_| Error::invalid("`text_input` is not UTF-8"))?;
        let streams = flag(tensors, "stream").unwrap_or(false);
        let excludes_input = flag(tensors, "exclude_input_in_output").unwrap_or(streams);
        if streams && !excludes_input {
            return Err(Error::invalid("When streaming, `exclude_input_in_output` = False is not allowed."));
        }
        let mut fields = sampling_parameters(first_string(tensors, "sampling_parameters"), parameters)?;
        let choices =
            fields.get("n").map_or(Some(1), Value::as_u64).filter(|n| (1..=MAX_CHOICES).contains(n));
        let choices =
            choices.ok_or_else(|| Error::invalid(format!("`n` must be from 1 to {MAX_CHOICES}")))?;
        let inputs = Self {
            tensors,
            streams,
            prefix: if excludes_input { "" } else { prompt },
            choices: choices as usize,
        };

        if first_string(tensors, "image").is_some() {
            return Err(unsupported("the input `image`", "send images to /v1/chat/completions"));
        }
        if fields.get("lora_name").is_some_and(|name| !name.is_null()) {
            return Err(unsupported("`lora_name`", "merge the adapter, and serve the result as a model"));
        }
        if inputs.wants("logprobs") {
            return Err(unsupported("`return_logprobs`", "ask /v1/completions for `logprobs`"));
        }
        if inputs.wants("num_output_tokens") && choices > 1 {
            return Err(unsupported(
                "`return_num_output_tokens` with `n` above 1",
                "send a request for each",
            ));
        }
        if inputs.wants("cumulative_logprob") {
            fields.entry("logprobs").or_insert(1.into());
        }
        if let Some(guide) = fields.remove("guided_decoding") {
            fields.entry("structured_outputs").or_insert(guide);
        }
        fields.entry("max_tokens").or_insert(DEFAULT_MAX_TOKENS.into());
        let mut body = Value::Object(fields);
        (body["model"], body["prompt"]) = (shared.engine_model.as_str().into(), prompt.into());
        (body["stream"], body["stream_options"]) = (true.into(), json!({ "include_usage": true }));
        let body = body.to_string().into_bytes();
        if !shared.allows_media_urls {
            media::check(&Object::parse(&body)?)?;
        }
        Ok((inputs, body))
    }

    /// Whether the input `return_OUTPUT` is true.
    pub fn wants(&self, output: &str) -> bool {
        flag(self.tensors, &format!("return_{output}")).unwrap_or(false)
    }
}

/// The tensor's, or else the request's own.
fn sampling_parameters(json: Option<&[u8]>, parameters: &Parameters) -> Result<Map<String, Value>> {
    let as_json = |parameter: &Parameter| match parameter {
        Parameter::Bool(value) => json!(value),
        Parameter::Int(value) => json!(value),
        Parameter::Uint(value) => json!(value),
        Parameter::Float(value) => json!(value),
        Parameter::Text(value) => json!(value),
    };
    let mut fields: Map<String, Value> = match json {
        Some(json) if json.len() > MAX_PARAMETER_BYTES => {
            let message = format!("`sampling_parameters` is longer than {MAX_PARAMETER_BYTES} bytes");
            return Err(Error::invalid(message));
        }
        Some(json) => serde_json::from_slice(json).map_err(|cause| {
            Error::invalid(format!("`sampling_parameters` is not a JSON object: {cause}"))
        })?,
        None => parameters.iter().map(|(name, value)| (name.to_string(), as_json(value))).collect(),
    };
    for (name, value) in fields.iter_mut().filter(|(name, _)| TYPED.contains(&name.as_str())) {
        if let Some(text) = value.as_str() {
            let parsed = (text.len() <= MAX_PARAMETER_BYTES)
                .then(|| serde_json::from_str::<Value>(text).ok())
                .flatten();
            // Python's `str(True)`.
            let parsed = parsed
                .or_else(|| ["False", "True"].iter().position(|it| *it == text).map(|it| json!(it == 1)));
            *value = parsed
                .ok_or_else(|| Error::invalid(format!("the parameter `{name}` cannot be \"{text:.40}\"")))?;
        }
    }
    Ok(fields)
}
