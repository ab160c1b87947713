//! Keeps track of the loaded services, and answers a request to one.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use http::header::LOCATION;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use infermux_engine::access::Operation;
use infermux_engine::{
    ApiKind, Error, Model, ModelHandle, OwnMetrics, OwnPages, RequestCount, Server, VersionChoice,
};
use infermux_metrics::{Dialect, Page};
use infermux_tensor::Name;
use infermux_web::limits::PROBE_BYTES;
use infermux_web::{Client, Request, Response, decode_path};
use parking_lot::RwLock;

use crate::errors;
use crate::front_end::Target;
use crate::message::{Answer, Head, Incoming};
use crate::routes::{Route, other_spelling};
use crate::service::{Begun, Service};
use crate::tasks::{self, Tasks};
use crate::websocket::Handshake;

const API: ApiKind = ApiKind("service");
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug, Clone)]
pub struct Options {
    /// The server's targets. Where two services have a route, the earlier gets it.
    pub targets: Vec<infermux_engine::Target>,
    /// The folder to keep tasks under, in place of the user's own.
    pub state: Option<PathBuf>,
    pub body_limit: usize,
    /// Whether a 404 may list the services' routes, which it may if no route needs a key or a secret.
    pub lists_routes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            targets: Vec::new(),
            state: None,
            body_limit: infermux_web::DEFAULT_BODY_LIMIT,
            lists_routes: false,
        }
    }
}

/// Makes the page at `/` for a service that has none of its own.
type IndexPage = fn(&Server, &Request) -> Response;

#[derive(Clone)]
pub struct Api {
    pub(crate) server: Server,
    pub(crate) slots: Arc<[Slot]>,
    /// Whether one service is all that is served.
    pub(crate) is_alone: bool,
    /// See [`Self::declared_paths`].
    pub(crate) only_declared: bool,
    pub(crate) own_metrics: Arc<OwnMetrics>,
    pub(crate) body_limit: usize,
    pub(crate) lists_routes: bool,
    pub(crate) index_page: IndexPage,
}

/// A service by name. Its tasks outlive a reload.
pub(crate) struct Slot {
    server: Server,
    name: Name,
    loaded: RwLock<(Weak<Model>, Option<Arc<Service>>)>,
    tasks: Arc<Tasks>,
}

impl Slot {
    pub fn service(&self, server: &Server) -> Option<(ModelHandle, Arc<Service>)> {
        let model = server.resolve_ready(&self.name, &VersionChoice::Latest).ok()?;
        let known = {
            let loaded = self.loaded.read();
            (loaded.0.as_ptr() == Arc::as_ptr(&model)).then(|| loaded.1.clone())
        };
        let service = known.unwrap_or_else(|| self.describe(&model))?;
        Some((model, service))
    }

    fn describe(&self, model: &Arc<Model>) -> Option<Arc<Service>> {
        let mut loaded = self.loaded.write();
        if loaded.0.as_ptr() != Arc::as_ptr(model) {
            let service = model
                .interface()
                .service()
                .cloned()
                .map(|it| Arc::new(Service::new(self.server.clone(), it, Arc::clone(&self.tasks))));
            *loaded = (Arc::downgrade(model), service);
        }
        loaded.1.clone()
    }
}

impl Api {
    /// Must be called inside a tokio runtime, where it starts running each service's queued tasks.
    pub fn new(server: Server, options: Options, index_page: IndexPage) -> Self {
        let slot = |target: &infermux_engine::Target| {
            let infermux_engine::Target::Service { name, .. } = target else { return None };
            let tasks = Arc::new(Tasks::new(tasks::folder_of(target, options.state.as_deref())));
            Some(Slot { server: server.clone(), name: name.clone(), loaded: RwLock::default(), tasks })
        };
        let slots: Arc<[Slot]> = options.targets.iter().filter_map(slot).collect();
        if options.state.is_some() && slots.is_empty() {
            tracing::warn!(
                "--state has no effect: it holds services' tasks and rollouts' records, and there are none"
            );
        }
        for (index, slot) in slots.iter().enumerate() {
            let (slots, own_server) = (Arc::clone(&slots), server.clone());
            let loaded = move || slots[index].service(&own_server);
            tokio::spawn(tasks::run_queued(server.clone(), Arc::clone(&slot.tasks), loaded));
        }
        Self {
            server,
            slots,
            is_alone: options.targets.len() == 1,
            body_limit: options.body_limit,
            lists_routes: options.lists_routes,
            only_declared: false,
            index_page,
            own_metrics: Arc::default(),
        }
    }

