//! Reranking, as Cohere, Jina and TEI ask for it.

use infermux_engine::{Error, Parameter, Result};
use infermux_tensor::NamedTensor;
use serde_json::{Value, json};

use crate::call::{Call, Outputs, RERANK, text_input, to_json};
use crate::fields::{Capped, Fields};

const MAX_RANK_FIELDS: usize = 64;

/// `/rerank` is TEI's path, and also vLLM's for Cohere's body.
pub fn either(fields: &Fields<'_>) -> Result<Call> {
    if fields.has("documents") { cohere(fields) } else { tei(fields) }
}

pub fn cohere(fields: &Fields<'_>) -> Result<Call> {
    let texts = documents(fields)?;
    let inputs = inputs(fields, &texts)?;
    let top_n = fields.get("top_n")?.filter(|&count| count > 0).unwrap_or(usize::MAX);
    // Jina's clients count on the texts unless they say otherwise, and Cohere's ignore them.
    let returns_texts = fields.get("return_documents")?.unwrap_or(true);
    let call = Call::new(RERANK, inputs, move |outputs| {
        let results = ranked(outputs)?.into_iter().take(top_n).map(|(index, score)| {
            let mut result = json!({ "index": index, "relevance_score": score });
            if returns_texts {
                result["document"] = json!({ "text": texts.get(index) });
            }
            result
        });
        let tokens = outputs.tokens();
        to_json(&json!({
            "id": format!("{:032x}", fastrand::u128(..)),
            "model": outputs.model.name().as_str(),
            "results": results.collect::<Value>(),
            "usage": { "prompt_tokens": tokens, "total_tokens": tokens },
            "meta": { "tokens": { "input_tokens": tokens } },
        }))
    });
    Ok(with_scale(call, fields)?
        .with("max_tokens_per_doc", fields.get("max_tokens_per_doc")?.map(Parameter::Int)))
}

fn tei(fields: &Fields<'_>) -> Result<Call> {
    let texts: Vec<String> = fields.list("texts")?;
    let inputs = inputs(fields, &texts)?;
    let returns_texts = fields.get("return_text")?.unwrap_or(false);
    let call = Call::new(RERANK, inputs, move |outputs| {
        let results = ranked(outputs)?.into_iter().map(|(index, score)| match returns_texts {
            true => json!({ "index": index, "text": texts.get(index), "score": score }),
            false => json!({ "index": index, "score": score }),
        });
        to_json(&results.collect::<Value>())
    });
    with_scale(call, fields)
}

fn inputs(fields: &Fields<'_>, texts: &[String]) -> Result<Vec<NamedTensor>> {
    Ok(vec![text_input("query", &[fields.require::<String>("query")?])?, text_input("text", texts)?])
}

/// Scores are from 0 to 1 unless the client asks for logits.
pub fn with_scale(call: Call, fields: &Fields<'_>) -> Result<Call> {
    let is_raw = fields.get("raw_scores")?.unwrap_or(false);
    call.with("raw_scores", Some(Parameter::Bool(is_raw))).with_common(fields)
}

/// Each document is a text, or an object whose `rank_fields`, by default `text`, are joined by lines.
fn documents(fields: &Fields<'_>) -> Result<Vec<String>> {
    let names = fields.get::<Capped<String, MAX_RANK_FIELDS>>("rank_fields")?;
    let mut names =
        names.map(|names| names.0).filter(|names| !names.is_empty()).unwrap_or(vec!["text".into()]);
    // A repeated name would multiply the body's size.
    let mut seen = std::collections::HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    let text_of = |raw: &serde_json::value::RawValue| -> Result<String> {
        if raw.get().starts_with('"') {
            return serde_json::from_str(raw.get()).map_err(|cause| Error::invalid(cause.to_string()));
        }
        let object =
            Fields::parse(raw.get().as_bytes()).map_err(|_| Error::invalid("it is no text or object"))?;
        Ok(names.iter().map(|name| object.require(name)).collect::<Result<Vec<String>>>()?.join("\n"))
    };
    let documents = fields.list("documents")?.into_iter().enumerate();
    documents
        .map(|(index, raw)| text_of(raw).map_err(|error| error.prefixed(format!("`documents[{index}]`: "))))
        .collect()
}

fn ranked(outputs: &Outputs<'_>) -> Result<Vec<(usize, f32)>> {
    Ok(best_first(&outputs.values("score")?))
}

/// Each score with its index. Equal scores keep their order.
pub fn best_first(scores: &[f32]) -> Vec<(usize, f32)> {
    let mut ranked: Vec<_> = scores.iter().copied().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked
}
