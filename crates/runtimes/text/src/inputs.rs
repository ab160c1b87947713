//! Turns a request's tensors into sequences, within the limits.

use infermux_model::{Code, Error, Payload, Result, TextInfo};
use infermux_tensor::Tensor;

use crate::model::TextModel;
use crate::parameters::Options;
use crate::sequence::Sequence;
use crate::signatures::Method;
use crate::tokenizer::{Truncation, cut};

#[derive(Default)]
pub struct Inputs {
    pub sequences: Vec<Sequence>,
    pub tokens: usize,
    /// How many were cut to fit.
    pub truncated: usize,
}

impl TextModel {
    pub fn read(&self, method: Method, payload: &Payload, options: &Options) -> Result<Inputs> {
        let max_tokens = self.info.max_tokens.min(options.max_tokens.unwrap_or(usize::MAX));
        let truncation =
            Truncation { max_tokens, cuts_left: options.cuts_left.unwrap_or(self.tokenizer.cuts_left) };
        let mut reader = Reader { model: self, options, truncation, inputs: Inputs::default() };
        match method {
            Method::EmbedIds => reader.add_ids(payload)?,
            _ => reader.add_texts(method, payload)?,
        }
        Ok(reader.inputs)
    }
}

struct Reader<'a> {
    model: &'a TextModel,
    options: &'a Options,
    truncation: Truncation,
    inputs: Inputs,
}

impl Reader<'_> {
    fn add_texts(&mut self, method: Method, payload: &Payload) -> Result<()> {
        let (tokenizer, truncation) = (&self.model.tokenizer, self.truncation);
        let (firsts, seconds) = match method {
            Method::Rerank => (texts(payload, "query")?, texts(payload, "text")?),
            _ if find(payload, "text_pair").is_ok() => {
                (texts(payload, "text")?, texts(payload, "text_pair")?)
            }
            _ => (texts(payload, "text")?, Vec::new()),
        };
        let shares_query = method == Method::Rerank && firsts.len() == 1;
        if !(seconds.is_empty() || shares_query || firsts.len() == seconds.len()) {
            let message = format!("{} texts cannot be paired with {}", firsts.len(), seconds.len());
            return Err(Error::invalid(message).with_hint("send as many of each, or one `query` for all"));
        }
        let prompt = self.model.prompts.choose(self.options)?;
        let (prompt_length, mut first) = (tokenizer.prompt_length(prompt, truncation)?, Vec::new());
        for index in 0..firsts.len().max(seconds.len()) {
            if let Some(text) = firsts.get(index) {
                first = tokenizer.encode(&[prompt, text].concat())?;
            }
            let second = seconds.get(index).filter(|text| method == Method::Rerank || !text.is_empty());
            let whole = second.map(|text| tokenizer.encode(text)).transpose()?;
            let kept = self.options.max_tokens_per_doc.unwrap_or(usize::MAX);
            let second = whole.as_deref().map(|ids| cut(ids, kept, truncation.cuts_left));
            let specials = tokenizer.special_count(second.is_some());
            if truncation.max_tokens <= specials {
                return Err(Error::invalid(format!(
                    "`max_tokens` leaves no room beside {specials} special tokens"
                )));
            }
            let sequence = Sequence { prompt_length, ..tokenizer.sequence(&first, second, truncation) };
            self.add(sequence, specials + first.len() + second.map_or(0, <[u32]>::len))?;
        }
        Ok(())
    }

    fn add_ids(&mut self, payload: &Payload) -> Result<()> {
        let numbers = |name| {
            find(payload, name)?
                .values::<u32>()
                .ok_or_else(|| Error::invalid(format!("`{name}` must be UINT32")))
        };
        let (ids, lengths) = (numbers("token_ids")?, numbers("lengths")?);
        check_count(lengths.len(), "lengths")?;
        if lengths.iter().map(|length| *length as usize).sum::<usize>() != ids.len() {
            return Err(Error::invalid(format!("`lengths` do not add up to the {} `token_ids`", ids.len())));
        }
        let mut left = &ids[..];
        for length in lengths.iter().map(|length| *length as usize) {
            let ids = left.split_off(..length).unwrap_or_default();
            let ids = cut(ids, self.truncation.max_tokens, self.truncation.cuts_left).to_vec();
            self.add(Sequence { ids, ..Sequence::default() }, length)?;
        }
        Ok(())
    }

    /// `length` is how long it was before it was cut.
    fn add(&mut self, sequence: Sequence, length: usize) -> Result<()> {
        let (index, kept, vocabulary) =
            (self.inputs.sequences.len(), sequence.ids.len(), self.model.vocabulary);
        if kept == 0 {
            return Err(
                Error::invalid(format!("text {index} has no tokens")).with_hint("leave empty texts out")
            );
        }
        if let Some(id) = sequence.ids.iter().find(|id| **id as usize >= vocabulary) {
            return Err(Error::invalid(format!(
                "text {index} has the token {id}, and the model has {vocabulary} tokens"
            ))
            .with_hint("ids must come from the tokenizer that the model was trained with"));
        }
        if kept < length && self.options.truncate == Some(false) {
            return Err(too_much(format!("text {index} has {length} tokens, and the limit is {kept}"))
                .with_hint("shorten it, or set `truncate` to true"));
        }
        self.inputs.truncated += usize::from(kept < length);
        self.inputs.tokens += kept;
        self.inputs.sequences.push(sequence);
        check_tokens(self.inputs.tokens)
    }
}

