//! V2 over HTTP, with tensors as JSON or as raw bytes.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Method, Request, Response};
use http_body_util::Full;
use infermux_tensor::json::{self, Builder, ByteStrings, Dialect, Reader, Style};
use infermux_tensor::schema::Schema;
use infermux_tensor::{NamedTensor, Tensor};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Metadata, datatype};
use crate::connection::Call;
use crate::error::{Context, fail, printable};
use crate::target::Endpoint;
use crate::{RequestedOutput, Result, Spec, Target};

const HEADER_LENGTH: &str = "inference-header-content-length";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const NOT_V2: &str = "the answer is not KServe V2";

pub fn call(endpoint: &Endpoint, method: Method, path: &str, body: Vec<u8>) -> Result<Call> {
    let head = Request::builder().method(method).uri(format!("{}{path}", endpoint.prefix));
    let mut call = head.header(HOST, &endpoint.authority).body(Full::from(body)).context("the URL")?;
    call.headers_mut().extend(endpoint.headers.clone());
    Ok(call)
}

fn model_path(target: &Target) -> String {
    let version = target.version.as_ref().map(|it| format!("/versions/{}", utf8_percent_encode(it, ESCAPED)));
    format!("/v2/models/{}{}", utf8_percent_encode(&target.model, ESCAPED), version.unwrap_or_default())
}

pub fn ask_extensions(endpoint: &Endpoint) -> Result<Call> {
    call(endpoint, Method::GET, "/v2", Vec::new())
}

pub fn offers_binary(body: &[u8]) -> bool {
    let metadata: Value = serde_json::from_slice(body).unwrap_or_default();
    metadata["extensions"].as_array().is_some_and(|all| all.iter().any(|name| name == "binary_tensor_data"))
}

pub fn ask_metadata(endpoint: &Endpoint, target: &Target) -> Result<Call> {
    call(endpoint, Method::GET, &model_path(target), Vec::new())
}

pub fn metadata(body: &[u8]) -> Result<Metadata> {
    #[derive(Deserialize)]
    struct Described {
        name: String,
        datatype: String,
        shape: Vec<i64>,
    }
    let fields: Value = serde_json::from_slice(body).context(NOT_V2)?;
    let described = |key: &str| Option::<Vec<Described>>::deserialize(&fields[key]);
    let spec = |it: &Described| Spec::new(&it.name, &it.datatype, &it.shape);
    Ok(Metadata {
        inputs: described("inputs").context(NOT_V2)?.iter().flatten().map(spec).collect::<Result<_>>()?,
        outputs: described("outputs").unwrap_or_default().iter().flatten().flat_map(spec).collect(),
        schema: Schema::deserialize(&fields["schema"]).ok().map(Into::into),
        image_input: fields["image_input"].as_str().map(String::from),
    })
}

