//! Text and language models through the APIs of OpenAI, Cohere, Jina and Text Embeddings Inference (TEI).
//!
//! Each route turns its body into a [`Call`] of one of a text model's signatures. Tokenizing, limits
//! and batching are the runtime's, so every API gives the same answers.

mod call;
mod chat;
mod classify;
mod describe;
mod embed;
mod errors;
mod fields;
mod models;
mod rerank;
mod route;
mod tokenize;

use std::time::Instant;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};
use infermux_engine::access::{Key, Operation};
use infermux_engine::{Code, Error, RequestCount, Result, Server, Stage};
use infermux_web::{Access, Client, FrontEnd, Offer, Request, Response, offload, read_body, to_utf8};

use self::call::Call;
use self::fields::Fields;
use self::route::{Action, Route};

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub max_request_bytes: usize,
    /// Off where `GET /v1/models` must get TensorFlow Serving's answer.
    pub lists_models_at_v1: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_request_bytes: infermux_web::DEFAULT_BODY_LIMIT, lists_models_at_v1: true }
    }
}

pub struct Api {
    server: Server,
    options: Options,
}

impl Api {
    pub fn new(server: Server, options: Options) -> Self {
        Self { server, options }
    }

    /// Beside services alone, a path such as `/health` stays theirs to answer or refuse.
    fn leaves_paths_to_services(&self) -> bool {
        let models = self.server.ready_models();
        models.iter().any(|model| model.interface().service().is_some())
            && models.iter().all(|model| !model.interface().takes_text())
    }

    fn count(&self, route: &Route) -> RequestCount<'_> {
        match route.action {
            Action::Run(_) | Action::Generate(_) => self.server.count_request(route.dialect.api_kind()),
            _ => RequestCount::none(),
        }
    }

    async fn answer(&self, route: &Route, request: Request, count: &mut RequestCount<'_>) -> Result<Vec<u8>> {
        let (head, body) = request.into_parts();
        let body = to_utf8(read_body(&head.headers, body, self.options.max_request_bytes).await?);
        let mut query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let queried = query.find(|(key, _)| key == "model").map(|(_, name)| name.into_owned());
        let read = match &route.action {
            Action::Run(read) => *read,
            Action::Generate(_) => return Err(Error::internal("this route has a handler of its own")),
            Action::ListModels => return self.list_models(),
            Action::DescribeModel(name) => return self.describe_model(name).await,
            Action::Info => return self.info(queried.as_deref()).await,
            Action::Health if self.server.is_ready() => return Ok(Vec::new()),
            Action::Health => return Err(Error::new(Code::Unavailable, "the server is not ready")),
            Action::WrongMethod(allowed) => {
                return Err(Error::invalid(format!("this route takes {allowed}")));
            }
        };

        let (name, call) = offload(body.len(), move || {
            let fields = Fields::parse(&body)?;
            Ok((fields.get::<String>("model")?.or(queried), read(&fields)?))
        })
        .await?;
        let Call { signature, mut request, encode } = call;
        let model = self.choose_model(name.as_deref(), signature, count).await?;
        request.signature = call::signature_of(&model, signature)?;
        let response = self.server.infer(&model, request).single().await?;
        offload(response.payload.byte_size() * call::JSON_GROWTH, move || {
            let started = Instant::now();
            let answer = encode(&call::Outputs { model: &model, response });
            model.record(Stage::Encode, started);
            answer
        })
        .await
    }
}

impl FrontEnd for Api {
    type Route = Route;

    fn route(&self, request: &Request, _: Offer) -> Option<Route> {
        let path = request.uri().path();
        let route = Route::parse(request.method(), path)?;
        let is_left =
            (path == "/v1/models" && !self.options.lists_models_at_v1) || self.leaves_paths_to_services();
        (!is_left).then_some(route)
    }

    fn access<'a>(&self, route: &'a Route, _: &Request) -> Access<'a> {
        Access::from(match route.action {
            Action::Run(_) | Action::Generate(_) => Operation::Infer,
            Action::ListModels | Action::DescribeModel(_) | Action::Info => Operation::Metadata,
            Action::Health => Operation::Health,
            Action::WrongMethod(_) => Operation::Unknown,
        })
    }

    fn seen_by(&self, key: &Key) -> Self {
        Self { server: self.server.seen_by(key), ..*self }
    }

    async fn handle(&self, route: Route, request: Request, _: Client) -> Response {
        let mut count = self.count(&route);
        let answer = match route.action {
            Action::Generate(signature) => self.generate(signature, request, &mut count).await,
            _ => self
                .answer(&route, request, &mut count)
                .await
                .map(|body| infermux_web::json(StatusCode::OK, body)),
        };
        let mut response = answer.unwrap_or_else(|error| route.dialect.error_response(&error));
        if let Action::WrongMethod(allowed) = route.action {
            *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
        }
        count.finish(response.status().as_u16());
        response
    }

    fn render_error(&self, route: &Route, error: &Error) -> Response {
        route.dialect.error_response(error)
    }

    fn count_refusal(&self, route: &Route, _: &Request, error: &Error) {
        self.count(route).fail(error);
    }
}
