//! Reads the body of `:classify` and `:regress`. A value's spelling decides its feature's kind.

use bytes::Bytes;
use infermux_engine::{Error, Result};
use infermux_tensor::DataType;
use infermux_tensor::json::{Builder, Kind, Number, Reader};
use infermux_wire::tensorflow::feature::Kind as List;
use infermux_wire::tensorflow::{
    BytesList, Example, Feature, Features, FloatList, Int64List, SerialisedInput,
};
use prost::Message;

use super::syntax::{self, malformed};
use crate::excerpt;

const EXAMPLES_HINT: &str = r#"send {"examples": [{"FEATURE": VALUE, …}, …]}; 'instances' go to :predict"#;
/// Each example or feature takes tens of times more memory than its shortest JSON.
const MAX_EXAMPLES: usize = 1_000_000;
const MAX_FEATURES: usize = 100_000;

/// The signature's name and the examples.
pub fn read(body: &[u8]) -> Result<(String, SerialisedInput)> {
    let mut reader = syntax::open(body)?;
    let (mut signature, mut context, mut examples) = (None, None, None);
    while let Some(key) = reader.next_key_bytes().map_err(malformed)? {
        match &*key {
            b"signature_name" if signature.is_none() => {
                signature = Some(syntax::signature_name(&mut reader)?)
            }
            b"context" if context.is_none() => context = Some(read_example(&mut reader)?),
            b"examples" if examples.is_none() => examples = Some(read_examples(&mut reader)?),
            _ => drop(reader.skip().map_err(malformed)?),
        }
    }
    let examples =
        examples.ok_or_else(|| Error::invalid("'examples' is missing").with_hint(EXAMPLES_HINT))?;
    Ok((signature.unwrap_or_default(), SerialisedInput::new(examples, context.unwrap_or_default())))
}

fn read_examples(reader: &mut Reader<'_>) -> Result<Vec<Bytes>> {
    let mut examples = Vec::new();
    if reader.peek().map_err(malformed)? == Kind::List {
        reader.begin_list().map_err(malformed)?;
        while reader.next_item().map_err(malformed)? {
            check_count(examples.len() + 1, MAX_EXAMPLES, "examples in one request")?;
            examples.push(read_example(reader)?);
        }
    }
    match examples.is_empty() {
        true => {
            Err(Error::invalid("'examples' value must be a list that is not empty").with_hint(EXAMPLES_HINT))
        }
        false => Ok(examples),
    }
}

fn check_count(count: usize, most: usize, what: &str) -> Result<()> {
    if count > most { Err(Error::invalid(format!("there may be at most {most} {what}"))) } else { Ok(()) }
}

/// One serialised `tf.Example`.
fn read_example(reader: &mut Reader<'_>) -> Result<Bytes> {
    if reader.peek().map_err(malformed)? != Kind::Object {
        return Err(Error::invalid("Example must be JSON object").with_hint(EXAMPLES_HINT));
    }
    reader.begin_object().map_err(malformed)?;
    let mut features = Features::default();
    while let Some(name) = reader.next_key().map_err(malformed)? {
        check_count(features.feature.len() + 1, MAX_FEATURES, "features in one example")?;
        let mut feature = Feature::default();
        if reader.peek().map_err(malformed)? == Kind::List {
            reader.begin_list().map_err(malformed)?;
            while reader.next_item().map_err(malformed)? {
                push_value(reader, &name, &mut feature)?;
            }
        } else {
            push_value(reader, &name, &mut feature)?;
        }
        features.feature.insert(name.into_owned(), feature);
    }
    Ok(Example { features: Some(features) }.encode_to_vec().into())
}

fn push_value(reader: &mut Reader<'_>, name: &str, feature: &mut Feature) -> Result<()> {
    match (&mut feature.kind, read_value(reader, excerpt(name))?) {
        (Some(List::FloatList(list)), Value::Float(value)) => list.value.push(value),
        (Some(List::Int64List(list)), Value::Int(value)) => list.value.push(value),
        (Some(List::BytesList(list)), Value::Bytes(value)) => list.value.push(value),
        (kind @ None, Value::Float(value)) => *kind = Some(List::FloatList(FloatList { value: vec![value] })),
        (kind @ None, Value::Int(value)) => *kind = Some(List::Int64List(Int64List { value: vec![value] })),
        (kind @ None, Value::Bytes(value)) => *kind = Some(List::BytesList(BytesList { value: vec![value] })),
        _ => {
            return Err(Error::invalid(format!("Unexpected element type in feature: {}", excerpt(name)))
                .with_hint("a list holds one kind of value: write 1.0, not 1, among floats"));
        }
    }
    Ok(())
}

enum Value {
    Float(f32),
    Int(i64),
    Bytes(Bytes),
}

fn read_value(reader: &mut Reader<'_>, name: &str) -> Result<Value> {
    match reader.peek().map_err(malformed)? {
        Kind::Bool => Ok(Value::Int(reader.bool().map_err(malformed)?.into())),
        Kind::Number => match reader.number().map_err(malformed)? {
            Number::Float(value) => Ok(Value::Float(value as f32)),
            Number::Int(value) => Ok(Value::Int(value)),
            Number::Uint(value) => {
                Err(Error::invalid(format!("Only int64_t is supported, and feature {name} has {value}")))
            }
        },
        kind if kind == Kind::String || reader.at_base64() => {
            let mut builder = Builder::new(DataType::Bytes);
            builder.read_flat(reader).map_err(|error| match error.is_syntax() {
                true => malformed(error),
                false => Error::invalid(format!("Unable to base64 decode feature {name}: {error}")),
            })?;
            let tensor = builder.finish(&[]).map_err(|error| Error::invalid(error.to_string()))?;
            Ok(Value::Bytes(tensor.data().slice_ref(tensor.strings().next().unwrap_or_default())))
        }
        _ => {
            reader.skip().map_err(malformed)?;
            Err(Error::invalid(format!("Feature: {name} has element with unexpected JSON type"))
                .with_hint(r#"a feature is a number, a string, {"b64": …}, or a flat list of one of these"#))
        }
    }
}
