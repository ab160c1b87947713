//! One loaded service: takes a request to the worker, or answers it in the service's name.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{ORIGIN, SERVER};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use infermux_core::access::Operation;
use infermux_core::{Error, Message, Model, Payload, Reply, Request, Result};
use infermux_web::cors::Cors;
use infermux_web::{Body, Response};
use parking_lot::Mutex;
use serde_json::json;

use crate::description::Description;
use crate::errors;
use crate::message::{Answer, Head, Incoming, JSON, as_task};
use crate::metrics::{Admitted, Traffic};
use crate::routes::{Route, Routes, TaskAction};
use crate::tasks::{Tasks, new_id};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-bentoml-request-id");
const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_TASK_RESULT_BYTES: usize = 256 << 20;

/// What is worked out once for each load of a service.
pub struct Service {
    description: Description,
    pub routes: Routes,
    pub traffic: Arc<Traffic>,
    content_types: Vec<HeaderValue>,
    cors: Option<Cors>,
    server_header: Option<HeaderValue>,
    timeout: Duration,
    tasks: Arc<Mutex<Tasks>>,
}

/// An answer, and the rest of it if it is a stream.
pub type Begun = (Answer, Option<Reply>);

/// What a task's route does, if the service's middleware lets the request by.
enum Effect {
    Start { id: String, api: usize, request: Message },
    Cancel(String),
}

impl Service {
    pub fn new(description: Description, tasks: Arc<Mutex<Tasks>>) -> Self {
        let routes = Routes::new(&description);
        let content_types =
            description.apis.iter().map(|api| HeaderValue::from_str(&api.content_type).unwrap_or(JSON));
        Self {
            traffic: Traffic::new(&description, &routes),
            routes,
            content_types: content_types.collect(),
            cors: description.cors.clone().map(Cors::new),
            server_header: HeaderValue::from_str(&format!("BentoML Service/{}", description.name)).ok(),
            timeout: Duration::try_from_secs_f64(description.timeout)
                .unwrap_or(Duration::MAX)
                .min(LONGEST_TIMEOUT),
            tasks,
            description,
        }
    }

