//! What Amazon SageMaker asks of a container.

mod csv;
mod multi_model;

use http::Method;
use http::header::ACCEPT_ENCODING;
use infermux_engine::access::{Key, Operation};
use infermux_engine::{ApiKind, Error, Result, Server};
use infermux_tensor::Name;
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, decode_path};

use crate::invocation::{self, Destination, Rules, binary};
use crate::{failure, has_middleware, health, target, wrong_method};

const API: ApiKind = ApiKind("sagemaker");
const BINARY_TYPE: &str = "application/vnd.sagemaker-triton.binary+json";

#[derive(Debug, Clone)]
pub struct Options {
    pub max_request_bytes: usize,
    /// Answers `/invocations`. Without one, the only model does.
    pub default_model: Option<Name>,
    /// `generate` or `generate_stream`, to send every body to that route of V2.
    pub inference_type: Option<&'static str>,
    /// Whether `/ping` tells liveness, and not readiness.
    pub pings_liveness: bool,
}

pub struct Api {
    server: Server,
    options: Options,
}

#[derive(Debug, Clone)]
pub enum Route {
    Ping,
    /// With the model's name, on a multi-model endpoint.
    Invoke(Option<Name>),
    Load,
    List,
    Describe(Name),
    Unload(Name),
    WrongMethod {
        allowed: &'static str,
    },
}

impl Route {
    fn of(method: &Method, path: &str) -> Option<Self> {
        let name = |segment: &str| Name::from(decode_path(segment));
        let parts: Vec<_> = path.strip_prefix('/')?.splitn(4, '/').collect();
        Some(match (&parts[..], method) {
            (["ping"], &Method::GET | &Method::HEAD | &Method::POST) => Self::Ping,
            (["invocations"], &Method::POST) => Self::Invoke(None),
            (["models"] | ["models", ""], &Method::GET) => Self::List,
            (["models"] | ["models", ""], &Method::POST) => Self::Load,
            (["ping" | "models"] | ["models", ""], _) => Self::WrongMethod { allowed: "GET, POST" },
            (["models", model], &Method::GET) => Self::Describe(name(model)),
            (["models", model], &Method::DELETE) => Self::Unload(name(model)),
            (["models", _], _) => Self::WrongMethod { allowed: "GET, DELETE" },
            (["models", model, "invoke"], &Method::POST) => Self::Invoke(Some(name(model))),
            (["invocations"] | ["models", _, "invoke"], _) => Self::WrongMethod { allowed: "POST" },
            _ => return None,
        })
    }
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        Self { server, options }
    }

    async fn invoke(&self, name: Option<Name>, mut request: Request) -> Result<Response> {
        let Options { max_request_bytes, inference_type, .. } = self.options;
        let name = target::or_only(&self.server, name.as_ref().or(self.options.default_model.as_ref()));
        let headers = request.headers_mut();
        // SageMaker would not pass `Content-Encoding` back.
        headers.remove(ACCEPT_ENCODING);
        binary::read_content_type(headers, BINARY_TYPE);
        csv::state_defaults(headers);
        let wants_heading = csv::wants_heading(headers);
        let destination = inference_type.map(Destination::V2);
        let rules = Rules { api: API, max_request_bytes, destination, has_only_doubles: false };
        let mut response = invocation::forward(&self.server, name, request, rules).await;
        binary::write_content_type(response.headers_mut(), BINARY_TYPE);
        if wants_heading { Ok(response) } else { csv::without_heading(response).await }
    }
}

impl FrontEnd for Api {
    type Route = Route;

    const ON_EVERY_LISTENER: bool = true;
    const FORWARDS: bool = true;

    fn route(&self, request: &Request, offer: Offer) -> Option<Route> {
        let path = offer.platform.then(|| request.uri().path())?;
        let route = Route::of(request.method(), path)?;
        let is_left = matches!(route, Route::Ping | Route::Invoke(None)) && has_middleware(&self.server);
        (!is_left).then_some(route)
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        Access::from(match route {
            Route::Ping => Operation::Health,
            Route::Invoke(_) => Operation::Infer,
            Route::Load | Route::Unload(_) => Operation::Control,
            Route::List | Route::Describe(_) => Operation::Index,
            Route::WrongMethod { .. } => Operation::Unknown,
        })
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self::new(self.server.seen_by(key), self.options.clone())
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        let server = &self.server;
        let answer = match route {
            Route::Ping if self.options.pings_liveness => Ok(health(server.is_live())),
            Route::Ping => Ok(health(target::is_ready(server, self.options.default_model.as_ref()))),
            Route::Invoke(name) => self.invoke(name, request).await,
            Route::Load => multi_model::load(server, request).await,
            Route::List => multi_model::list(server).await,
            Route::Describe(name) => multi_model::describe(server, &name).await,
            Route::Unload(name) => multi_model::unload(server, &name).await,
            Route::WrongMethod { allowed } => Ok(wrong_method(request, allowed).await),
        };
        answer.unwrap_or_else(|error| failure(&error))
    }

    fn count_refusal(&self, route: &Route, _: &Request, error: &Error) {
        if matches!(route, Route::Invoke(_)) {
            self.server.count_request(API).fail(error);
        }
    }
}
