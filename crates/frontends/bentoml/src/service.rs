//! One loaded service: takes a request to the worker, or answers it without one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ORIGIN, SERVER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use infermux_engine::access::Operation;
use infermux_engine::service::ServiceInfo;
use infermux_engine::{
    Error, Message, ModelHandle, Owner, Payload, Reply, Request, RequestCount, Result, Server,
};
use infermux_web::cors::Cors;
use infermux_web::{Body, Response};
use tokio::sync::Semaphore;

use crate::counting::CountedStream;
use crate::message::{Answer, Head, Incoming, JSON};
use crate::metrics::{Admitted, Traffic};
use crate::routes::{Route, Routes};
use crate::tasks::Tasks;
use crate::{errors, websocket};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-bentoml-request-id");
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What is worked out once for each load of a service.
pub struct Service {
    /// Not a key's view, since every caller shares it. A request names its owner.
    pub server: Server,
    pub description: Arc<ServiceInfo>,
    pub routes: Routes,
    pub traffic: Arc<Traffic>,
    pub content_types: Vec<HeaderValue>,
    cors: Option<Cors>,
    server_header: Option<HeaderValue>,
    timeout: Duration,
    pub tasks: Arc<Tasks>,
    /// One permit for each open WebSocket.
    pub websockets: Arc<Semaphore>,
}

/// An answer, and the rest of it if it is a stream.
pub type Begun = (Answer, Option<Reply>);

impl Service {
    pub fn new(server: Server, description: Arc<ServiceInfo>, tasks: Arc<Tasks>) -> Self {
        let routes = Routes::new(&description);
        let content_types =
            description.apis.iter().map(|api| HeaderValue::from_str(&api.content_type).unwrap_or(JSON));
        Self {
            server,
            traffic: Traffic::new(&description, &routes),
            routes,
            content_types: content_types.collect(),
            cors: description.cors.clone().map(Cors::new),
            server_header: HeaderValue::from_str(&format!("BentoML Service/{}", description.name)).ok(),
            timeout: Duration::try_from_secs_f64(description.timeout)
                .unwrap_or(Duration::MAX)
                .min(LONGEST_TIMEOUT),
            tasks,
            websockets: Arc::new(Semaphore::new(websocket::MAX_OPEN)),
            description,
        }
    }

    pub fn operation(&self, route: Route, method: &Method, headers: &HeaderMap) -> Operation {
        match route {
            _ if self.cors.as_ref().is_some_and(|cors| cors.preflight(method, headers).is_some()) => {
                Operation::Static
            }
            Route::Api(_) | Route::Task(..) | Route::Mount(_) | Route::Unlisted => Operation::Infer,
            Route::Index { is_mounted: true } => Operation::Infer,
            Route::Index { is_mounted: false } => Operation::Static,
            Route::Live | Route::Ready => Operation::Health,
            Route::Metrics => Operation::Metrics,
            Route::Schema | Route::OpenApi => Operation::Metadata,
        }
    }

    pub fn allows_origin(&self, origin: &str) -> bool {
        self.cors.as_ref().is_some_and(|cors| cors.allows(origin))
    }

    /// An answer that needs no look at the body.
    pub fn early_answer(&self, route: Route, request: &Parts, admitted: Option<&Admitted>) -> Option<Answer> {
        if let Some(answer) =
            self.cors.as_ref().and_then(|cors| cors.preflight(&request.method, &request.headers))
        {
            let (head, text) = answer.into_parts();
            return Some(Answer {
                status: head.status,
                headers: head.headers,
                body: text.into(),
                passed_middleware: false,
            });
        }
        if admitted.is_some_and(|admitted| admitted.is_over_limit) {
            return Some(errors::too_many_requests());
        }
        route.method().filter(|_| !route.takes(&request.method)).as_ref().map(errors::wrong_method)
    }

    pub fn api_routes(&self) -> impl Iterator<Item = &str> {
        self.description.apis.iter().map(|api| api.route.as_str())
    }

    /// For an API or a mount: the service's code answers, and calls other models on behalf of `owner`.
    pub async fn call(
        &self,
        model: &ModelHandle,
        route: Route,
        message: Message,
        owner: Owner,
        started: Instant,
    ) -> Begun {
        let request = Request { payload: Payload::Opaque(message), owner, ..Request::default() };
        self.submit(model, route, request, started).await
    }

