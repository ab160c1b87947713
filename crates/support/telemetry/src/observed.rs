//! Follows a request to the last byte of its answer, or until its client leaves.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use futures_util::stream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
use http_body::Body as _;
use infermux_engine::access::KeyName;
use infermux_engine::{ClientContext, Code, Trace};
use infermux_web::{Body, Response};

use crate::id::RequestId;
use crate::record::{Completion, RequestRecord};

/// What nginx and Envoy's users know as "the client closed the request".
const CLIENT_LEFT: u16 = 499;
/// Names the version that answered, while a canary shares the model's traffic.
const MODEL_VERSION: HeaderName = HeaderName::from_static("infermux-model-version");

pin_project_lite::pin_project! {
    /// Written by hand, since an `async` block would hold the inner future twice.
    pub struct Observed<F> {
        #[pin]
        answer: F,
        id: Option<RequestId>,
        guard: Option<Box<RequestGuard>>,
        client: Option<ClientContext>,
    }
}

/// A request's id, and its record if it is traced or may be logged.
pub struct Observation {
    pub(crate) id: RequestId,
    pub(crate) guard: Option<Box<RequestGuard>>,
    /// The context to answer it in, if any model needs one.
    pub client: Option<ClientContext>,
}

impl Observation {
    pub fn request_id(&self) -> &str {
        self.id.as_str()
    }

    pub fn is_recorded(&self) -> bool {
        self.guard.is_some()
    }

    /// Runs `answer` inside the request's trace, and gives the response its id.
    pub fn wrap<F>(self, answer: F) -> Observed<F> {
        Observed { answer, id: Some(self.id), guard: self.guard, client: self.client }
    }
}

impl<F: Future<Output = Response>> Future for Observed<F> {
    type Output = Response;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Response> {
        let this = self.project();
        let (answer, guard) = (this.answer, this.guard.as_deref());
        let poll = move || match guard {
            None => answer.poll(cx),
            Some(guard) => guard.trace.enter(|| answer.poll(cx)),
        };
        let mut response = ready!(match this.client {
            None => poll(),
            Some(client) => client.enter(poll),
        });
        if let Some(client) = this.client.take() {
            response = in_context(client, response);
        }
        if let Some(id) = this.id.take() {
            id.stamp(response.headers_mut());
        }
        Poll::Ready(match this.guard.take() {
            None => response,
            Some(guard) => guard.follow(response),
        })
    }
}

fn in_context(client: ClientContext, mut response: Response) -> Response {
    if let Some(&version) = client.routing.as_ref().and_then(|routing| routing.version.get()) {
        let _ = response.headers_mut().try_insert(MODEL_VERSION, version.into());
    }
    if !response.body().is_streamed() {
        return response;
    }
    // A gRPC stream submits its requests as its answers are read.
    response.map(|mut body| {
        Body::frames(stream::poll_fn(move |cx| client.enter(|| Pin::new(&mut body).poll_frame(cx))))
    })
}

/// Dropping it writes the log line and the span, so that happens exactly once, however the request ends.
pub struct RequestGuard {
    record: Arc<RequestRecord>,
    trace: Trace,
    completion: Completion,
}

impl RequestGuard {
    pub fn new(record: RequestRecord) -> Box<Self> {
        let status = if record.is_grpc { Code::Cancelled as u16 } else { CLIENT_LEFT };
        let completion = Completion {
            at: record.began,
            status,
            is_cut_short: false,
            content_type: None,
            bytes: 0,
            key_name: None,
        };
        let record = Arc::new(record);
        Box::new(Self { trace: Trace::new(record.clone(), record.root()), record, completion })
    }

    fn follow(mut self: Box<Self>, response: Response) -> Response {
        self.completion.content_type = response.headers().get(CONTENT_TYPE).cloned();
        self.completion.key_name = response.extensions().get::<KeyName>().map(|name| name.0.clone());
        match self.record.is_grpc {
            true => self.read_grpc_status(response.headers()),
            false => self.completion.status = response.status().as_u16(),
        }
        if let Some(bytes) = response.body().size_hint().exact() {
            self.completion.bytes = bytes;
            return response;
        }
        response.map(|mut body| {
            Body::frames(stream::poll_fn(move |cx| {
                // A gRPC stream submits its requests as its answers are read.
                let frame = ready!(self.trace.enter(|| Pin::new(&mut body).poll_frame(cx)));
                match frame.as_ref().map(|frame| frame.as_ref().map(|it| (it.data_ref(), it.trailers_ref())))
                {
                    Some(Ok((Some(data), _))) => self.completion.bytes += data.len() as u64,
                    Some(Ok((_, Some(trailers)))) => self.read_grpc_status(trailers),
                    Some(Err(_)) => self.completion.is_cut_short = true,
                    _ => {}
                }
                Poll::Ready(frame)
            }))
        })
    }

    fn read_grpc_status(&mut self, headers: &HeaderMap) {
        let code = headers.get(tonic::Status::GRPC_STATUS).and_then(|code| code.to_str().ok()?.parse().ok());
        self.completion.status = code.unwrap_or(self.completion.status);
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.completion.at = Instant::now();
        self.record.end(&self.completion);
    }
}
