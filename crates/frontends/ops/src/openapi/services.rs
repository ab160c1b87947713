//! Merges a service's own `/docs.json`, which is OpenAPI 3.0 and names things as if it were alone.

use infermux_engine::Model;
use serde_json::{Value, json};

use super::{Document, OWN_ROUTE, model_tag, routes};

const SCHEMAS: &str = "#/components/schemas/";

pub fn add(document: &mut Document, model: &Model) {
    let Some(service) = model.interface().service() else { return };
    let mut own: Value = serde_json::from_str(&service.openapi).unwrap_or_default();
    let prefix = format!("{}.", component_name(model.name()));
    upgrade_to_3_1(&mut own, &prefix);
    let mut take = |pointer| match own.pointer_mut(pointer).map(Value::take) {
        Some(Value::Object(members)) => members,
        _ => Default::default(),
    };
    let schemas = take("/components/schemas").into_iter();
    document.schemas.extend(schemas.map(|(name, schema)| (prefix.clone() + &component_name(&name), schema)));

    // A stream may have any media type, so only `/schema.json` tells which APIs give one.
    let schema: Value = serde_json::from_str(&service.schema).unwrap_or_default();
    let streams = |name: &str| {
        let mut routes = schema["routes"].as_array().into_iter().flatten();
        routes.any(|route| route["name"] == name && route["output"]["is_stream"] == true)
    };

    let mut paths: Vec<_> = take("/paths").into_iter().collect();
    // Its APIs come before what it has mounted.
    paths.sort_by_key(|(path, _)| service.apis.iter().all(|api| api.route != *path));
    for (path, mut item) in paths {
        let api = service
            .apis
            .iter()
            .find(|api| [Some(&*path), path.strip_suffix("/submit")].contains(&Some(&*api.route)));
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            let Some(operation) = operation.as_object_mut() else { continue };
            let is_probe = operation.get("tags") == Some(&json!(["Infrastructure"]));
            let tag = if is_probe { routes::BENTOML.into() } else { model_tag(model) };
            operation.insert("tags".into(), json!([tag]));
            if api.is_some_and(|api| streams(&api.name)) {
                operation.insert("x-streams".into(), true.into());
            }
            // A mounted application's schemes are not in `/docs.json`.
            operation.shift_remove("security");
            if let Some(Value::String(id)) = operation.get_mut("operationId") {
                id.insert_str(0, &prefix);
            }
            let content = operation.get_mut("requestBody").and_then(|body| body.get_mut("content"));
            let media =
                content.and_then(|content| content.as_object_mut()?.values_mut().next()?.as_object_mut());
            if let Some((media, (api, body))) =
                media.zip(api.and_then(|api| Some((api, api.example.as_deref()?))))
            {
                let example = document.example(body, model, OWN_ROUTE, &api.name);
                media.insert("examples".into(), json!({ &api.name: example }));
            }
        }
        document.add_path(path, &item);
    }
}

/// Rewrites `nullable` for OpenAPI 3.1, and points references at the schemas' new names.
fn upgrade_to_3_1(value: &mut Value, prefix: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| upgrade_to_3_1(item, prefix)),
        Value::Object(members) => {
            members.values_mut().for_each(|member| upgrade_to_3_1(member, prefix));
            if let Some(Value::String(target)) = members.get_mut("$ref")
                && let Some(name) = target.strip_prefix(SCHEMAS)
            {
                *target = format!("{SCHEMAS}{prefix}{}", component_name(name));
            }
            if members.get("nullable") == Some(&Value::Bool(true))
                && let Some(Value::Array(options)) = members.get_mut("anyOf")
            {
                options.push(json!({ "type": "null" }));
                members.shift_remove("nullable");
            }
        }
        _ => {}
    }
}

fn component_name(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character), "_")
}
