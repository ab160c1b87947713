//! KServe V2 over HTTP.

mod admin;
mod body;
mod decode;
mod encode;
mod fields;
mod generate;
mod infer;
mod route;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};
use infermux_engine::access::Operation;
use infermux_engine::{ApiKind, Code, Error, RequestCount};
use infermux_web::{Request, Response, decode_path, error_response, http_status};
use route::{Action, ModelPath, Route};

use crate::{State, counting};

/// Where a request leads. Its path is parsed once, so that the route which is admitted is the one
/// which answers.
#[derive(Clone, Copy)]
pub struct Target(Option<Route>);

impl Target {
    pub fn of(request: &Request) -> Self {
        Self(Route::of(request.uri().path()))
    }

    pub fn operation(self, request: &Request) -> Operation {
        self.0.filter(|route| route.takes(request.method())).map_or(Operation::Unknown, Route::operation)
    }

    pub(crate) fn count_refusal(self, state: &State, path: &str, status: u16) {
        if let Some(route) = self.0 {
            count_failure(begin_count(state, route), route.names(path), status);
        }
    }
}

// Not an `async fn`, whose future would carry the request twice.
pub(crate) fn answer(state: &State, target: Target, request: Request) -> impl Future<Output = Response> {
    let (head, body) = request.into_parts();
    async move {
        let Some(route) = target.0 else {
            return failure(&Error::new(Code::NotFound, "Not Found"));
        };
        let (mut count, path) = (begin_count(state, route), route.names(head.uri.path()));
        if !route.takes(&head.method) {
            count_failure(count, path, StatusCode::METHOD_NOT_ALLOWED.as_u16());
            let methods = route.methods();
            let error = Error::invalid("Method Not Allowed").with_hint(format!("this path takes {methods}"));
            let mut response = error_response(StatusCode::METHOD_NOT_ALLOWED, &error);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
            return response;
        }
        // All but inference is boxed, so that the future which every request moves around stays small.
        let result = match route.action {
            Action::Infer => infer::answer(state, path, &head.headers, body, &mut count).await,
            Action::Generate { streams } => {
                Box::pin(generate::answer(state, path, streams, &head.headers, body, &mut count)).await
            }
            Action::Admin(action) => Box::pin(admin::answer(state, action, path, &head, body)).await,
        };
        match result {
            Ok(response) => {
                count.finish(StatusCode::OK.as_u16());
                response
            }
            Err(error) => {
                let response = failure(&error);
                count_failure(count, path, response.status().as_u16());
                response
            }
        }
    }
}

fn begin_count(state: &State, route: Route) -> RequestCount<'_> {
    match route.action {
        Action::Infer => state.server.count_request(ApiKind::V2Http),
        Action::Generate { .. } => state.server.count_request(ApiKind::Generate),
        Action::Admin(_) => RequestCount::none(),
    }
}

#[cold]
fn count_failure(mut count: RequestCount<'_>, path: ModelPath<'_>, status: u16) {
    counting::asked_for(&mut count, &decode_path(path.name), &decode_path(path.version));
    count.finish(status);
}

fn failure(error: &Error) -> Response {
    error_response(status_of(error), error)
}

fn status_of(error: &Error) -> StatusCode {
    match error.code() {
        Code::Unknown | Code::AlreadyExists => StatusCode::BAD_REQUEST,
        code => http_status(code),
    }
}
