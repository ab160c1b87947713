//! What is noted about one traced request.

use std::time::Instant;

use infermux_engine::{Model, Request, Response};
use infermux_tensor::json::{ByteStrings, Style, write_flat};
use infermux_tensor::{Name, NamedTensor};
use serde_json::{Value, json};

use super::TraceSettings;
use super::file::Writer;

/// A streaming request notes no more than this many tensors.
const MAX_NOTES: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) enum Transport {
    Http,
    Grpc,
}

/// Goes to the file when it is dropped, if it was sampled.
pub(crate) struct Trace {
    /// The transport's names for the end of receiving, and the start and end of sending.
    names: [&'static str; 3],
    record: Record,
    writer: Option<Writer>,
}

#[derive(Default)]
pub(super) struct Record {
    id: u64,
    model: Name,
    version: i64,
    request_id: Name,
    pub settings: TraceSettings,
    moments: Vec<(&'static str, Instant)>,
    tensors: Vec<(&'static str, NamedTensor)>,
}

impl Trace {
    pub(super) fn begin(transport: Transport) -> Self {
        let [first, names @ ..] = match transport {
            Transport::Http => ["HTTP_RECV_START", "HTTP_RECV_END", "HTTP_SEND_START", "HTTP_SEND_END"],
            Transport::Grpc => {
                ["GRPC_WAITREAD_START", "GRPC_WAITREAD_END", "GRPC_SEND_START", "GRPC_SEND_END"]
            }
        };
        let record = Record { moments: vec![(first, Instant::now())], ..Record::default() };
        Self { names, record, writer: None }
    }

    pub(super) fn keep(
        &mut self,
        id: u64,
        settings: &TraceSettings,
        writer: Writer,
        model: &Model,
        request: &Request,
    ) {
        let record = &mut self.record;
        (record.id, record.model, record.version) = (id, model.name().clone(), model.version());
        (record.request_id, record.settings) = (request.id.clone(), settings.clone());
        self.writer = Some(writer);
        self.mark(self.names[0]);
        self.mark("REQUEST_START");
        self.note_tensors("TENSOR_QUEUE_INPUT", request.payload.tensors());
    }

    /// The core has given `response`, and it is about to be encoded.
    pub fn answered(&mut self, response: &Response) {
        if let Some(timing) = response.timing {
            self.record.moments.extend([
                ("QUEUE_START", timing.queued),
                ("COMPUTE_START", timing.dispatched),
                ("COMPUTE_INPUT_END", timing.inputs_joined),
                ("COMPUTE_OUTPUT_START", timing.computed),
                ("COMPUTE_END", timing.finished),
            ]);
        }
        self.note_tensors("TENSOR_BACKEND_OUTPUT", response.payload.tensors());
        if response.is_final {
            ["INFER_RESPONSE_COMPLETE", "REQUEST_END", self.names[1]]
                .into_iter()
                .for_each(|name| self.mark(name));
        }
    }

    fn mark(&mut self, name: &'static str) {
        self.record.moments.push((name, Instant::now()));
    }

    fn note_tensors(&mut self, activity: &'static str, tensors: &[NamedTensor]) {
        if self.record.settings.tensors && self.record.tensors.len() < MAX_NOTES {
            // A client may write to its CUDA region again before the record is written.
            let copy = |mut named: NamedTensor| named.tensor.move_to_host().ok().map(|()| (activity, named));
            self.record.tensors.extend(tensors.iter().cloned().filter_map(copy));
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        let Some(writer) = self.writer.take() else { return };
        if self.record.moments.last().is_some_and(|&(name, _)| name == self.names[1]) {
            self.mark(self.names[2]);
        }
        writer.send(std::mem::take(&mut self.record));
    }
}

impl Record {
    /// The items that it adds to the file's list, with times counted from `epoch`.
    pub fn to_json(&self, epoch: Instant) -> Vec<Value> {
        let Self { id, version, .. } = self;
        let (model, request_id) = (self.model.as_str(), self.request_id.as_str());
        let mut items =
            vec![json!({"id": id, "model_name": model, "model_version": version, "request_id": request_id})];

        for &(name, moment) in self.moments.iter().filter(|_| self.settings.timestamps) {
            let ns = (moment - epoch).as_nanos() as u64;
            items.push(json!({"id": id, "timestamps": [{"name": name, "ns": ns}]}));
        }
        for (activity, NamedTensor { name, tensor }) in &self.tensors {
            let mut list = Vec::new();
            let written = write_flat(
                &mut list,
                tensor,
                Style { strings: ByteStrings::TextOrBase64, ..Style::default() },
            );
            let data =
                written.map(|()| String::from_utf8_lossy(&list[1..list.len() - 1])).unwrap_or_default();
            let shape = tensor.shape().iter().map(usize::to_string).collect::<Vec<_>>().join(",");
            let tensor = json!({"name": name.as_str(), "data": data, "shape": shape, "dtype": tensor.datatype().name()});
            items.push(json!({"id": id, "activity": activity, "tensor": tensor}));
        }
        items
    }
}
