//! KServe V2 over HTTP.

mod admin;
mod decode;
mod encode;
mod fields;
mod generate;
mod infer;
mod route;

use http::header::ALLOW;
use http::{HeaderValue, StatusCode};
use infermux_core::access::Operation;
use infermux_core::{Code, Error};
use infermux_web::{Request, Response, error_response, http_status};
use route::Route;

use crate::State;

pub(crate) fn operation(request: &Request) -> Operation {
    let route = Route::of(request.uri().path()).filter(|route| route.takes(request.method()));
    route.map_or(Operation::Unknown, |route| route.operation())
}

pub(crate) async fn answer(state: &State, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Some(route) = Route::of(head.uri.path()) else {
        return failure(&Error::new(Code::NotFound, "Not Found"));
    };
    if !route.takes(&head.method) {
        let methods = route.methods();
        let error = Error::invalid("Method Not Allowed").with_hint(format!("this path takes {methods}"));
        let mut response = error_response(StatusCode::METHOD_NOT_ALLOWED, &error);
        response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
        return response;
    }
    // All but inference is boxed, so that the future which every request moves around stays small.
    let result = match route {
        Route::Infer(model) => infer::answer(state, model, &head.headers, body).await,
        Route::Generate { model, streams } => {
            Box::pin(generate::answer(state, model, streams, &head.headers, body)).await
        }
        Route::Admin(route) => Box::pin(admin::answer(state, route, &head, body)).await,
    };
    result.unwrap_or_else(|error| failure(&error))
}

fn failure(error: &Error) -> Response {
    let status = match error.code() {
        Code::Unknown | Code::AlreadyExists => StatusCode::BAD_REQUEST,
        code => http_status(code),
    };
    error_response(status, error)
}
