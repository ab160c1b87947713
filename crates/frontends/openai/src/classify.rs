//! TEI's `/predict`, which is also where `huggingface_hub` sends `text_classification`.

use infermux_engine::{Error, Parameter, Result};
use serde::Serialize;

use crate::call::{CLASSIFY, Call, text_info, text_input, to_json};
use crate::fields::{Capped, Fields};
use crate::rerank::{best_first, with_scale};

#[derive(Serialize)]
struct Prediction<'a> {
    score: f32,
    label: Option<&'a String>,
}

/// `inputs` is a text, one pair as `["a", "b"]`, or a batch as `[["a"], ["b", "c"]]`.
pub fn tei(fields: &Fields<'_>) -> Result<Call> {
    let opening = fields.opening("inputs");
    let is_batch = opening.starts_with("[[");
    let rows: Vec<Capped<String, 2>> = match is_batch {
        true => fields.list("inputs"),
        false if opening.starts_with('[') => fields.require("inputs").map(|pair| vec![pair]),
        false => fields.require("inputs").map(|text| vec![Capped(vec![text])]),
    }
    .map_err(|error| error.with_hint(r#"send "text", a pair ["a", "b"], or a batch [["a"], ["b"]]"#))?;
    if rows.iter().any(|row| row.0.is_empty()) {
        return Err(Error::invalid("`inputs` cannot be empty, nor hold an empty list"));
    }
    let column =
        |place: usize| rows.iter().map(|row| row.0.get(place).map_or("", |text| text)).collect::<Vec<_>>();
    let inputs = vec![text_input("text", &column(0))?, text_input("text_pair", &column(1))?];

    // Only `huggingface_hub` sends `parameters`, and it expects a batch's answer for a lone text.
    let parameters: Option<Fields<'_>> = fields.get("parameters")?;
    let is_nested = is_batch || parameters.is_some();
    let settings = parameters.as_ref().unwrap_or(fields);
    let top_k = settings.get("top_k")?.unwrap_or(usize::MAX);
    let call = Call::new(CLASSIFY, inputs, move |outputs| {
        let (labels, (width, values)) = (&text_info(outputs.model)?.labels, outputs.rows("probabilities")?);
        let predictions = |row| {
            let ranked = best_first(row).into_iter().take(top_k);
            ranked.map(|(index, score)| Prediction { score, label: labels.get(index) }).collect::<Vec<_>>()
        };
        let rows: Vec<_> = values.chunks(width).map(predictions).collect();
        if is_nested { to_json(&rows) } else { to_json(&rows.first()) }
    });
    match settings.get::<String>("function_to_apply")?.as_deref() {
        None => with_scale(call, fields),
        Some("none") => call.with("raw_scores", Some(Parameter::Bool(true))).with_common(fields),
        Some(_) => Err(Error::invalid("`function_to_apply` can only be \"none\", which gives logits")
            .with_hint("leave it out for the model's own softmax or sigmoid")),
    }
}
