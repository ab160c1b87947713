//! Errors in the shape, and with the status, that each API's clients expect.

use http::StatusCode;
use infermux_engine::{Code, Error};
use infermux_web::{Response, http_status};
use serde_json::{Value, json};

use crate::route::Dialect;

/// The code of a request that the model is of the wrong kind for.
pub const WRONG_KIND: Code = Code::FailedPrecondition;

impl Dialect {
    pub fn error_response(self, error: &Error) -> Response {
        let (code, message) = (error.code(), error.to_string());
        let usual = http_status(code);
        let (status, body) = match self {
            Self::OpenAi => (usual, openai_body(error)),
            // Cohere's clients read the first key, and Jina's the second.
            Self::Cohere => (usual, json!({ "message": message, "detail": message })),
            Self::Tei => {
                let (status, kind) = tei_names(code, usual);
                (status, json!({ "error": message, "error_type": kind }))
            }
        };
        // For its `Retry-After`.
        let mut response = infermux_web::error_response(status, error);
        *response.body_mut() = body.to_string().into_bytes().into();
        response
    }
}

pub fn openai_body(error: &Error) -> Value {
    let (kind, code) = openai_names(error.code(), http_status(error.code()));
    json!({ "error": { "message": error.to_string(), "type": kind, "param": null, "code": code } })
}

fn openai_names(code: Code, status: StatusCode) -> (&'static str, Option<&'static str>) {
    match code {
        Code::NotFound => ("invalid_request_error", Some("model_not_found")),
        Code::Unauthenticated => ("invalid_request_error", Some("invalid_api_key")),
        Code::ResourceExhausted => ("requests", Some("rate_limit_exceeded")),
        _ if status.is_server_error() => ("server_error", None),
        _ => ("invalid_request_error", None),
    }
}

fn tei_names(code: Code, usual: StatusCode) -> (StatusCode, &'static str) {
    match code {
        // TEI keeps 400 for a request that cannot be read or is empty.
        Code::OutOfRange => (StatusCode::UNPROCESSABLE_ENTITY, "Validation"),
        WRONG_KIND => (StatusCode::FAILED_DEPENDENCY, "Backend"),
        Code::Overloaded | Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "Overloaded"),
        Code::Unavailable => (usual, "Unhealthy"),
        _ if usual.is_server_error() => (usual, "Backend"),
        _ => (usual, "Validation"),
    }
}
