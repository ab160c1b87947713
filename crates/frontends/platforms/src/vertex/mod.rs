//! What Google's Vertex AI asks of a container: two routes, whose paths it chooses.

mod redirect;

use http::Method;
use infermux_engine::access::{Key, Operation};
use infermux_engine::{ApiKind, Error, Server};
use infermux_tensor::Name;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response};

use crate::invocation::{self, Rules, binary};
use crate::{failure, health, target, wrong_method};

const API: ApiKind = ApiKind("vertex_ai");
const BINARY_TYPE: &str = "application/vnd.vertex-ai-triton.binary+json";

#[derive(Debug, Clone)]
pub struct Options {
    pub max_request_bytes: usize,
    /// Answers the predict route. Without one, the only model does.
    pub default_model: Option<Name>,
    pub health_route: String,
    pub predict_route: String,
}

pub struct Api {
    server: Server,
    options: Options,
}

#[derive(Debug, Clone)]
pub enum Route {
    Health,
    Predict,
    RefusedRedirect(Error),
    WrongMethod { allowed: &'static str },
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        Self { server, options }
    }

    fn is_prediction(&self, request: &Request) -> bool {
        request.method() == Method::POST && request.uri().path() == self.options.predict_route
    }
}

impl FrontEnd for Api {
    type Route = Route;

    const ON_EVERY_LISTENER: bool = true;
    const FORWARDS: bool = true;

    fn redirect(&self, request: &mut Request) -> bool {
        if !self.is_prediction(request) {
            return false;
        }
        // Done here, since the predict route may be set to one of V2's own.
        binary::read_content_type(request.headers_mut(), BINARY_TYPE);
        let Some(Ok((method, uri))) = redirect::target(request.headers()) else { return false };
        *request.method_mut() = method;
        *request.uri_mut() = uri;
        true
    }

    fn route(&self, request: &Request, offer: Offer) -> Option<Route> {
        let path = offer.platform.then(|| request.uri().path())?;
        if self.is_prediction(request) {
            let refusal = redirect::target(request.headers()).and_then(Result::err);
            Some(refusal.map_or(Route::Predict, Route::RefusedRedirect))
        } else if path == self.options.health_route {
            let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
            Some(if is_read { Route::Health } else { Route::WrongMethod { allowed: "GET" } })
        } else {
            (path == self.options.predict_route).then_some(Route::WrongMethod { allowed: "POST" })
        }
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        Access::from(match route {
            Route::Health => Operation::Health,
            Route::Predict => Operation::Infer,
            Route::RefusedRedirect(_) | Route::WrongMethod { .. } => Operation::Unknown,
        })
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self::new(self.server.seen_by(key), self.options.clone())
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        let (server, default_model) = (&self.server, self.options.default_model.as_ref());
        match route {
            Route::Health => health(target::is_ready(server, default_model)),
            Route::Predict => {
                let max_request_bytes = self.options.max_request_bytes;
                let rules = Rules { api: API, max_request_bytes, destination: None, has_only_doubles: true };
                invocation::forward(server, target::or_only(server, default_model), request, rules).await
            }
            Route::RefusedRedirect(error) => {
                infermux_web::discard_body(request).await;
                failure(&error)
            }
            Route::WrongMethod { allowed } => wrong_method(request, allowed).await,
        }
    }

    fn count_refusal(&self, route: &Route, _: &Request, error: &Error) {
        if matches!(route, Route::Predict) {
            self.server.count_request(API).fail(error);
        }
    }
}
