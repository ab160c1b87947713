//! The spans of one sampled request: its own, and for each model one with `queue` and `run` in it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use http::HeaderMap;
use infermux_engine::{Error, ModelSpan, ModelSpec, Outcome, Trace};
use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry_sdk::trace::SpanData;

use crate::context::{self, Parent};
use crate::export::Tracer;
use crate::record::{Completion, RequestRecord, excerpt};

/// The gRPC codes that OpenTelemetry counts as the server's fault.
const SERVER_ERRORS: [u16; 6] = [2, 4, 12, 13, 14, 15];

#[derive(Debug)]
pub struct Spans {
    tracer: Arc<Tracer>,
    pub trace: u128,
    /// The request's own span.
    pub root: u64,
    /// The caller's span, or 0.
    parent: u64,
    state: TraceState,
    /// One moment on both clocks, so that a step of the wall clock cannot reorder spans.
    anchor: (Instant, SystemTime),
}

impl Spans {
    pub fn new(tracer: Arc<Tracer>, parent: Option<Parent>, headers: &HeaderMap) -> Self {
        Self {
            tracer,
            trace: parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace),
            root: Trace::new_span(),
            parent: parent.map_or(0, |parent| parent.span),
            state: parent.and_then(|_| context::tracestate(headers).parse().ok()).unwrap_or_default(),
            anchor: (Instant::now(), SystemTime::now()),
        }
    }

    pub fn carrier(&self, span: u64) -> impl Iterator<Item = (String, String)> {
        let fields =
            [("traceparent", context::traceparent(self.trace, span)), ("tracestate", self.state.header())];
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name.to_owned(), value))
    }

    pub fn request(&self, record: &RequestRecord, completion: &Completion) {
        self.tracer.send(|| {
            let mut attributes = vec![KeyValue::new("infermux.request_id", record.id.as_str().to_owned())];
            attributes
                .extend(record.client.map(|client| KeyValue::new("client.address", client.ip().to_string())));
            let status = i64::from(completion.status);
            // A path names the span only if it reached a model, since a client can send any path.
            let is_known = record.model.get().is_some();
            let (name, is_error) = if record.is_grpc {
                let call = record.path.trim_start_matches('/');
                let (service, method) = call.split_once('/').unwrap_or_default();
                attributes.extend([
                    KeyValue::new("rpc.system", "grpc"),
                    KeyValue::new("rpc.service", service.to_owned()),
                    KeyValue::new("rpc.method", method.to_owned()),
                    KeyValue::new("rpc.grpc.status_code", status),
                ]);
                let name = if is_known || status == 0 { call } else { "grpc" };
                (name.to_owned(), SERVER_ERRORS.contains(&completion.status))
            } else {
                let method = excerpt(record.method.as_str());
                attributes.extend([
                    KeyValue::new("http.request.method", method.to_owned()),
                    KeyValue::new("url.path", record.path.clone()),
                    KeyValue::new("http.response.status_code", status),
                ]);
                let name = if is_known { format!("{method} {}", record.path) } else { method.to_owned() };
                (name, status >= 500)
            };
            let is_error = is_error || completion.is_cut_short;
            SpanData {
                span_kind: SpanKind::Server,
                parent_span_is_remote: self.parent != 0,
                status: if is_error {
                    Status::error(record.error().unwrap_or_default())
                } else {
                    Status::Unset
                },
                attributes,
                ..self.span(name, self.root, self.parent, record.began..completion.at)
            }
        });
    }

    pub fn model(&self, model: &ModelSpec, model_span: &ModelSpan, outcome: Outcome<'_>) {
        let (own, now) = (Trace::new_span(), Instant::now());
        let error = match outcome {
            Outcome::Cached => None,
            Outcome::Refused(error) => Some(error),
            Outcome::Ended { error, .. } => error,
        };
        let status = || error.map_or(Status::Unset, |error| Status::error(message(error)));
        self.tracer.send(|| {
            let signature = model.signatures.get(model_span.signature).map_or("", |it| &it.name);
            let texts = [
                ("infermux.model.name", model.name.as_str()),
                ("infermux.model.engine", model.engine.as_str()),
                ("infermux.model.signature", signature),
                ("infermux.inference_id", excerpt(&model_span.id)),
            ];
            let texts = texts.into_iter().filter(|(_, text)| !text.is_empty());
            let attributes = (texts.map(|(key, text)| KeyValue::new(key, text.to_owned())))
                .chain([KeyValue::new("infermux.model.version", model.version)])
                .chain(matches!(outcome, Outcome::Cached).then(|| KeyValue::new("infermux.cache_hit", true)));
            let span = self.span(model.name.to_string(), own, model_span.parent, model_span.began..now);
            SpanData { attributes: attributes.collect(), status: status(), ..span }
        });
        let Outcome::Ended { timing, .. } = outcome else { return };
        let queued = timing.map_or(model_span.began..now, |timing| timing.queued..timing.dispatched);
        self.tracer.send(|| self.span("queue", Trace::new_span(), own, queued));
        if let Some(timing) = timing {
            let run = || self.span("run", model_span.run, own, timing.dispatched..timing.finished);
            self.tracer.send(|| SpanData { status: status(), ..run() });
        }
    }

    fn span(
        &self,
        name: impl Into<Cow<'static, str>>,
        id: u64,
        parent: u64,
        time: Range<Instant>,
    ) -> SpanData {
        let wall = |moment: Instant| self.anchor.1 + moment.saturating_duration_since(self.anchor.0);
        let state = self.state.clone();
        SpanData {
            span_context: SpanContext::new(self.trace.into(), id.into(), TraceFlags::SAMPLED, false, state),
            parent_span_id: parent.into(),
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: wall(time.start),
            end_time: wall(time.end),
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: self.tracer.scope.clone(),
        }
    }
}

fn message(error: &Error) -> String {
    excerpt(error.message()).to_owned()
}
