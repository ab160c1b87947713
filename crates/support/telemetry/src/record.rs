//! What is known about one request that is traced, or may be logged.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::time::Instant;

use http::{HeaderValue, Method};
use infermux_engine::{ModelSpan, ModelSpec, Observer, Outcome};
use infermux_tensor::Name;
use infermux_web::{Request, grpc};
use parking_lot::Mutex;

use crate::id::RequestId;
use crate::log::Entry;
use crate::spans::Spans;
use crate::stages::Stages;

/// It holds no query and no header of the client's but the content's type: those may be keys.
#[derive(Debug)]
pub struct RequestRecord {
    pub id: RequestId,
    pub client: Option<SocketAddr>,
    pub method: Method,
    pub path: String,
    pub is_grpc: bool,
    pub began: Instant,
    /// The first model that the request reached, with its version.
    pub model: OnceLock<(Name, i64)>,
    /// Why a model that the client called has failed.
    error: Mutex<Option<String>>,
    pub stages: Mutex<Stages>,
    pub spans: Option<Spans>,
    entry: Option<Entry>,
}

#[derive(Debug)]
pub struct Completion {
    pub at: Instant,
    /// HTTP's, or for gRPC its code.
    pub status: u16,
    /// Whether a stream broke after its status had been sent.
    pub is_cut_short: bool,
    pub content_type: Option<HeaderValue>,
    pub bytes: u64,
    /// What the operator calls the key that was shown. It is no secret.
    pub key_name: Option<Name>,
}

impl RequestRecord {
    pub fn new(
        request: &Request,
        client: Option<SocketAddr>,
        id: &RequestId,
        spans: Option<Spans>,
        entry: Option<Entry>,
    ) -> Self {
        Self {
            id: id.clone(),
            client,
            method: request.method().clone(),
            path: excerpt(request.uri().path()).to_owned(),
            is_grpc: grpc::is_grpc(request.headers()),
            began: Instant::now(),
            model: OnceLock::new(),
            error: Mutex::default(),
            stages: Mutex::default(),
            spans,
            entry,
        }
    }

    /// The span that the client's own calls of models belong under. Without a trace, any will do.
    pub fn root(&self) -> u64 {
        self.spans.as_ref().map_or(0, |spans| spans.root)
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    pub fn end(&self, completion: &Completion) {
        if let Some(spans) = &self.spans {
            spans.request(self, completion);
        }
        if let Some(entry) = &self.entry {
            entry.write(self, completion);
        }
    }
}

impl Observer for RequestRecord {
    fn entered(&self, model: &ModelSpec, model_span: &ModelSpan) {
        self.model.get_or_init(|| (model.name.clone(), model.version));
        let Stages { queue, inner_queue, .. } = &mut *self.stages.lock();
        if model_span.parent == self.root() { queue } else { inner_queue }
            .start(model_span.began - self.began);
    }

    fn dispatched(&self, model_span: &ModelSpan, at: Instant) {
        let (mut stages, at) = (self.stages.lock(), at - self.began);
        if model_span.parent == self.root() {
            stages.queue.end(at);
            stages.run.start(at);
        } else {
            stages.inner_queue.end(at);
        }
    }

    fn left(&self, model: &ModelSpec, model_span: &ModelSpan, outcome: Outcome<'_>) {
        match (model_span.parent == self.root(), model_span.dispatched) {
            (true, Some(_)) => self.stages.lock().run.end(self.began.elapsed()),
            (true, None) => self.stages.lock().queue.end(self.began.elapsed()),
            (false, None) => self.stages.lock().inner_queue.end(self.began.elapsed()),
            (false, Some(_)) => {}
        }
        if let Outcome::Refused(error) | Outcome::Ended { error: Some(error), .. } = outcome
            && model_span.parent == self.root()
        {
            *self.error.lock() = Some(excerpt(error.message()).to_owned());
        }
        if let Some(spans) = &self.spans {
            spans.model(model, model_span, outcome);
        }
    }

    fn carrier(&self, span: u64) -> Vec<(String, String)> {
        let context = self.spans.iter().flat_map(|spans| spans.carrier(span));
        context.chain([("request_id".to_owned(), self.id.as_str().to_owned())]).collect()
    }
}

/// As much of a text that a client may have chosen as a line or a span keeps.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(512)]
}
