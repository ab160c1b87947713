//! Writes a message as text that reads back to it. Fields at their defaults are left out.

use std::fmt::Write;

use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, Value};

pub fn print<M: prost::Name>(message: &M) -> String {
    let mut dynamic = DynamicMessage::new(crate::descriptor::<M>());
    let mut text = String::new();
    if dynamic.transcode_from(message).is_ok() {
        fields(&mut text, &dynamic, "");
    }
    text
}

fn fields(text: &mut String, message: &DynamicMessage, indent: &str) {
    for (field, value) in message.fields() {
        match (value, field.kind()) {
            (Value::List(items), Kind::Message(_)) => {
                items.iter().for_each(|item| one(text, &field, item, indent));
            }
            (Value::Map(entries), Kind::Message(of)) => {
                let mut entries: Vec<_> = entries.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                for (key, value) in entries {
                    let mut entry = DynamicMessage::new(of.clone());
                    entry.set_field(&of.map_entry_key_field(), key.clone().into());
                    entry.set_field(&of.map_entry_value_field(), value.clone());
                    one(text, &field, &Value::Message(entry), indent);
                }
            }
            _ => one(text, &field, value, indent),
        }
    }
}

fn one(text: &mut String, field: &FieldDescriptor, value: &Value, indent: &str) {
    let name = field.name();
    let _ = match value {
        Value::Message(inner) if inner.fields().next().is_none() => writeln!(text, "{indent}{name} {{}}"),
        Value::Message(inner) => {
            let _ = writeln!(text, "{indent}{name} {{");
            fields(text, inner, &format!("{indent}  "));
            writeln!(text, "{indent}}}")
        }
        _ => writeln!(text, "{indent}{name}: {}", scalar(value, &field.kind())),
    };
}

fn scalar(value: &Value, kind: &Kind) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::I32(value) => value.to_string(),
        Value::I64(value) => value.to_string(),
        Value::U32(value) => value.to_string(),
        Value::U64(value) => value.to_string(),
        Value::F32(value) => format!("{value:?}"),
        Value::F64(value) => format!("{value:?}"),
        Value::String(text) => quoted(text.as_bytes()),
        Value::Bytes(bytes) => quoted(bytes),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(*number)) {
            Some(value) => value.name().into(),
            None => number.to_string(),
        },
        Value::List(items) => {
            format!("[ {} ]", items.iter().map(|item| scalar(item, kind)).collect::<Vec<_>>().join(", "))
        }
        Value::Message(_) | Value::Map(_) => String::new(),
    }
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}
