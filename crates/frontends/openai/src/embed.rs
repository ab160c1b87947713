//! Embeddings: OpenAI's `/v1/embeddings`, and TEI's `/embed` and `/similarity`.

use base64::prelude::{BASE64_STANDARD, Engine};
use infermux_engine::{Error, Parameter, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::call::{Call, EMBED, EMBED_IDS, Outputs, number_input, text_input, to_json};
use crate::fields::{Capped, Fields};

/// The most ids in one input, as at OpenAI.
const MAX_IDS: usize = 8192;

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    Float,
    Base64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Vector<'a> {
    Floats(&'a [f32]),
    Base64(String),
}

#[derive(Serialize)]
struct Embedding<'a> {
    object: &'static str,
    index: usize,
    embedding: Vector<'a>,
}

#[derive(Serialize)]
struct Embeddings<'a> {
    object: &'static str,
    model: &'a str,
    data: Vec<Embedding<'a>>,
    usage: serde_json::Value,
}

pub fn openai(fields: &Fields<'_>) -> Result<Call> {
    let encoding = fields.get("encoding_format")?.unwrap_or(Encoding::Float);
    let call = call(fields, "input", move |outputs| {
        let (width, values) = outputs.rows("embedding")?;
        let data = values.chunks(width).enumerate().map(|(index, row)| {
            let embedding = match encoding {
                Encoding::Float => Vector::Floats(row),
                Encoding::Base64 => {
                    let bytes: Vec<u8> = row.iter().flat_map(|value| value.to_le_bytes()).collect();
                    Vector::Base64(BASE64_STANDARD.encode(bytes))
                }
            };
            Embedding { object: "embedding", index, embedding }
        });
        let usage = json!({ "prompt_tokens": outputs.tokens(), "total_tokens": outputs.tokens() });
        to_json(&Embeddings { object: "list", model: outputs.model.name(), data: data.collect(), usage })
    })?;
    Ok(call.with("normalize", fields.get("normalize")?.map(Parameter::Bool)))
}

pub fn tei(fields: &Fields<'_>) -> Result<Call> {
    let call = call(fields, "inputs", |outputs| {
        let (width, values) = outputs.rows("embedding")?;
        to_json(&values.chunks(width).collect::<Vec<_>>())
    })?;
    Ok(call.with("normalize", Some(Parameter::Bool(fields.get("normalize")?.unwrap_or(true)))))
}

/// The cosine of one sentence with each of some others.
pub fn similarity(fields: &Fields<'_>) -> Result<Call> {
    let inputs: Fields<'_> = fields.require("inputs")?;
    let texts = [vec![inputs.require::<String>("source_sentence")?], inputs.list("sentences")?].concat();
    let call = Call::new(EMBED, vec![text_input("text", &texts)?], |outputs| {
        let (width, values) = outputs.rows("embedding")?;
        let cosine = |row: &[f32]| values.iter().zip(row).map(|(source, value)| source * value).sum();
        to_json(&values.chunks(width).skip(1).map(cosine).collect::<Vec<f32>>())
    });
    let parameters: Option<Fields<'_>> = fields.get("parameters")?;
    Ok(call
        .with_common(parameters.as_ref().unwrap_or(fields))?
        .with("normalize", Some(Parameter::Bool(true))))
}

/// The field `name` is a text, a list of texts, a list of token ids, or a list of such lists.
fn call(
    fields: &Fields<'_>,
    name: &str,
    encode: impl FnOnce(&Outputs<'_>) -> Result<Vec<u8>> + Send + 'static,
) -> Result<Call> {
    let lists: Option<Vec<Capped<u32, MAX_IDS>>> = match fields.opening(name).as_bytes() {
        [b'[', b'[', ..] => Some(fields.list(name)?),
        [b'[', b'0'..=b'9', ..] => Some(vec![fields.require(name)?]),
        _ => None,
    };
    let call = match lists {
        None => Call::new(EMBED, vec![text_input("text", &fields.texts(name)?)?], encode),
        Some(lists) if lists.iter().any(|ids| ids.0.is_empty()) => {
            return Err(Error::invalid(format!("`{name}` cannot hold an empty list")));
        }
        Some(lists) => {
            let lengths: Vec<u32> = lists.iter().map(|ids| ids.0.len() as u32).collect();
            let ids: Vec<u32> = lists.into_iter().flat_map(|ids| ids.0).collect();
            Call::new(
                EMBED_IDS,
                vec![number_input("token_ids", &ids)?, number_input("lengths", &lengths)?],
                encode,
            )
        }
    };
    Ok(call.with_common(fields)?.with("dimensions", fields.get("dimensions")?.map(Parameter::Int)))
}
