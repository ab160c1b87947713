//! Requests and responses as frames. `python/infermux/_worker/arrays.py` describes the layout of tensors.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Buf, BufMut};
use infermux_model::{
    Code, Error, Message, Parameter, Parameters, Payload, Request, Response, Result, SequenceId, SequenceStep,
};
use infermux_tensor::{DataType, Name, NamedTensor, Shape, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::frame::{Frame, Header, Outbox, flag};

const ALIGNMENT: usize = 16;

/// In the order of their codes, which is that of their declaration.
const DATATYPES: [DataType; 16] = {
    use DataType::*;
    [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, Bf16, F32, F64, Bytes, Complex64, Complex128]
};

pub fn datatype_named(name: &str) -> Option<DataType> {
    DATATYPES.into_iter().find(|datatype| datatype.name() == name)
}

/// What a request carries besides its payload.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RequestMeta {
    #[serde(skip_serializing_if = "String::is_empty")]
    id: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    outputs: Vec<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    parameters: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout_us: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence: Option<Step>,
    /// Only on the way to a worker.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    origin: BTreeMap<String, String>,
    /// Only on the way to a worker: the request's tensors on a GPU, from `Sharing::describe`.
    #[serde(skip_serializing_if = "Value::is_null")]
    gpu: Value,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Step {
    id: Value,
    start: bool,
    end: bool,
}

impl RequestMeta {
    fn of(request: &Request, gpu: Value) -> Self {
        let step = |step: &SequenceStep| Step {
            id: match &step.id {
                SequenceId::Number(number) => json!(number),
                SequenceId::Text(text) => json!(text.as_str()),
            },
            start: step.start,
            end: step.end,
        };
        Self {
            id: request.id.to_string(),
            outputs: request.outputs.iter().map(Name::to_string).collect(),
            parameters: parameters_to_json(&request.parameters),
            priority: Some(request.priority).filter(|&level| level != 0),
            timeout_us: request.queue_timeout.map(|time| time.as_micros() as u64),
            sequence: request.sequence.as_ref().map(step),
            origin: request
                .trace
                .as_ref()
                .map(|trace| trace.carrier().into_iter().collect())
                .unwrap_or_default(),
            gpu,
        }
    }

    pub fn into_request(self, payload: Payload) -> Request {
        let step = |Step { id, start, end }| {
            let id = match id {
                Value::String(text) => SequenceId::Text(text.into()),
                number => SequenceId::Number(number.as_u64().unwrap_or(0)),
            };
            SequenceStep { id, start, end }
        };
        Request {
            id: self.id.into(),
            payload,
            outputs: self.outputs.into_iter().map(Name::from).collect(),
            parameters: parameters_from_json(self.parameters),
            priority: self.priority.unwrap_or(0),
            queue_timeout: self.timeout_us.map(Duration::from_micros),
            sequence: self.sequence.map(step),
            ..Request::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseMeta {
    parameters: Map<String, Value>,
    code: usize,
    message: String,
}

fn parameters_to_json(parameters: &Parameters) -> Map<String, Value> {
    let value = |parameter: &Parameter| match parameter {
        Parameter::Bool(value) => json!(value),
        Parameter::Int(value) => json!(value),
        Parameter::Uint(value) => json!(value),
        Parameter::Float(value) => json!(value),
        Parameter::Text(value) => json!(value),
    };
    parameters.iter().map(|(name, parameter)| (name.to_string(), value(parameter))).collect()
}

fn parameters_from_json(parameters: Map<String, Value>) -> Parameters {
    let parameter = |value: Value| match value {
        Value::Bool(value) => Parameter::Bool(value),
        Value::String(text) => Parameter::Text(text),
        other => (other.as_i64().map(Parameter::Int))
            .or_else(|| other.as_u64().map(Parameter::Uint))
            .or_else(|| other.as_f64().map(Parameter::Float))
            .unwrap_or_else(|| Parameter::Text(other.to_string())),
    };
    parameters.into_iter().map(|(name, value)| (name.into(), parameter(value))).collect()
}

/// `gpu`, unless null, describes the tensors that are on a GPU, and the body leaves them out.
pub fn write_request(outbox: &mut Outbox, header: Header, request: &Request, gpu: Value) {
    let on_host = (!gpu.is_null()).then(|| {
        let inputs = request.payload.tensors().iter().filter(|it| it.tensor.device_slice().is_none());
        Payload::Tensors(inputs.cloned().collect())
    });
    let meta = serde_json::to_vec(&RequestMeta::of(request, gpu)).unwrap_or_default();
    let meta = if meta == b"{}" { &[] } else { &meta[..] };
    write_payload(outbox, header, meta, on_host.as_ref().unwrap_or(&request.payload));
}

pub fn write_response(outbox: &mut Outbox, header: Header, response: &Result<Response>) {
    match response {
        Ok(response) => {
            let meta = json!({ "parameters": parameters_to_json(&response.parameters) }).to_string();
            let meta = if response.parameters.is_empty() { "" } else { &meta };
            write_payload(outbox, header, meta.as_bytes(), &response.payload);
        }
        Err(error) => {
            let meta = json!({ "code": error.code() as i32, "message": error.to_string() });
            outbox.json(header.with(flag::ERROR), &meta);
        }
    }
}

/// The size of the body that carries `payload`.
pub fn body_size(payload: &Payload) -> usize {
    match payload {
        Payload::Opaque(message) => message.body.len(),
        _ => (payload.tensors().iter())
            .fold(0, |size: usize, named| size.next_multiple_of(ALIGNMENT) + named.tensor.data().len()),
    }
}

fn write_payload(outbox: &mut Outbox, header: Header, meta: &[u8], payload: &Payload) {
    match payload {
        Payload::Empty => outbox.begin(header, meta, &[], 0),
        Payload::Opaque(message) => {
            outbox.begin(header.with(flag::MESSAGE), meta, &message.head, message.body.len());
            outbox.append(&message.body);
        }
        Payload::Tensors(tensors) => {
            outbox.begin(header.with(flag::TENSORS), meta, &layout(tensors), body_size(payload));
            let mut size = 0usize;
            for named in tensors {
                outbox.pad(size.next_multiple_of(ALIGNMENT) - size);
                outbox.append(named.tensor.data());
                size = named.tensor.data().len();
            }
        }
    }
}

fn layout(tensors: &[NamedTensor]) -> Vec<u8> {
    let mut head = Vec::with_capacity(64 * tensors.len());
    for NamedTensor { name, tensor } in tensors {
        let name = &name[..name.floor_char_boundary(u16::MAX.into())];
        head.put_slice(&[tensor.datatype() as u8, tensor.shape().len() as u8]);
        head.put_u16_le(name.len() as u16);
        head.put_u64_le(tensor.data().len() as u64);
        tensor.shape().iter().for_each(|&dim| head.put_u64_le(dim as u64));
        head.put_slice(name.as_bytes());
    }
    head
}

pub fn read_response(frame: Frame) -> Result<Response> {
    let meta = match &frame.meta[..] {
        [] => ResponseMeta::default(),
        text => serde_json::from_slice(text).map_err(|error| {
            Error::internal(format!("the model's response parameters are not JSON: {error}"))
        })?,
    };
    if frame.header.has(flag::ERROR) {
        let code = Code::from_number(meta.code).unwrap_or(Code::Internal);
        return Err(Error::new(code, meta.message));
    }
    Ok(Response { parameters: parameters_from_json(meta.parameters), ..read_payload(frame)?.into() })
}

pub fn read_payload(frame: Frame) -> Result<Payload> {
    if frame.header.has(flag::MESSAGE) {
        return Ok(Payload::Opaque(Message { head: frame.head, body: frame.body }));
    }
    if !frame.header.has(flag::TENSORS) {
        return Ok(Payload::Empty);
    }
    let (mut head, mut end, mut tensors) = (&frame.head[..], 0usize, Vec::new());
    while !head.is_empty() {
        let start = end.next_multiple_of(ALIGNMENT);
        let (name, datatype, shape, size) = read_entry(&mut head)
            .filter(|(.., size)| start.saturating_add(*size) <= frame.body.len())
            .ok_or_else(|| Error::internal("the model's worker sent tensors that cannot be read"))?;
        end = start + size;
        let tensor = Tensor::new(datatype, &shape, frame.body.slice(start..end))
            .map_err(|error| Error::internal(format!("the model's tensor '{name}' is wrong: {error}")))?;
        tensors.push(NamedTensor::new(name, tensor));
    }
    Ok(Payload::Tensors(tensors))
}

fn read_entry<'a>(head: &mut &'a [u8]) -> Option<(&'a str, DataType, Shape, usize)> {
    let datatype = *DATATYPES.get(usize::from(head.try_get_u8().ok()?))?;
    let (rank, name_size) = (head.try_get_u8().ok()?, head.try_get_u16_le().ok()?);
    let mut number = || usize::try_from(head.try_get_u64_le().ok()?).ok();
    let size = number()?;
    let shape = (0..rank).map(|_| number()).collect::<Option<_>>()?;
    let name = std::str::from_utf8(head.split_off(..usize::from(name_size))?).ok()?;
    Some((name, datatype, shape, size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::kind;
    use crate::frame::tests::carry;

    fn framed(response: &Result<Response>) -> Frame {
        let mut outbox = Outbox::default();
        write_response(&mut outbox, Header::new(kind::REPLY, 1), response);
        carry(&mut outbox, || usize::MAX).remove(0)
    }

    fn every_datatype() -> Payload {
        let tensor =
            |datatype: DataType| NamedTensor::new(datatype.name(), Tensor::zeros(datatype, &[3, 1]).unwrap());
        Payload::Tensors(DATATYPES.map(tensor).into())
    }

    #[test]
    fn tensors_parameters_and_errors_come_back_as_they_went() {
        let parameters =
            vec![("big".into(), Parameter::Uint(u64::MAX)), ("small".into(), Parameter::Int(-1))];
        let sent = Response { parameters, ..every_datatype().into() };
        let received = read_response(framed(&Ok(sent.clone()))).unwrap();
        assert_eq!((received.payload, received.parameters), (sent.payload, sent.parameters));
        for error in
            (1..=18).map(|number| Code::from_number(number).unwrap()).map(|code| Error::new(code, "no"))
        {
            assert_eq!(read_response(framed(&Err(error.clone()))).unwrap_err(), error);
        }
    }

    #[test]
    fn a_damaged_layout_never_reaches_outside_its_body() {
        let (whole, mut random) = (framed(&Ok(every_datatype().into())), fastrand::Rng::with_seed(2));
        for _ in 0..2000 {
            let mut head = whole.head[..random.usize(1..=whole.head.len())].to_vec();
            let place = random.usize(..head.len());
            head[place] = random.u8(..);
            if let Ok(payload) = read_payload(Frame { head: head.into(), ..whole.clone() }) {
                assert!(payload.byte_size() <= whole.body.len());
            }
        }
    }
}
