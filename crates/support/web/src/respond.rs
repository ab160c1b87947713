//! Builds HTTP answers.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use infermux_engine::{Code, Error};

use crate::{Body, Response};

pub fn respond(status: StatusCode, content_type: HeaderValue, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, content_type);
    response
}

pub fn json(status: StatusCode, body: impl Into<Body>) -> Response {
    respond(status, const { HeaderValue::from_static("application/json") }, body)
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// The usual status for `code`. A front end overrides the codes for which the server that it replaces
/// differs.
pub fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Cancelled => StatusCode::BAD_REQUEST,
        _ => StatusCode::from_u16(code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

/// `{"error": "…"}`, with `Retry-After` if the request was shed.
pub fn error_response(status: StatusCode, error: &Error) -> Response {
    let mut body = br#"{"error":"#.to_vec();
    infermux_tensor::json::write_string(&mut body, &error.to_string());
    body.push(b'}');
    let mut response = json(status, body);
    if error.code() == Code::Overloaded {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