pub fn ask_inference(
    endpoint: &Endpoint,
    target: &Target,
    inputs: &[NamedTensor],
    binary: bool,
    image_input: Option<&str>,
) -> Result<Call> {
    let mut body = br#"{"inputs":["#.to_vec();
    for (index, NamedTensor { name, tensor }) in inputs.iter().enumerate() {
        let (comma, datatype, shape) =
            (if index > 0 { "," } else { "" }, tensor.datatype(), json!(tensor.shape()));
        let quoted = json!(name.as_str());
        body.extend(format!(r#"{comma}{{"name":{quoted},"datatype":"{datatype}","shape":{shape},"#).bytes());
        if binary {
            body.extend(format!(r#""parameters":{{"binary_data_size":{}}}"#, tensor.data().len()).bytes());
        } else {
            body.extend(br#""data":"#);
            let strings = if image_input == Some(name.as_str()) {
                ByteStrings::Base64
            } else {
                ByteStrings::TextOrMissing
            };
            json::write_flat(&mut body, tensor, Style { strings, ..Style::default() })
                .context(format_args!("`{name}` needs `--protocol binary` or `grpc`"))?;
        }
        body.push(b'}');
    }
    body.push(b']');
    if !target.outputs.is_empty() {
        let outputs = target.outputs.iter().map(|output| requested(output, binary));
        body.extend(format!(r#","outputs":{}"#, outputs.collect::<Value>()).bytes());
    }
    let mut parameters = target.parameters.clone();
    if binary {
        parameters.insert("binary_data_output".into(), true.into());
    }
    if !parameters.is_empty() {
        body.extend(format!(r#","parameters":{}"#, Value::Object(parameters)).bytes());
    }
    body.push(b'}');
    let header_length = body.len();
    if binary {
        inputs.iter().for_each(|input| body.extend_from_slice(input.tensor.data()));
    }

    let mut call = call(endpoint, Method::POST, &format!("{}/infer", model_path(target)), body)?;
    let media_type = if binary { "application/octet-stream" } else { "application/json" };
    call.headers_mut().entry(CONTENT_TYPE).or_insert(http::HeaderValue::from_static(media_type));
    if binary {
        call.headers_mut().insert(HEADER_LENGTH, header_length.into());
    }
    Ok(call)
}

fn requested(output: &RequestedOutput, binary: bool) -> Value {
    let mut fields = json!({"name": output.name});
    if binary {
        fields["parameters"]["binary_data"] = true.into();
    }
    if output.classes > 0 {
        fields["parameters"]["classification"] = output.classes.into();
    }
    fields
}

pub fn outputs(answer: &Response<Bytes>) -> Result<Vec<NamedTensor>> {
    let stated = answer.headers().get(HEADER_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let mut raw = answer.body().clone();
    let header = raw.split_to(stated.unwrap_or(raw.len()).min(raw.len()));
    let mut reader = Reader::new(&header, Dialect::TensorFlow);
    reader.begin_object().context(NOT_V2)?;
    while let Some(key) = reader.next_key().context(NOT_V2)? {
        if key == "outputs" {
            return tensors(&mut reader, raw).context(NOT_V2);
        }
        reader.skip().context(NOT_V2)?;
    }
    Ok(Vec::new())
}

/// A list of V2's tensor objects. Those that are binary take their bytes from `raw`, in turn.
pub fn tensors(reader: &mut Reader<'_>, mut raw: Bytes) -> Result<Vec<NamedTensor>> {
    let mut tensors = Vec::new();
    reader.begin_list()?;
    while reader.next_item()? {
        let (mut fields, mut data) = (json!({}), None);
        reader.begin_object()?;
        while let Some(key) = reader.next_key()? {
            if key == "data" {
                data = Some(reader.clone());
                reader.skip()?;
            } else {
                fields[&*key] = serde_json::from_slice(reader.skip()?).context("a tensor's field")?;
            }
        }
        let Some(name) = fields["name"].as_str() else { fail!("a tensor has no `name`") };
        let tensor = tensor(&fields, data, &mut raw).context(format_args!("`{}`", printable(name, 100)))?;
        tensors.push(NamedTensor::new(name, tensor));
    }
    Ok(tensors)
}

fn tensor(fields: &Value, data: Option<Reader<'_>>, raw: &mut Bytes) -> Result<Tensor> {
    let Some(datatype) = fields["datatype"].as_str().map(datatype).transpose()? else {
        fail!("it has no `datatype`");
    };
    let shape = Vec::<usize>::deserialize(&fields["shape"]).context("its `shape`")?;
    match (data, fields["parameters"]["binary_data_size"].as_u64()) {
        (_, Some(size)) => Ok(Tensor::new(datatype, &shape, raw.split_to(raw.len().min(size as usize)))?),
        (Some(mut data), None) => {
            let mut builder = Builder::new(datatype);
            builder.read_flat(&mut data)?;
            Ok(builder.finish(&shape)?)
        }
        (None, None) => fail!("it has no `data`"),
    }
}
