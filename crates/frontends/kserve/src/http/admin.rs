//! Every HTTP route but inference.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::StatusCode;
use http::request::Parts;
use infermux_engine::{Error, Parameter, Result, config};
use infermux_tensor::json::{Dialect, Kind, Reader};
use infermux_web::{Incoming, Response, decode_path, empty, offload, to_utf8};
use infermux_wire::inference::CudaSharedMemoryRegisterRequest;
use infermux_wire::inference::model_metadata_response::TensorMetadata;
use infermux_wire::inference::model_repository_parameter::ParameterChoice;
use infermux_wire::inference::system_shared_memory_status_response::RegionStatus;
use serde_json::{Value, json};

use super::encode::parameter_value;
use super::fields::{at, each_field, each_item, missing, parameter, skip, string};
use super::route::{Admin, ModelPath, RegionAction};
use crate::inference::SIGNATURE_NAME;
use crate::parameters::{check_count, unsigned};
use crate::{State, control, logging, metadata, statistics, trace};

pub(super) async fn answer(
    state: &State,
    route: Admin,
    path: ModelPath<'_>,
    head: &Parts,
    body: Incoming,
) -> Result<Response> {
    let body = match head.method {
        http::Method::POST => to_utf8(super::body::read(&state.options, &head.headers, body).await?),
        _ => bytes::Bytes::new(),
    };
    let health = |key: &str, is_well: bool| {
        let status = if is_well { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        // KServe's own clients read the body, which the protocol and Triton leave empty.
        match state.options.is_drop_in {
            true => empty(status),
            false => infermux_web::json(status, json!({key: is_well}).to_string()),
        }
    };
    let (name, version) = (decode_path(path.name), decode_path(path.version));
    let answer = match route {
        Admin::Live => return Ok(health("live", state.server.is_live())),
        Admin::Ready => return Ok(health("ready", state.server.is_ready())),
        Admin::ModelReady if metadata::is_ready(state, &name, &version) => Value::Null,
        Admin::ModelReady => return Err(Error::invalid("Model version not ready")),
        Admin::Server => {
            let server = metadata::server(state);
            json!({"name": server.name, "version": server.version, "extensions": server.extensions})
        }
        Admin::Metadata => {
            let mut query =
                head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
            let signature =
                decode_path(query.find(|&(key, _)| key == SIGNATURE_NAME).map_or("", |(_, name)| name));
            let found = path.find(state).await?;
            let model =
                metadata::model(state, &found, &version, &signature).map_err(|error| path.unknown(error))?;
            let mut answer = json!({
                "name": model.name,
                "versions": model.versions,
                "platform": model.platform,
                "inputs": tensors(&model.inputs),
                "outputs": tensors(&model.outputs),
            });
            if let Some(schema) = found.interface().table() {
                answer["schema"] = json!(**schema);
            }
            if !model.image_input.is_empty() {
                answer["image_input"] = json!(model.image_input);
            }
            answer
        }
        Admin::Config => config::to_json(path.find(state).await?.config()),
        Admin::Statistics => {
            let models = statistics::collect(state, &name, &version)?;
            json!({"model_stats": Value::from_iter(models.iter().map(config::to_json))})
        }
        Admin::Trace => trace_settings(state, &name, &body)?,
        Admin::Logging => {
            let settings = logging::update(state, &scalars(&body)?)?;
            settings.iter().map(|(key, value)| (*key, parameter_value(value))).collect()
        }
        Admin::Index => index(state, &body).await?,
        Admin::Load => {
            let parameters = offload(body.len(), move || control_parameters(&body)).await?;
            control::load(state, &name, parameters).await?.into()
        }
        Admin::Unload => control::unload(state, &name, control_parameters(&body)?).await?.into(),
        Admin::Regions { cuda: false, action } => regions(state, &name, action, &body)?,
        Admin::Regions { cuda: true, action } => cuda_regions(state, &name, action, &body).await?,
    };
    Ok(if answer.is_null() {
        empty(StatusCode::OK)
    } else {
        infermux_web::json(StatusCode::OK, answer.to_string())
    })
}

fn tensors(tensors: &[TensorMetadata]) -> Value {
    tensors
        .iter()
        .map(|tensor| json!({"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape}))
        .collect()
}

async fn index(state: &State, body: &[u8]) -> Result<Value> {
    let mut only_ready = false;
    each_key(body, |key, reader| match key {
        "ready" if reader.null() => Ok(()),
        "ready" => (reader.bool().map(|flag| only_ready = flag)).map_err(|cause| {
            Error::invalid(format!("Invalid value for 'ready': expected a boolean: {cause}"))
        }),
        _ => skip(reader),
    })?;
    let rows = control::index(state, only_ready).await.into_iter().map(|row| {
        let fields =
            [("name", row.name), ("version", row.version), ("state", row.state), ("reason", row.reason)];
        Value::from_iter(fields.into_iter().filter(|(_, text)| !text.is_empty()))
    });
    Ok(rows.collect())
}

fn regions(state: &State, name: &str, action: RegionAction, body: &[u8]) -> Result<Value> {
    match action {
        RegionAction::Status => return Ok(state.regions.status(name)?.iter().map(config::to_json).collect()),
        RegionAction::Unregister => state.regions.unregister(name)?,
        RegionAction::Register => {
            let (mut key, mut offset, mut byte_size) = (None, 0, None);
            each_key(body, |field, reader| match field {
                "key" => string(reader, field).map(|text| key = Some(text.into_owned())),
                "offset" => unsigned(field, &parameter(reader, field)?).map(|number| offset = number),
                "byte_size" => {
                    unsigned(field, &parameter(reader, field)?).map(|number| byte_size = Some(number))
                }
                _ => skip(reader),
            })?;
            let (key, byte_size) =
                (key.ok_or_else(|| missing("key"))?, byte_size.ok_or_else(|| missing("byte_size"))?);
            state.regions.register(RegionStatus { name: name.to_owned(), key, offset, byte_size })?;
        }
    }
    Ok(Value::Null)
}

async fn cuda_regions(state: &State, name: &str, action: RegionAction, body: &[u8]) -> Result<Value> {
    Ok(match action {
        RegionAction::Status => state.regions.cuda_status(name)?.iter().map(config::to_json).collect(),
        RegionAction::Register => state.regions.register_cuda(cuda_region(name, body)).await?.into(),
        RegionAction::Unregister => state.regions.unregister_cuda(name).await?.into(),
    })
}

fn cuda_region(name: &str, body: &[u8]) -> Result<CudaSharedMemoryRegisterRequest> {
    let (mut handle, mut device_id, mut byte_size) = (None, None, None);
    each_key(body, |field, reader| match field {
        "raw_handle" => each_field(reader, field, |key, reader| match key {
            b"b64" => {
                string(reader, "b64").map(|text| handle = Some(STANDARD_PAD_INDIFFERENT.decode(&*text)))
            }
            _ => skip(reader),
        }),
        "device_id" => unsigned(field, &parameter(reader, field)?).map(|number| device_id = Some(number)),
        "byte_size" => unsigned(field, &parameter(reader, field)?).map(|number| byte_size = Some(number)),
        _ => skip(reader),
    })?;
    let handle = handle.ok_or_else(|| missing("raw_handle.b64"))?;
    Ok(CudaSharedMemoryRegisterRequest {
        name: name.to_owned(),
        raw_handle: handle
            .map_err(|cause| Error::invalid(format!("'raw_handle' is not base64: {cause}")))?
            .into(),
        device_id: device_id.ok_or_else(|| missing("device_id"))?.try_into().unwrap_or(i64::MAX),
        byte_size: byte_size.ok_or_else(|| missing("byte_size"))?,
    })
}

fn trace_settings(state: &State, model: &str, body: &[u8]) -> Result<Value> {
    let mut changes = Vec::new();
    each_key(body, |key, reader| {
        let mut values = Vec::new();
        let mut add = |reader: &mut Reader<'_>| {
            values.push(match parameter(reader, key)? {
                Parameter::Text(text) => text,
                other => parameter_value(&other).to_string(),
            });
            check_count(values.len(), "values")
        };
        match reader.peek().map_err(at(key))? {
            Kind::Null => skip(reader)?,
            Kind::List => each_item(reader, key, add)?,
            _ => add(reader)?,
        }
        changes.push((key.to_owned(), values));
        Ok(())
    })?;
    let settings = trace::update(state, model, &changes)?.into_iter();
    Ok(settings
        .map(|(key, values)| (key, if key == "trace_level" { json!(values) } else { json!(values.concat()) }))
        .collect())
}

fn control_parameters(body: &[u8]) -> Result<control::Parameters> {
    let mut parameters = Vec::new();
    each_key(body, |key, reader| {
        if key != "parameters" || reader.peek().map_err(at(key))? == Kind::Null {
            return skip(reader);
        }
        each_field(reader, key, |key, reader| {
            let key = String::from_utf8_lossy(key).into_owned();
            let value = match parameter(reader, &key)? {
                Parameter::Text(text) if key.starts_with(control::FILE_PREFIX) => STANDARD_PAD_INDIFFERENT
                    .decode(text)
                    .ok()
                    .map(|bytes| ParameterChoice::BytesParam(bytes.into())),
                Parameter::Text(text) => Some(ParameterChoice::StringParam(text)),
                Parameter::Bool(flag) => Some(ParameterChoice::BoolParam(flag)),
                _ => None,
            };
            parameters.push((key, value));
            check_count(parameters.len(), "parameters")
        })
    })?;
    Ok(parameters)
}

/// The fields of `body` that are strings, numbers or bools.
fn scalars(body: &[u8]) -> Result<Vec<(String, Parameter)>> {
    let mut fields = Vec::new();
    each_key(body, |key, reader| match reader.peek().map_err(at(key))? {
        Kind::Null | Kind::List | Kind::Object => skip(reader),
        _ => parameter(reader, key).map(|value| fields.push((key.to_owned(), value))),
    })?;
    Ok(fields)
}

/// Calls `visit` at each value of the body's object, `null` included. No body is an empty object.
fn each_key(body: &[u8], mut visit: impl FnMut(&str, &mut Reader<'_>) -> Result<()>) -> Result<()> {
    if body.trim_ascii().is_empty() {
        return Ok(());
    }
    let mut reader = Reader::new(body, Dialect::V2);
    reader.begin_object().map_err(at("the request"))?;
    let mut count = 0;
    while let Some(key) = reader.next_key().map_err(at("the request"))? {
        count += 1;
        check_count(count, "keys")?;
        visit(&key, &mut reader)?;
    }
    reader.finish().map_err(at("the request"))
}
