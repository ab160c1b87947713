//! Says what went wrong with a store in a few words that stay the same from poll to poll.
//!
//! A store's own text is never passed on: a refusal can quote the signed request, token included.

use std::error::Error as StdError;

use http::StatusCode;
use infermux_model::{Code, Error};

/// The objects are no longer as they were listed.
pub fn changed() -> Error {
    Error::new(Code::Aborted, "it changed during the download")
}

pub fn stalled() -> Error {
    Error::new(Code::Unavailable, "the store's answer has stalled")
}

pub fn not_gzip() -> Error {
    Error::new(Code::DataLoss, "its Content-Encoding is gzip, and its contents are not")
        .with_hint("upload it again, or clear its Content-Encoding")
}

pub fn unreadable(url: &str, cause: Error) -> Error {
    cause.prefixed(format_args!("cannot read {url}: "))
}

pub fn of(error: &(dyn StdError + 'static), advice: &str) -> Error {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    if let Some(ours) = causes.find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let cause = deepest(error);
    // `object_store` keeps the type that holds the status to itself.
    if let Some((_, answer)) = cause.split_once("status code: ")
        && let Some(Ok(status)) = answer.get(..3).map(str::parse)
    {
        return refusal(status, code_in(answer), advice);
    }
    let cause = cause.split(['\n', '<', '?']).next().unwrap_or_default();
    Error::new(Code::Unavailable, format!("{cause:.200}")).with_hint(advice)
}

/// The one word of an error's XML that is safe to repeat.
pub fn code_in(answer: &str) -> Option<&str> {
    let (code, _) = answer.split_once("<Code>")?.1.split_once("</Code>")?;
    (code.len() < 64 && code.bytes().all(|byte| byte.is_ascii_alphabetic())).then_some(code)
}

pub fn refusal(status: StatusCode, code: Option<&str>, advice: &str) -> Error {
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    let message = format!("the store answered {status}{code}");
    match status.as_u16() {
        404 | 410 => Error::new(Code::NotFound, message),
        // S3 answers 400 to a token that has expired.
        400 | 401 | 403 => Error::new(Code::PermissionDenied, message).with_hint(advice),
        408 | 429 | 500.. => Error::new(Code::Unavailable, message),
        _ => Error::new(Code::FailedPrecondition, message),
    }
}

/// The outer errors repeat the request's URL and how long it took.
pub fn deepest(error: &(dyn StdError + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_code_and_drops_its_text() {
        let text = "Server returned non-2xx status code: 403 Forbidden: \
                    <Error><Code>SignatureDoesNotMatch</Code><Signed>token:hunter2</Signed></Error>";
        let error = of(&std::io::Error::other(text), "check the key");
        let expected = "the store answered 403 Forbidden (SignatureDoesNotMatch); hint: check the key";
        assert_eq!((error.code(), &*error.to_string()), (Code::PermissionDenied, expected));
    }
}
