//! KServe V2 over HTTP.

mod admin;
mod body;
mod decode;
mod encode;
mod fields;
mod generate;
mod infer;
mod photos;
mod route;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};
use infermux_engine::{ApiKind, Code, Error, RequestCount, VersionChoice};
use infermux_web::{Request, Response, decode_path, error_response, http_status};
pub(crate) use route::Route;
use route::{Action, ModelPath};

use crate::State;

// Not an `async fn`, whose future would carry the request twice.
pub(crate) fn answer(
    state: &State,
    route: Option<Route>,
    request: Request,
) -> impl Future<Output = Response> {
    let (head, body) = request.into_parts();
    async move {
        let Some(route) = route else {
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
            Action::Infer => infer::answer(state, path, &head, body, &mut count).await,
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

pub(crate) fn count_refusal(state: &State, route: Route, path: &str, error: &Error) {
    count_failure(begin_count(state, route), route.names(path), error.code().http_status());
}

fn begin_count(state: &State, route: Route) -> RequestCount<'_> {
    match route.action {
        Action::Infer => state.server.count_request(ApiKind("v2_http")),
        Action::Generate { .. } => state.server.count_request(ApiKind("generate")),
        Action::Admin(_) => RequestCount::none(),
    }
}

#[cold]
fn count_failure(mut count: RequestCount<'_>, path: ModelPath<'_>, status: u16) {
    count.asked_for(&decode_path(path.name), &VersionChoice::parse(&decode_path(path.version)));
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