    async fn submit(
        &self,
        model: &ModelHandle,
        route: Route,
        mut request: Request,
        started: Instant,
    ) -> Begun {
        let api = if let (Route::Api(index), false) = (route, self.description.has_middleware()) {
            Some(index)
        } else {
            None
        };
        request.signature =
            self.description.application.as_ref().map_or(0, |application| application.signature);
        if let Some(api) = api.map(|index| &self.description.apis[index]) {
            request.signature = api.signature;
            let latency =
                api.max_latency_ms.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
            request.queue_timeout = latency.filter(|latency| *latency < self.timeout);
        }
        let usual_type = api.map_or(&JSON_TYPE, |index| &self.content_types[index]);
        // Not the request's deadline, which would also end a stream that began in time.
        let begun = tokio::time::timeout_at(
            (started + self.timeout).into(),
            begin(self.server.infer(model, request), usual_type),
        );
        begun.await.unwrap_or_else(|_| (errors::timed_out(&self.description.timeout_text), None))
    }

    /// For a route that the server answers with `answer`, unless the service's middleware answers first.
    pub async fn through_middleware(
        &self,
        model: &ModelHandle,
        head: Head,
        body: &[u8],
        mut answer: Answer,
    ) -> Begun {
        if !self.description.has_middleware() {
            answer.passed_middleware = true;
            return (answer, None);
        }
        let payload = Payload::Opaque(head.with_prepared(body, &answer));
        let request = Request { payload, is_uncounted: true, ..Request::default() };
        self.submit(model, Route::Unlisted, request, Instant::now()).await
    }

    pub fn document(&self, route: Route) -> Answer {
        let text = if route == Route::Schema { &self.description.schema } else { &self.description.openapi };
        Answer::new(StatusCode::OK, JSON, text.clone())
    }

    /// Calls the service's hook named `question` with `text`. `None` if it has no such hook.
    pub async fn call_hook(
        &self,
        model: &ModelHandle,
        question: &'static str,
        text: &str,
    ) -> Option<Result<Bytes>> {
        let hooks = self
            .description
            .hooks
            .as_ref()
            .filter(|hooks| hooks.questions.iter().any(|it| it == question))?;
        let request = Request {
            signature: hooks.signature,
            payload: Payload::Opaque(Message { head: question.into(), body: text.to_owned().into() }),
            deadline: Some(Instant::now() + HOOK_TIMEOUT),
            is_uncounted: true,
            ..Request::default()
        };
        Some(
            self.server
                .infer(model, request)
                .single()
                .await
                .map(|response| into_message(response.payload).body),
        )
    }

    /// `admitted` is dropped when the last byte has been sent.
    pub fn response(
        &self,
        begun: Begun,
        request: &Incoming,
        mut admitted: Option<Admitted>,
        mut count: RequestCount<'static>,
    ) -> Response {
        let (Incoming { parts: request, id, .. }, (answer, rest)) = (request, begun);
        let rest = match rest {
            Some(reply) => Some(CountedStream::new(reply, count, &request.method, &answer)),
            None => {
                count.finish(answer.status.as_u16());
                None
            }
        };
        let Answer { status, mut headers, body, .. } = answer;
        if let Some(admitted) = &mut admitted {
            admitted.status = Some(status);
            let text = if self.description.is_class_style { format!("{id:016x}") } else { id.to_string() };
            headers.extend(HeaderValue::try_from(text).ok().map(|id| (REQUEST_ID, id)));
            if let Some(server) = self.server_header.as_ref().filter(|_| self.description.is_class_style) {
                headers.entry(SERVER).or_insert_with(|| server.clone());
            }
        }
        if let Some((cors, origin)) =
            self.cors.as_ref().and_then(|cors| Some((cors, request.headers.get(ORIGIN)?)))
        {
            cors.permit(origin, &mut headers);
        }
        let mut response = Response::new(match rest {
            None => body.into(),
            Some(mut rest) => {
                let later = stream::poll_fn(move |cx| {
                    let _held = &admitted;
                    rest.poll_next(cx)
                });
                Body::stream(stream::iter([Ok(body)]).chain(later))
            }
        });
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

static JSON_TYPE: HeaderValue = JSON;

pub fn into_message(payload: Payload) -> Message {
    if let Payload::Opaque(message) = payload { message } else { Message::default() }
}

async fn begin(mut reply: Reply, usual_type: &HeaderValue) -> Begun {
    let first = reply.next().await.unwrap_or_else(|| Err(Error::internal("the worker gave no answer")));
    let is_whole = reply.is_finished();
    let answer = first.and_then(|first| {
        Answer::from_worker(into_message(first.payload), usual_type, is_whole)
            .inspect_err(|error| tracing::error!("{error}"))
    });
    match answer {
        Ok(answer) => (answer, (!is_whole).then_some(reply)),
        Err(error) => (errors::from_core(&error), None),
    }
}
