//! The answers that the server gives for a service, in BentoML's words.

use http::header::ALLOW;
use http::{HeaderValue, Method, StatusCode};
use infermux_engine::{Code, Error};

use crate::message::Answer;

const UNEXPECTED: &str = "An unexpected error has occurred, please check the server log.";

pub fn error(status: StatusCode, message: &str) -> Answer {
    Answer::json(status, &serde_json::json!({ "error": message }))
}

/// A worker's own failures can quote the service's data, so only the log has their text.
pub fn from_core(cause: &Error) -> Answer {
    let status = infermux_web::http_status(cause.code());
    let mut answer = match cause.code() {
        Code::Unknown | Code::Internal | Code::DataLoss | Code::Unavailable => error(status, UNEXPECTED),
        _ => error(status, &cause.to_string()),
    };
    if status == StatusCode::SERVICE_UNAVAILABLE {
        answer.headers.insert(http::header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    answer
}

pub fn timed_out(seconds: &str) -> Answer {
    error(StatusCode::GATEWAY_TIMEOUT, &format!("Not able to process the request in {seconds} seconds"))
}

pub fn too_many_requests() -> Answer {
    error(StatusCode::TOO_MANY_REQUESTS, "Too many requests")
}

pub fn wrong_method(allowed: &Method) -> Answer {
    let mut answer = Answer::text(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed");
    answer.headers.extend(HeaderValue::from_str(allowed.as_str()).ok().map(|value| (ALLOW, value)));
    answer
}
