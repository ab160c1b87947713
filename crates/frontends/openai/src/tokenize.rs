//! TEI's `/tokenize`.

use std::borrow::Cow;

use infermux_engine::{Parameter, Result};
use serde::Serialize;

use crate::call::{Call, Outputs, TOKENIZE, text_input, to_json};
use crate::fields::Fields;

#[derive(Serialize)]
struct Token<'a> {
    id: u32,
    text: Cow<'a, str>,
    special: bool,
    start: Option<u64>,
    stop: Option<u64>,
}

pub fn tei(fields: &Fields<'_>) -> Result<Call> {
    let call = Call::new(TOKENIZE, vec![text_input("text", &fields.texts("inputs")?)?], encode);
    call.with("add_special_tokens", fields.get("add_special_tokens")?.map(Parameter::Bool))
        .with_common(fields)
}

fn encode(outputs: &Outputs<'_>) -> Result<Vec<u8>> {
    let ids = outputs.values::<u32>("token_ids")?;
    let (starts, stops) = (outputs.values::<i64>("start")?, outputs.values::<i64>("stop")?);
    let (texts, specials) = (outputs.tensor("tokens")?.strings(), outputs.tensor("special")?.data());
    let spans = starts.iter().zip(stops.iter());
    let mut tokens =
        (ids.iter().zip(texts).zip(specials).zip(spans)).map(|(((&id, text), &special), span)| Token {
            id,
            text: String::from_utf8_lossy(text),
            special: special != 0,
            start: u64::try_from(*span.0).ok(),
            stop: u64::try_from(*span.1).ok(),
        });
    let lengths = outputs.values::<u32>("lengths")?;
    let by_text = lengths.iter().map(|&length| tokens.by_ref().take(length as usize).collect());
    to_json(&by_text.collect::<Vec<Vec<_>>>())
}
