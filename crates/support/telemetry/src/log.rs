//! One line for a request, written when its answer has ended.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http_body::Body;
use infermux_web::Request;

use crate::record::{Completion, RequestRecord, excerpt};

#[derive(Debug, Default)]
pub struct RequestLog {
    pub rate: f64,
    /// Failures are kept whatever the rate, and so are requests as slow as `slow`.
    pub errors: bool,
    pub slow: Option<Duration>,
    /// Prefixes of the paths that are not logged.
    pub skip_paths: Vec<String>,
    /// The names of the fields about content to leave out.
    pub omitted: Vec<String>,
}

/// A log line, which is written only if the request is sampled, fails or is slow.
#[derive(Debug)]
pub struct Entry {
    log: Arc<RequestLog>,
    is_sampled: bool,
    content_type: Option<String>,
    bytes: Option<u64>,
}

impl RequestLog {
    pub fn entry(self: &Arc<Self>, request: &Request) -> Option<Entry> {
        let is_sampled = fastrand::f64() < self.rate;
        let is_skipped = || self.skip_paths.iter().any(|start| request.uri().path().starts_with(start));
        ((is_sampled || self.errors || self.slow.is_some()) && !is_skipped()).then(|| Entry {
            log: Arc::clone(self),
            is_sampled,
            content_type: request.headers().get(CONTENT_TYPE).and_then(text).map(str::to_owned),
            bytes: request.body().size_hint().exact(),
        })
    }
}

impl Entry {
    /// Texts are fields, which the log quotes and escapes.
    pub fn write(&self, record: &RequestRecord, completion: &Completion) {
        let (log, time) = (&self.log, completion.at - record.began);
        let has_failed = completion.is_cut_short || completion.status >= if record.is_grpc { 1 } else { 400 };
        if !(self.is_sampled || (has_failed && log.errors) || log.slow.is_some_and(|slow| time >= slow)) {
            return;
        }
        let shows = |field| !log.omitted.iter().any(|name| name == field);
        let (model, stages) = (record.model.get(), *record.stages.lock());
        tracing::info!(
            request_id = record.id.as_str(),
            client = record.client.map(tracing::field::display),
            key_name = completion.key_name.as_deref(),
            method = excerpt(record.method.as_str()),
            path = record.path,
            status = (!record.is_grpc).then_some(completion.status),
            grpc_status = record.is_grpc.then_some(completion.status),
            ms = millis(time),
            queue_ms = stages.queue.total(time).map(millis),
            run_ms = stages.run.total(time).map(millis),
            inner_queue_ms = stages.inner_queue.total(time).map(millis),
            model = model.map(|(name, _)| name.as_str()),
            version = model.map(|(_, version)| version),
            request_type = self.content_type.as_deref().filter(|_| shows("request_type")),
            request_bytes = self.bytes.filter(|_| shows("request_bytes")),
            response_type =
                completion.content_type.as_ref().and_then(text).filter(|_| shows("response_type")),
            response_bytes = shows("response_bytes").then_some(completion.bytes),
            trace_id = record.spans.as_ref().map(|spans| format!("{:032x}", spans.trace)),
            error = record.error(),
            "request"
        );
    }
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

fn text(value: &HeaderValue) -> Option<&str> {
    value.to_str().ok().map(excerpt)
}
