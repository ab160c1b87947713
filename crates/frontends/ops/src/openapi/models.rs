//! A model's own inference routes, with the schemas of its real tensors.

use infermux_engine::{Model, Server};
use infermux_tensor::DataType;
use infermux_web::encode_segment;
use serde_json::{Map, Value, json};

use super::{Document, model_tag, reference, responses};
use crate::describe::{Entry, EntryTensor, Protocol, entries};

const BATCH: &str = "The first dimension counts rows, and is 1 for a single row.";

pub fn add(document: &mut Document, server: &Server, model: &Model) {
    let about = format!("Version {}, on {}.", model.version(), model.engine());
    document
        .tags
        .push(json!({ "name": model_tag(model), "x-displayName": &**model.name(), "description": about }));

    let (entries, name) = (entries(server, model), encode_segment(model.name()));
    for protocol in Protocol::ALL {
        let entries: Vec<_> = entries.iter().filter(|entry| entry.supports(protocol)).collect();
        if entries.is_empty() {
            continue;
        }
        let each = |schema: fn(&Entry<'_>) -> Value| json!({ "schema": any_of(entries.iter().map(|it| schema(it))) });
        let (path, summary, mut body, answer) = match protocol {
            Protocol::Infer => (
                format!("/v2/models/{name}/infer"),
                "Infer, with KServe V2",
                each(infer_request),
                json!({ "application/json": each(infer_response) }),
            ),
            Protocol::GenerateStream => (
                format!("/v2/models/{name}/generate_stream"),
                "Stream answers, as server-sent events",
                each(generate_request),
                json!({ "text/event-stream": { "schema": { "type": "string" } } }),
            ),
            Protocol::Predict => (
                format!("/v1/models/{name}:predict"),
                "Predict, with TensorFlow Serving's API",
                each(predict_request),
                json!({ "application/json": each(predict_response) }),
            ),
        };
        let examples = entries.iter().filter_map(|entry| {
            let signature = &*entry.signature.name;
            let example = document.example(&entry.example(protocol)?, model, protocol.name(), signature);
            Some((if signature.is_empty() { "default" } else { signature }.to_owned(), example))
        });
        body["examples"] = examples.collect::<Map<_, _>>().into();
        let mut content = json!({ "application/json": body });
        if protocol == Protocol::Infer && entries.iter().any(|entry| entry.takes_photos) {
            let file = json!({ "type": "string", "format": "binary" });
            for media_type in ["image/jpeg", "image/png", "image/webp"] {
                content[media_type] = json!({ "schema": file });
            }
            let files = json!({ "type": "array", "items": file, "minItems": 1 });
            content["multipart/form-data"] = json!({ "schema": object([("image", files, true)]) });
        }
        let operation = json!({
            "tags": [model_tag(model)],
            "operationId": format!("{}.{name}", protocol.name()),
            "summary": summary,
            "requestBody": { "required": true, "content": content },
            "responses": responses(answer),
        });
        document.add_path(path, &json!({ "post": operation }));
    }
}

fn infer_request(entry: &Entry<'_>) -> Value {
    let mut inputs = tensors(&entry.inputs);
    inputs["minItems"] =
        entry.inputs.iter().filter(|entry_tensor| !entry_tensor.spec.optional).count().into();
    let names: Vec<_> = entry.outputs.iter().map(|entry_tensor| &*entry_tensor.spec.name).collect();
    let name = if names.is_empty() { json!({ "type": "string" }) } else { json!({ "enum": names }) };
    let output = object([("name", name, true), ("parameters", reference("Parameters"), false)]);
    object([
        ("id", json!({ "type": "string" }), false),
        ("inputs", inputs, true),
        ("outputs", json!({ "type": "array", "items": output, "description": "Without it, all." }), false),
        parameters(entry),
    ])
}

fn infer_response(entry: &Entry<'_>) -> Value {
    let text = |name| (name, json!({ "type": "string" }), true);
    object([
        text("id"),
        text("model_name"),
        text("model_version"),
        ("outputs", tensors(&entry.outputs), true),
    ])
}

fn generate_request(entry: &Entry<'_>) -> Value {
    let inputs = entry.inputs.iter().map(|entry_tensor| {
        (&*entry_tensor.spec.name, nested(entry_tensor, 0, false), !entry_tensor.spec.optional)
    });
    object([parameters(entry)].into_iter().chain(inputs))
}

fn parameters(entry: &Entry<'_>) -> (&'static str, Value, bool) {
    let needed = entry.parameters();
    let field = |(name, value): (&String, &Value)| match value {
        _ if name == "signature_name" => json!({ "const": value }),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::String(_) => json!({ "type": "string" }),
        _ => json!({ "type": "integer", "minimum": 1 }),
    };
    let fields = needed.iter().map(|it| (it.0.as_str(), field(it), !it.1.is_boolean()));
    (
        "parameters",
        if needed.is_empty() { reference("Parameters") } else { object(fields) },
        !needed.is_empty(),
    )
}

fn predict_request(entry: &Entry<'_>) -> Value {
    let name =
        (!entry.is_default).then(|| ("signature_name", json!({ "const": &*entry.signature.name }), true));
    let form = |key, data| object(name.clone().into_iter().chain([(key, data, true)]));
    let by_rows = entry.is_in_rows().then(|| form("instances", rows(&entry.inputs)));
    any_of(by_rows.into_iter().chain([form("inputs", by_name(&entry.inputs, 0))]))
}

fn predict_response(entry: &Entry<'_>) -> Value {
    let by_rows = entry.is_in_rows().then(|| object([("predictions", rows(&entry.outputs), true)]));
    any_of(by_rows.into_iter().chain([object([("outputs", by_name(&entry.outputs, 0), true)])]))
}

fn rows(entry_tensors: &[EntryTensor]) -> Value {
    json!({ "type": "array", "minItems": 1, "items": by_name(entry_tensors, 1), "description": "One item for each row." })
}

/// In TensorFlow Serving's API, a lone tensor goes without its name.
fn by_name(entry_tensors: &[EntryTensor], axes: usize) -> Value {
    match entry_tensors {
        [only] => nested(only, axes, true),
        _ => object(entry_tensors.iter().map(|entry_tensor| {
            (&*entry_tensor.spec.name, nested(entry_tensor, axes, true), !entry_tensor.spec.optional)
        })),
    }
}

/// Lists in lists, less the first `axes` dimensions.
fn nested(entry_tensor: &EntryTensor, axes: usize, with_base64: bool) -> Value {
    let Some(dims) = &entry_tensor.spec.dims else {
        return json!({ "description": format!("{}, in lists of any shape.", entry_tensor.spec.datatype) });
    };
    let element = match entry_tensor.spec.datatype {
        DataType::Bytes if with_base64 => reference("TextOrBase64"),
        datatype => element(datatype),
    };
    dims.iter().skip(axes).rev().fold(element, |items, &dim| match dim {
        ..0 => json!({ "type": "array", "items": items }),
        _ => json!({ "type": "array", "items": items, "minItems": dim, "maxItems": dim }),
    })
}

fn tensors(entry_tensors: &[EntryTensor]) -> Value {
    if entry_tensors.is_empty() {
        return json!({ "type": "array", "items": reference("Tensor") });
    }
    let tensor = |entry_tensor @ EntryTensor { spec, .. }: &EntryTensor| {
        let data =
            json!({ "type": "array", "items": element(spec.datatype), "description": "Flat, row by row." });
        object([
            ("name", json!({ "const": &*spec.name }), true),
            ("datatype", json!({ "const": spec.datatype.name() }), true),
            ("shape", shape(entry_tensor), true),
            ("data", data, true),
        ])
    };
    json!({ "type": "array", "items": any_of(entry_tensors.iter().map(tensor)), "maxItems": entry_tensors.len() })
}

fn shape(EntryTensor { spec, has_rows, .. }: &EntryTensor) -> Value {
    let length = json!({ "type": "integer", "minimum": 0 });
    let mut schema = json!({ "type": "array", "items": length });
    if let Some(dims) = &spec.dims {
        (schema["minItems"], schema["maxItems"]) = (dims.len().into(), dims.len().into());
        if !dims.is_empty() {
            let dim = |&dim: &i64| if dim < 0 { length.clone() } else { json!({ "const": dim }) };
            schema["prefixItems"] = dims.iter().map(dim).collect();
        }
    }
    if *has_rows {
        schema["description"] = BATCH.into();
    }
    schema
}

fn element(datatype: DataType) -> Value {
    let unused_bits = 64usize.saturating_sub(8 * datatype.size().unwrap_or(8));
    match datatype {
        DataType::Bool => json!({ "type": "boolean" }),
        DataType::Bytes => json!({ "type": "string" }),
        DataType::U8 | DataType::U16 | DataType::U32 | DataType::U64 => {
            json!({ "type": "integer", "minimum": 0, "maximum": u64::MAX >> unused_bits })
        }
        DataType::I8 | DataType::I16 | DataType::I32 | DataType::I64 => {
            json!({ "type": "integer", "minimum": i64::MIN >> unused_bits, "maximum": i64::MAX >> unused_bits })
        }
        _ => json!({ "type": "number" }),
    }
}

/// Each field is its name, its schema and whether it is required.
fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value, bool)>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, schema, is_required) in fields {
        required.extend(Some(name).filter(|name| is_required && !required.contains(name)));
        properties.insert(name.to_owned(), schema);
    }
    json!({ "type": "object", "properties": properties, "required": required })
}

fn any_of(schemas: impl Iterator<Item = Value>) -> Value {
    match <[Value; 1]>::try_from(Vec::from_iter(schemas)) {
        Ok([only]) => only,
        Err(several) => json!({ "anyOf": several }),
    }
}