    pub fn operation(&self, route: Route, method: &Method, headers: &HeaderMap) -> Operation {
        match route {
            _ if self.cors.as_ref().is_some_and(|cors| cors.preflight(method, headers).is_some()) => {
                Operation::Static
            }
            Route::Api(_) | Route::Task(..) | Route::Mount(_) => Operation::Infer,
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
                reached: false,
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

    fn middleware(&self) -> Option<usize> {
        self.description.application.as_ref().filter(|it| it.has_middleware).map(|it| it.signature)
    }

    /// For an API or a mount: the service's code answers.
    pub async fn call(&self, model: &Arc<Model>, route: Route, message: Message, started: Instant) -> Begun {
        let api = if let (Route::Api(index), None) = (route, self.middleware()) { Some(index) } else { None };
        let mut request = Request { payload: Payload::Opaque(message), ..Request::default() };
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
            begin(model.submit(request), usual_type),
        );
        begun.await.unwrap_or_else(|_| (errors::timed_out(&self.description.timeout_text), None))
    }

    /// For a route that the server answers with `answer`, unless the service's middleware says otherwise.
    pub async fn offer(&self, model: &Arc<Model>, head: Head, body: &[u8], mut answer: Answer) -> Begun {
        if self.middleware().is_none() {
            answer.reached = true;
            return (answer, None);
        }
        self.call(model, Route::Mount(0), head.with_prepared(body, &answer), Instant::now()).await
    }

    pub fn document(&self, route: Route) -> Answer {
        let text = if route == Route::Schema { &self.description.schema } else { &self.description.openapi };
        Answer::new(StatusCode::OK, JSON, text.clone())
    }

    /// What the service's hook for `question` makes of `text`, if it has one.
    pub async fn ask_hook(
        &self,
        model: &Arc<Model>,
        question: &'static str,
        text: &str,
    ) -> Option<Result<Bytes>> {
        let hooks = self
            .description
            .hooks
            .as_ref()
            .filter(|hooks| hooks.questions.iter().any(|it| it == question))?;
        let reply = model.submit(Request {
            signature: hooks.signature,
            payload: Payload::Opaque(Message { head: question.into(), body: text.to_owned().into() }),
            deadline: Some(Instant::now() + HOOK_TIMEOUT),
            ..Request::default()
        });
        Some(reply.single().await.map(|response| into_message(response.payload).body))
    }

    pub async fn task(
        &self,
        model: &Arc<Model>,
        api: usize,
        action: TaskAction,
        request: &Incoming,
        body: Bytes,
    ) -> Begun {
        let planned = self.plan_task(api, action, &request.parts, Head::new(request).message(body.clone()));
        let (answer, effect) = planned.unwrap_or_else(|refusal| (*refusal, None));
        let begun = self.offer(model, Head::new(request), &body, answer).await;
        match effect.filter(|_| begun.0.reached) {
            Some(Effect::Start { id, api, request }) => self.start_task(model, id, api, &request),
            Some(Effect::Cancel(id)) => self.tasks.lock().cancel(&id, SystemTime::now()),
            None => {}
        }
        begun
    }

    fn plan_task(
        &self,
        api: usize,
        action: TaskAction,
        parts: &Parts,
        request: Message,
    ) -> Result<(Answer, Option<Effect>), Box<Answer>> {
        let given_id = || {
            let mut pairs = parts.uri.query().unwrap_or_default().split('&');
            let id = pairs.find_map(|pair| pair.strip_prefix("task_id="));
            id.ok_or_else(|| Box::new(errors::error(StatusCode::BAD_REQUEST, "task_id is required")))
        };
        let stated =
            |id: &str, status| Answer::json(StatusCode::OK, &json!({ "task_id": id, "status": status }));
        let mut tasks = self.tasks.lock();
        let (api, request) = match action {
            TaskAction::Status => return Ok((tasks.status(given_id()?)?, None)),
            TaskAction::Get => return Ok((tasks.result(given_id()?)?, None)),
            TaskAction::Cancel => {
                let id = given_id()?;
                tasks.check_cancellable(id)?;
                return Ok((stated(id, "canceled"), Some(Effect::Cancel(id.to_owned()))));
            }
            TaskAction::Submit => (api, request),
            TaskAction::Retry => {
                let (route, request) = tasks.to_retry(given_id()?)?;
                (self.description.apis.iter().position(|api| api.route == route).unwrap_or(api), request)
            }
        };
        let has_room = tasks.make_room(request.head.len() + request.body.len(), SystemTime::now());
        let id = new_id().filter(|_| has_room).ok_or_else(|| {
            errors::error(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many tasks are unfinished; submit it again later",
            )
        })?;
        Ok((stated(&id, "in_progress"), Some(Effect::Start { id, api, request })))
    }

    fn start_task(&self, model: &Arc<Model>, id: String, api: usize, request: &Message) {
        // A borrowed body would keep its connection's whole buffer for as long as the task is kept.
        let request = Message { head: request.head.clone(), body: Bytes::copy_from_slice(&request.body) };
        let (description, usual_type) = (&self.description.apis[api], self.content_types[api].clone());
        let payload = Payload::Opaque(as_task(&request, &id));
        let reply = model.submit(Request { signature: description.signature, payload, ..Request::default() });
        let (tasks, own_id) = (Arc::clone(&self.tasks), id.clone());
        let mut locked = self.tasks.lock();
        let run = tokio::spawn(async move {
            let answer = whole(begin(reply, &usual_type).await)
                .await
                .unwrap_or_else(|error| errors::from_core(&error));
            tasks.lock().finish(&own_id, answer, SystemTime::now());
        });
        locked.begin(id, description.route.clone(), request, run.abort_handle(), SystemTime::now());
    }

    /// `admitted` is let go when the last byte is.
    pub fn response(&self, begun: Begun, request: &Incoming, mut admitted: Option<Admitted>) -> Response {
        let (Answer { status, mut headers, body, .. }, rest) = begun;
        let Incoming { parts: request, id, .. } = request;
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
            Some(mut reply) => {
                let later = stream::poll_fn(move |cx| {
                    let _held = &admitted;
                    reply.poll_next(cx)
                });
                let later = later.map(|part| part.map(|part| into_message(part.payload).body));
                Body::stream(stream::iter([Ok(body)]).chain(later))
            }
        });
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

static JSON_TYPE: HeaderValue = JSON;

fn into_message(payload: Payload) -> Message {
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

async fn whole((mut answer, rest): Begun) -> Result<Answer> {
    let mut body = answer.body.to_vec();
    if let Some(mut reply) = rest {
        while let Some(part) = reply.next().await {
            let piece = into_message(part?.payload).body;
            if body.len() + piece.len() > MAX_TASK_RESULT_BYTES {
                let message = format!("the task's result is larger than {MAX_TASK_RESULT_BYTES} bytes");
                return Err(Error::new(infermux_core::Code::TooLarge, message));
            }
            body.extend_from_slice(&piece);
        }
    }
    answer.body = body.into();
    Ok(answer)
}
