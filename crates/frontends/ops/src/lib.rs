//! What operators and their tools ask of the server: the console, OpenAPI, metrics, health and statuses.

mod console;
mod describe;
mod grpc;
mod health;
mod metrics;
mod openapi;
mod overview;
mod page;
mod performance;
mod previews;
mod rollouts;
mod traffic;

use std::borrow::Cow;
use std::sync::Arc;

pub use describe::example_request;
use http::header::VARY;
use http::{HeaderValue, Method, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Error, Model, Result, Server, VersionChoice};
use infermux_rollout::Rollouts;
use infermux_tensor::Name;
use infermux_web::{
    Access, Client, FrontEnd, Offer, Request, Response, empty, error_response, http_status, json, respond,
};
pub use openapi::Platforms;
use page::{Base, PREFIX, Page};
pub use previews::PreviewsApi;
pub use rollouts::RolloutsApi;
use serde_json::{Value, json};
use url::form_urlencoded;

#[derive(Debug, Clone)]
pub struct Options {
    /// The `nv_cpu_*` gauges.
    pub machine_metrics: bool,
    /// The `nv_gpu_*` gauges.
    pub gpu_metrics: bool,
    /// The `nv_inference_*_duration_us` counters.
    pub duration_counters: bool,
    /// The models that are services. Where two have a route, the earlier gets it.
    pub services: Vec<Name>,
    pub platforms: Platforms,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            machine_metrics: true,
            gpu_metrics: true,
            duration_counters: true,
            services: Vec::new(),
            platforms: Platforms::default(),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    server: Server,
    services: Arc<[Name]>,
    platforms: Arc<Platforms>,
    metrics: Arc<metrics::Metrics>,
    rollouts: Option<Arc<Rollouts>>,
}

impl Api {
    pub fn new(server: Server, options: Options, rollouts: Option<Arc<Rollouts>>) -> Self {
        let (services, platforms) = (options.services[..].into(), options.platforms.clone().into());
        Self { server, services, platforms, metrics: metrics::Metrics::new(options).into(), rollouts }
    }

    async fn page(&self, page: Page, request: Request) -> Response {
        let probe =
            |is_healthy| empty(if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE });
        match page {
            Page::Live => probe(self.server.is_live()),
            Page::Ready => probe(self.server.is_ready()),
            Page::Metrics => {
                let kind = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
                respond(StatusCode::OK, kind, self.metrics.render(&self.server).await)
            }
            Page::Asset(asset) => asset.response(),
            Page::Docs(base) => console::page("reference.js", base),
            Page::DocsWithSlash => console::redirect("../docs"),
            Page::Index(_) => index(&self.server, &request),
            // With a thousand models these take a while, which must not stall the requests on this thread.
            _ => {
                let (api, query) = (self.clone(), request.uri().query().unwrap_or_default().to_owned());
                let text = tokio::task::spawn_blocking(move || api.document(page, &query)).await;
                match text.unwrap_or_else(|_| Err(Error::internal("the page could not be made"))) {
                    Ok(text) => json(StatusCode::OK, text),
                    Err(error) => error_response(http_status(error.code()), &error),
                }
            }
        }
    }

    fn document(&self, page: Page, query: &str) -> Result<String> {
        let server = &self.server;
        let parameter = |name| query_parameter(query, name);
        let models = || {
            let (mut models, wanted) = (server.ready_models(), parameter("model"));
            models.retain(|model| wanted.as_ref().is_none_or(|name| model.name() == &**name));
            models
        };
        let model = || self.model(parameter("model").as_deref(), parameter("version").as_deref());
        Ok(match page {
            Page::OpenApi(base) => {
                openapi::document(server, models(), &self.services, &self.platforms, base)?
            }
            Page::Example => {
                let (api, signature) = (parameter("api"), parameter("signature"));
                openapi::example(
                    server,
                    &*model()?,
                    &api.unwrap_or_default(),
                    &signature.unwrap_or_default(),
                )?
            }
            Page::Details => describe::details(server, &*model()?).to_string(),
            Page::Overview => overview::models(server, self.rollouts.as_deref()).to_string(),
            Page::Traffic => traffic::totals(server, parameter("model").as_deref()).to_string(),
            Page::Performance => pretty(&models().iter().map(|model| performance::describe(model)).collect()),
            _ => pretty(&overview::versions(server)),
        })
    }

    /// Looking at a model never loads it.
    fn model(&self, name: Option<&str>, version: Option<&str>) -> Result<Arc<Model>> {
        let name = name.ok_or_else(|| Error::invalid("no model is named").with_hint("add ?model=NAME"))?;
        self.server.ready_model(name, &VersionChoice::parse(version.unwrap_or_default()))
    }
}

pub struct Route(Endpoint);

enum Endpoint {
    Page(Page),
    Grpc(grpc::Service),
}

impl FrontEnd for Api {
    type Route = Route;

    const ON_EVERY_LISTENER: bool = true;

    fn route(&self, request: &Request, offer: Offer) -> Option<Route> {
        let is_offered = |page: &Page| match page.operation() {
            Operation::Metrics => offer.metrics,
            Operation::Health => offer.http || offer.metrics,
            _ => offer.http,
        };
        Page::at(request.uri().path()).filter(is_offered).map(|page| Route(Endpoint::Page(page)))
    }

    fn route_grpc(&self, path: &str) -> Option<Route> {
        grpc::Service::at(path).map(|service| Route(Endpoint::Grpc(service)))
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        match route.0 {
            Endpoint::Page(page) => page.operation().into(),
            Endpoint::Grpc(service) => service.operation().into(),
        }
    }

    fn seen_by(&self, key: &Key) -> Self {
        let metrics = self.metrics.for_another_key().into();
        Self { server: self.server.seen_by(key), metrics, ..self.clone() }
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        match route.0 {
            Endpoint::Page(page) if matches!(*request.method(), Method::GET | Method::HEAD) => {
                self.page(page, request).await
            }
            Endpoint::Page(_) => {
                error_response(StatusCode::METHOD_NOT_ALLOWED, &Error::invalid("Method Not Allowed"))
            }
            Endpoint::Grpc(service) => {
                let answer = service.answer(&self.server, request).await;
                answer.unwrap_or_else(|error| infermux_web::grpc::error_response(&error))
            }
        }
    }
}

/// The console for a browser, and a list of routes for any other client. It may be asked for at any path.
pub fn index(server: &Server, request: &Request) -> Response {
    let path = request.uri().path();
    let mut response = match Page::at(path) {
        _ if !console::is_wanted(request.headers()) => route_list(server.is_live()),
        Some(Page::Index(base)) => console::page("console.js", base),
        _ => console::redirect_from(path),
    };
    response.headers_mut().insert(VARY, HeaderValue::from_static("Accept"));
    response
}

/// It is also KServe V1's liveness route, whose clients read `status`.
fn route_list(is_live: bool) -> Response {
    let (code, status) =
        if is_live { (StatusCode::OK, "alive") } else { (StatusCode::SERVICE_UNAVAILABLE, "dead") };
    let pages = ["models", "performance", "metrics", "live", "ready", "openapi.json", "docs"];
    let routes = pages.map(|page| format!("{PREFIX}/{page}"));
    json(
        code,
        pretty(
            &json!({ "name": "infermux", "version": env!("CARGO_PKG_VERSION"), "status": status, "routes": routes }),
        ),
    )
}

fn query_parameter<'a>(query: &'a str, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(query.as_bytes()).find(|it| it.0 == name).map(|it| it.1)
}

fn pretty(value: &Value) -> String {
    format!("{value:#}\n")
}
