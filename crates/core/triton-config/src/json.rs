//! A configuration as JSON: what `/config` answers, Python models receive, and a load may bring.

use infermux_model::{Error, Result};
use infermux_wire::inference::ModelConfig;
use infermux_wire::{descriptor, text};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor, SerializeOptions, prost};
use serde_json::Value;

use super::hint_for_unknown_field;

/// A configuration, or another of Triton's messages, as Triton spells it: the schema's own names, 64-bit
/// integers as numbers, zeros and empty lists present, and unset messages absent. `perf_analyzer` tells
/// schedulers apart by that absence, and reads statistics without checking that they are there.
pub fn to_json<M: prost::Name>(source: &M) -> Value {
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .stringify_64_bit_integers(false)
        .skip_default_fields(false);
    let mut message = DynamicMessage::new(descriptor::<M>());
    let mut text = Vec::new();
    // By way of text, so that a float prints as its author wrote it and not widened to a double.
    let written = message.transcode_from(source).is_ok()
        && message.serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options).is_ok();
    serde_json::from_slice(&text).ok().filter(|_| written).unwrap_or_default()
}

/// Reads a configuration, with names in either of protobuf's spellings. It applies no rules.
pub fn from_json(json: &str) -> Result<ModelConfig> {
    if json.len() > text::MAX_SIZE {
        return Err(unreadable(format_args!("it is larger than the limit of {} MiB", text::MAX_SIZE >> 20)));
    }
    let mut value: Value = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(unreadable)?;
    check_names(&mut value, &descriptor::<ModelConfig>())?;
    let message = DynamicMessage::deserialize(descriptor::<ModelConfig>(), value).map_err(unreadable)?;
    message.transcode_to().map_err(unreadable)
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the JSON configuration cannot be read: {:.300}", cause.to_string()))
}

/// Reports misspelt field names as the text parser does, and accepts enum values in any case.
fn check_names(value: &mut Value, message: &MessageDescriptor) -> Result<()> {
    for (name, value) in value.as_object_mut().into_iter().flatten() {
        let field = message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name));
        let field = field.ok_or_else(|| {
            let nearest = || text::suggest(name, message.fields().map(|field| field.name().to_owned()));
            unreadable(format_args!(
                "unknown field `{:.100}` in {}",
                name.escape_debug().to_string(),
                message.name()
            ))
            .with_hint(hint_for_unknown_field(name).map_or_else(nearest, str::to_owned))
        })?;
        let (kind, items): (_, Vec<&mut Value>) = match (field.kind(), value) {
            (Kind::Message(entry), Value::Object(map)) if field.is_map() => {
                (entry.map_entry_value_field().kind(), map.values_mut().collect())
            }
            (kind, Value::Array(list)) => (kind, list.iter_mut().collect()),
            (kind, value) => (kind, vec![value]),
        };
        for item in items {
            match (&kind, item) {
                (Kind::Message(inner), item) => check_names(item, inner)?,
                (Kind::Enum(values), Value::String(word)) => {
                    word.make_ascii_uppercase();
                    if values.get_value_by_name(word).is_none() {
                        let names = values.values().map(|value| value.name().to_owned());
                        let cause = format!("`{name}` cannot be `{}`", word.escape_debug());
                        return Err(unreadable(cause).with_hint(text::suggest(word, names)));
                    }
                }
                _ => {}
            }
        }
    }
    Ok(())
}