    /// Those that are loaded, and that this view's key may use.
    pub(crate) fn services(&self) -> impl Iterator<Item = (ModelHandle, Arc<Service>)> {
        self.slots.iter().filter_map(|slot| slot.service(&self.server))
    }

    /// The hint has a field of its own, since clients match on `error`.
    fn not_found(&self) -> Response {
        let services: Vec<_> = self.services().collect();
        let routes =
            services.iter().flat_map(|(_, service)| service.api_routes()).filter(|_| self.lists_routes);
        let hint = match routes.collect::<Vec<_>>().join(", ") {
            routes if routes.is_empty() => "GET /docs.json lists the routes".into(),
            routes => format!("POST to {routes}; GET /docs.json describes them"),
        };
        let body = serde_json::json!({ "error": "Not Found", "hint": hint });
        infermux_web::json(StatusCode::NOT_FOUND, body.to_string())
    }

    pub(crate) async fn answer(&self, target: Target, mut request: Request, client: Client) -> Response {
        let (model, service, route) = match target {
            Target::Service(model, service, route) => (model, service, route),
            Target::NotFound => return self.not_found(),
            Target::Unresolved => {
                let (parts, body) = request.into_parts();
                infermux_web::read_body(&parts.headers, body, PROBE_BYTES).await.ok();
                let path = decode_path(parts.uri.path());
                return self.redirect(&path, &parts).unwrap_or_else(|| self.unloaded(&path, &parts.method));
            }
        };
        if let Route::Index { .. } = route {
            let (head, body) = (self.index_page)(&self.server, &request).into_parts();
            let body = body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
            let page = Answer { status: head.status, headers: head.headers, body, passed_middleware: false };
            request.extensions_mut().insert(page);
        }
        let (parts, body) = request.into_parts();
        let request = Incoming { parts, client, id: fastrand::u64(..) };
        let admitted = (!route.is_operational()).then(|| service.traffic.admit(route));
        let operation = service.operation(route, &request.parts.method, &request.parts.headers);
        let count = begin_count(&model, operation);
        let limit = match operation {
            Operation::Health | Operation::Static => PROBE_BYTES,
            _ => self.body_limit,
        };
        // A refused request's body is read too, or its client might see a reset and no answer.
        let body = infermux_web::read_body(&request.parts.headers, body, limit).await;
        let begun = match (service.early_answer(route, &request.parts, admitted.as_ref()), body, route) {
            (Some(answer), ..) => (answer, None),
            (None, Err(error), _) => (errors::from_core(&error), None),
            (None, Ok(body), Route::Api(_)) => {
                let started = admitted.as_ref().map_or_else(Instant::now, |admitted| admitted.started);
                let message = Head::new(&request).message(body);
                service.call(&model, route, message, self.server.key_name().into(), started).await
            }
            // Boxed, so that the usual request's future stays small.
            (None, Ok(body), _) if route.reaches_application() => {
                Box::pin(self.mounted(&model, &service, route, &request, body)).await
            }
            (None, Ok(body), _) => Box::pin(self.built_in(&model, &service, route, &request, body)).await,
        };
        service.response(begun, &request, admitted, count)
    }

    /// With no routes to go by, a POST is taken for a call of the first service that is not loaded.
    fn unloaded(&self, path: &str, method: &Method) -> Response {
        let response = not_loaded(path, self.server.is_live());
        if method == Method::POST {
            let mut count = self.server.count_request(API);
            if let Some(slot) = self.slots.iter().find(|slot| slot.service(&self.server).is_none()) {
                count.asked_for(&slot.name, &VersionChoice::Latest);
            }
            count.finish(response.status().as_u16());
        }
        response
    }

    /// As BentoML's router does, sends a client that added or left out a last slash to the route.
    fn redirect(&self, path: &str, request: &Parts) -> Option<Response> {
        self.services().find(|(_, service)| service.routes.is_off_by_a_slash(path))?;
        let query = request.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let location = HeaderValue::try_from(other_spelling(request.uri.path()) + &query).ok()?;
        let mut response = Response::new(Bytes::new().into());
        *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
        response.headers_mut().insert(LOCATION, location);
        Some(response)
    }

