//! SageMaker's CSV, which has commas, decimal points and no heading, and is answered in kind.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use infermux_engine::Result;
use infermux_web::Response;

use crate::invocation::content_type;

const CSV: &str = "text/csv";

/// Leaves nothing about a CSV request to be guessed. The client's own parameters come last, and so win.
pub fn state_defaults(headers: &mut HeaderMap) {
    let (name, parameters) = content_type(headers);
    if name == CSV
        && let Ok(stated) =
            HeaderValue::try_from(format!("{CSV}; header=absent; delimiter=comma; decimal=point{parameters}"))
    {
        headers.insert(CONTENT_TYPE, stated);
        if !accepted(headers).contains("application/json") && !accepted(headers).contains(CSV) {
            headers.insert(ACCEPT, HeaderValue::from_static(CSV));
        }
    }
}

pub fn wants_heading(headers: &HeaderMap) -> bool {
    accepted(headers).contains("header=present")
}

fn accepted(headers: &HeaderMap) -> String {
    headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default().to_ascii_lowercase()
}

/// Leaves any answer but CSV as it is.
pub async fn without_heading(response: Response) -> Result<Response> {
    if content_type(response.headers()).0 != CSV {
        return Ok(response);
    }
    let (head, body) = response.into_parts();
    let text = body.collect().await?.to_bytes();
    Ok(Response::from_parts(head, text.slice(heading_length(&text)..).into()))
}

/// A class's name, in quotes, may hold a line break.
fn heading_length(text: &[u8]) -> usize {
    let mut is_quoted = false;
    let end = text.iter().position(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b'\n' && !is_quoted
    });
    end.map_or(text.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heading_ends_at_the_first_line_break_outside_quotes() {
        let text = b"label,\"p[a\n\"\"b]\"\n1,2\n";
        assert_eq!(&text[heading_length(text)..], b"1,2\n");
        assert_eq!(heading_length(b""), 0);
    }
}
