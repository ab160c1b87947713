//! A request to a text model's signature, and the outputs that come back.

use std::borrow::Cow;
use std::sync::Arc;

use infermux_engine::{Error, Model, Parameter, Payload, Request, Response, Result, TextInfo, TextTask};
use infermux_tensor::{Element, NamedTensor, Tensor};
use serde::Serialize;

use crate::errors::WRONG_KIND;
use crate::fields::Fields;

/// How many bytes of JSON a byte of output becomes, roughly.
pub const JSON_GROWTH: usize = 3;

/// The names of a text model's signatures.
pub const EMBED: &str = "embed";
pub const EMBED_IDS: &str = "embed_ids";
pub const RERANK: &str = "rerank";
pub const CLASSIFY: &str = "classify";
pub const TOKENIZE: &str = "tokenize";

type Encode = Box<dyn FnOnce(&Outputs<'_>) -> Result<Vec<u8>> + Send>;

pub struct Call {
    pub signature: &'static str,
    pub request: Request,
    /// Writes the answer's body.
    pub encode: Encode,
}

impl Call {
    pub fn new(
        signature: &'static str,
        inputs: Vec<NamedTensor>,
        encode: impl FnOnce(&Outputs<'_>) -> Result<Vec<u8>> + Send + 'static,
    ) -> Self {
        let request = Request { payload: Payload::Tensors(inputs), ..Request::default() };
        Self { signature, request, encode: Box::new(encode) }
    }

    pub fn with(mut self, name: &str, value: Option<Parameter>) -> Self {
        self.request.parameters.extend(value.map(|value| (name.into(), value)));
        self
    }

    /// Passes on the fields that mean the same in every API.
    pub fn with_common(mut self, fields: &Fields<'_>) -> Result<Self> {
        for name in ["prompt_name", "input_type", "truncation_direction"] {
            self = self.with(name, fields.get(name)?.map(Parameter::Text));
        }
        let max_tokens = fields.get::<i64>("truncate_prompt_tokens")?.filter(|&limit| limit != -1);
        Ok(self
            .with("truncate", fields.get("truncate")?.map(Parameter::Bool))
            .with("max_tokens", max_tokens.map(Parameter::Int)))
    }
}

/// The index of a text model's signature, or why the model cannot do what is asked.
pub fn signature_of(model: &Model, signature: &str) -> Result<usize> {
    let task = match text_info(model)?.task {
        TextTask::Embed => EMBED,
        TextTask::Rerank => RERANK,
        TextTask::Classify => CLASSIFY,
    };
    let name = model.name();
    let position = |wanted: &str| model.spec().signature_named(wanted);
    position(signature).ok_or_else(|| match signature {
        EMBED_IDS if position(EMBED).is_some() => Error::invalid(format!(
            "the input is token ids, which may not be those of model '{name}'"
        ))
        .with_hint(
            "send text: give LangChain's OpenAIEmbeddings `check_embedding_ctx_length=False`. If they \
                 are this model's own ids, set `accept_token_ids = true` in its settings",
        ),
        _ => Error::new(WRONG_KIND, format!("model '{name}' cannot {}", signature.trim_end_matches("_ids")))
            .with_hint(format!("it can {task}; name another `model`")),
    })
}

pub fn text_info(model: &Model) -> Result<&Arc<TextInfo>> {
    model.interface().text().ok_or_else(|| {
        if model.interface().chat().is_some() {
            return Error::new(WRONG_KIND, format!("model '{}' only generates text", model.name()))
                .with_hint("call it at /v1/chat/completions");
        }
        Error::new(WRONG_KIND, format!("model '{}' is not a text model", model.name()))
            .with_hint("call it at /v2/models/NAME/infer, or serve its Hugging Face folder")
    })
}

pub fn text_input<S: AsRef<[u8]>>(name: &str, texts: &[S]) -> Result<NamedTensor> {
    let tensor =
        Tensor::from_strings(&[texts.len()], texts).map_err(|cause| Error::invalid(cause.to_string()))?;
    Ok(NamedTensor::new(name, tensor))
}

pub fn number_input(name: &str, numbers: &[u32]) -> Result<NamedTensor> {
    let tensor =
        Tensor::from_slice(&[numbers.len()], numbers).map_err(|cause| Error::invalid(cause.to_string()))?;
    Ok(NamedTensor::new(name, tensor))
}

pub fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value)
        .map_err(|cause| Error::internal(format!("the answer cannot be written: {cause}")))
}

pub struct Outputs<'a> {
    pub model: &'a Model,
    pub response: Response,
}

impl Outputs<'_> {
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        let found = self.response.payload.tensors().iter().find(|it| it.name == name);
        found.map(|it| &it.tensor).ok_or_else(|| self.lacks(name))
    }

    pub fn values<T: Element>(&self, name: &str) -> Result<Cow<'_, [T]>> {
        self.tensor(name)?.values().ok_or_else(|| self.lacks(name))
    }

    /// The length of each row of a two-dimensional output, and all of its values.
    pub fn rows(&self, name: &str) -> Result<(usize, Cow<'_, [f32]>)> {
        match *self.tensor(name)?.shape() {
            [_, width] if width > 0 => Ok((width, self.values(name)?)),
            _ => Err(self.lacks(name)),
        }
    }

    /// How many tokens the model ran on.
    pub fn tokens(&self) -> i64 {
        let count = self.response.parameters.iter().find_map(|(name, value)| match value {
            Parameter::Int(count) if name == "prompt_tokens" => Some(*count),
            _ => None,
        });
        count.unwrap_or_default()
    }

    fn lacks(&self, name: &str) -> Error {
        Error::internal(format!("model '{}' gave no usable `{name}`", self.model.name()))
    }
}