    async fn mounted(
        &self,
        model: &ModelHandle,
        service: &Service,
        route: Route,
        request: &Incoming,
        body: Bytes,
    ) -> Begun {
        if let Some(handshake) = Handshake::of(&request.parts, route) {
            let begun = handshake.answer(&self.server, model, service, request, self.body_limit).await;
            return begun.unwrap_or_else(|error| (errors::from_core(&error), None));
        }
        let mut head = Head::new(request);
        if service.description.has_middleware() && matches!(request.parts.method, Method::GET | Method::HEAD)
        {
            // Middleware may turn the request into a probe.
            head = head.with(
                "health",
                serde_json::json!({ "alive": self.server.is_live(), "ready": self.is_ready() }),
            );
        }
        let message = match request.parts.extensions.get::<Answer>() {
            Some(index) => head.with("is_last_resort", true).with_prepared(&body, index),
            None => head.message(body),
        };
        service.call(model, route, message, self.server.key_name().into(), Instant::now()).await
    }

    async fn built_in(
        &self,
        model: &ModelHandle,
        service: &Service,
        route: Route,
        request: &Incoming,
        body: Bytes,
    ) -> Begun {
        let answer = match route {
            Route::Task(api, action) => {
                let owner = self.server.key_name().map(Name::as_str);
                return tasks::answer(service, model, (api, action), owner, request, body).await;
            }
            Route::Live if !self.server.is_live() => return (stuck(), None),
            // With no worker up there is no middleware to ask, and restarting the server would not help.
            Route::Live if !model.is_ready() => return (Answer::text(StatusCode::OK, "\n"), None),
            Route::Ready if !self.is_ready() => {
                return (Answer::text(StatusCode::SERVICE_UNAVAILABLE, "Service is not ready."), None);
            }
            Route::Live => {
                let verdict = service.call_hook(model, "alive", "").await;
                health(verdict, "Service is dead because .__is_alive__() returns False.")
            }
            Route::Ready => {
                let verdict = service.call_hook(model, "ready", "").await;
                health(verdict, "Service is not ready because .__is_ready__() returns False.")
            }
            Route::Metrics => {
                let page = self.metrics().await;
                let rewritten = service.call_hook(model, "metrics", &page).await.and_then(Result::ok);
                Answer::new(
                    StatusCode::OK,
                    HeaderValue::from_static(METRICS_TYPE),
                    rewritten.unwrap_or(page.into()),
                )
            }
            Route::Index { .. } => request.parts.extensions.get::<Answer>().cloned().unwrap_or_default(),
            _ => service.document(route),
        };
        service.through_middleware(model, Head::new(request), &body, answer).await
    }

    fn is_ready(&self) -> bool {
        let is_up = |slot: &Slot| slot.service(&self.server).is_some_and(|(model, _)| model.is_ready());
        self.server.is_ready() && self.slots.iter().all(is_up)
    }

    async fn metrics(&self) -> String {
        let (mut page, mut models) = (Page::new(Dialect::Python), Vec::new());
        for (model, service) in self.services() {
            service.traffic.write(&mut page);
            models.push(model.into_model());
        }
        self.own_metrics.append_to(&mut page, OwnPages::of(&models).await);
        page.into_text()
    }
}

pub(crate) fn begin_count(model: &Model, operation: Operation) -> RequestCount<'static> {
    match operation {
        Operation::Infer => model.count_request(API),
        _ => RequestCount::none(),
    }
}

/// A hook reports health by returning any text that is not empty.
fn health(verdict: Option<infermux_engine::Result<Bytes>>, refusal: &'static str) -> Answer {
    match verdict {
        Some(verdict) if !verdict.as_ref().is_ok_and(|text| !text.is_empty()) => {
            Answer::text(StatusCode::SERVICE_UNAVAILABLE, refusal)
        }
        _ => Answer::text(StatusCode::OK, "\n"),
    }
}

fn stuck() -> Answer {
    Answer::text(
        StatusCode::SERVICE_UNAVAILABLE,
        "Service is dead because a run is stuck or a GPU has faulted.",
    )
}

fn not_loaded(path: &str, is_live: bool) -> Response {
    if is_live && (path.ends_with("/healthz") || path.ends_with("/livez")) {
        return infermux_web::respond(
            StatusCode::OK,
            HeaderValue::from_static("text/plain; charset=utf-8"),
            "\n",
        );
    }
    let error = Error::new(infermux_engine::Code::Overloaded, "the service is not loaded")
        .with_hint("wait until /readyz answers 200; if it never does, the server's log says why");
    infermux_web::error_response(StatusCode::SERVICE_UNAVAILABLE, &error)
}
