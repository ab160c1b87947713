//! V2's binary tensors on a platform that drops unknown headers: the length of the JSON before them travels
//! in the content type.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::content_type;

pub const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");
const PARAMETER: &str = "json-header-size=";

/// If a request's content type is `name`, moves its length to V2's header. V2 refuses one that is no number.
pub fn read_content_type(headers: &mut HeaderMap, name: &str) {
    let (given, parameters) = content_type(headers);
    if given == name {
        let length = parameters.split(';').find_map(|parameter| parameter.trim().strip_prefix(PARAMETER));
        let length = length.and_then(|length| HeaderValue::from_str(length).ok());
        headers.insert(JSON_LENGTH, length.unwrap_or(HeaderValue::from_static("")));
    }
}

/// If an answer has binary tensors, says so with the content type `name`.
pub fn write_content_type(headers: &mut HeaderMap, name: &str) {
    let length = headers.get(JSON_LENGTH).and_then(|length| length.to_str().ok());
    let value = length.and_then(|length| HeaderValue::try_from(format!("{name};{PARAMETER}{length}")).ok());
    if let Some(value) = value {
        headers.insert(CONTENT_TYPE, value);
    }
}
