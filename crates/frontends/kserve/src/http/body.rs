//! Reads a request's body, under the limit of this front end.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use infermux_engine::{Code, Error, Result};
use infermux_web::Incoming;

use super::infer::JSON_LENGTH;
use crate::Options;

pub(super) async fn read(options: &Options, headers: &HeaderMap, body: Incoming) -> Result<Bytes> {
    let limit = options.http.max_request_bytes;
    match infermux_web::read_body(headers, body, limit).await {
        Err(error) if options.is_drop_in && error.code() == Code::TooLarge => Err(as_triton(headers, limit)),
        read => read,
    }
}

/// Triton answers 400, and words the refusal of a body of JSON apart from any other.
#[cold]
fn as_triton(headers: &HeaderMap, limit: usize) -> Error {
    let length = headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let excess = match length.filter(|&length| length > limit) {
        Some(length) if headers.get(JSON_LENGTH).is_none_or(|json| json != "0") => {
            format!("request JSON size of {length} bytes exceeds the maximum allowed input size")
        }
        Some(length) => format!("the raw input, of {length} bytes, exceeds the maximum allowed value"),
        None => "the request's body, as sent or inflated, exceeds the maximum allowed value".to_owned(),
    };
    Error::invalid(format!("{excess} of {limit} bytes. Use --http-max-input-size to increase the limit."))
}