fn find<'a>(payload: &'a Payload, name: &str) -> Result<&'a Tensor> {
    let found = payload.tensors().iter().find(|input| input.name == name);
    found
        .map(|input| &input.tensor)
        .ok_or_else(|| Error::invalid(format!("the request has no input `{name}`")))
}

/// There is at least one.
pub fn texts<'a>(payload: &'a Payload, name: &str) -> Result<Vec<&'a str>> {
    let tensor = find(payload, name)?;
    check_count(tensor.element_count(), name)?;
    if payload.byte_size() > TextInfo::MAX_REQUEST_BYTES {
        let (bytes, limit) = (payload.byte_size(), TextInfo::MAX_REQUEST_BYTES);
        return Err(too_much(format!("the request has {bytes} bytes of text, and the limit is {limit}")));
    }
    let text = |(index, bytes): (usize, &'a [u8])| {
        if bytes.len() > TextInfo::MAX_TEXT_BYTES {
            let (bytes, limit) = (bytes.len(), TextInfo::MAX_TEXT_BYTES);
            return Err(too_much(format!("`{name}` {index} has {bytes} bytes, and the limit is {limit}"))
                .with_hint("cut long documents into passages"));
        }
        str::from_utf8(bytes).map_err(|_| Error::invalid(format!("`{name}` {index} is not UTF-8")))
    };
    let texts: Vec<_> = tensor.strings().enumerate().map(text).collect::<Result<_>>()?;
    if texts.is_empty() { Err(Error::invalid(format!("`{name}` must be BYTES"))) } else { Ok(texts) }
}

fn check_count(count: usize, name: &str) -> Result<()> {
    match count {
        0 => Err(Error::invalid(format!("`{name}` is empty")).with_hint("send at least one text")),
        1..=TextInfo::MAX_TEXTS => Ok(()),
        _ => {
            Err(too_much(format!("the request has {count} texts, and the limit is {}", TextInfo::MAX_TEXTS)))
        }
    }
}

pub fn check_tokens(tokens: usize) -> Result<()> {
    let limit = TextInfo::MAX_REQUEST_TOKENS;
    if tokens > limit {
        Err(too_much(format!("the request has more than the limit of {limit} tokens")))
    } else {
        Ok(())
    }
}

fn too_much(message: String) -> Error {
    Error::new(Code::OutOfRange, message).with_hint("split the request")
}
