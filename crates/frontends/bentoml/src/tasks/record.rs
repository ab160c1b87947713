//! The heads of requests and responses as the database has them: JSON, with credentials set apart.
//!
//! They do not reuse the messages that workers get, which may change from release to release.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, Version};
use infermux_web::Client;
use serde::Deserialize;
use serde_json::json;

use super::credentials::{has_credential, is_credential};
use crate::message::{Answer, Incoming};

/// A value has one character for each of its bytes.
type Headers = Vec<(String, String)>;

/// Among the credentials, this name marks a parameter of the query. No header can have it.
const QUERY: &str = "?";

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub head: String,
    /// The headers and query parameters that are never written to disk.
    pub credentials: Option<String>,
    pub body: Bytes,
}

#[derive(Deserialize)]
struct RequestHead {
    uri: String,
    headers: Headers,
    request_id: u64,
    is_http2: bool,
    uses_tls: bool,
    client: Option<SocketAddr>,
}

#[derive(Deserialize)]
struct ResponseHead {
    status: u16,
    headers: Headers,
}

impl Record {
    pub fn of_request(Incoming { parts, client, id }: &Incoming, body: Bytes) -> Self {
        let (mut credentials, headers) = split(&parts.headers);
        let uri = split_uri(&parts.uri, &mut credentials);
        let head = json!({
            "uri": uri,
            "headers": headers,
            "request_id": id,
            "is_http2": parts.version == Version::HTTP_2,
            "uses_tls": client.uses_tls,
            "client": client.address,
        });
        Self { head: head.to_string(), credentials: to_json(&credentials), body }
    }

    pub fn of_response(answer: Answer) -> Self {
        let (credentials, headers) = split(&answer.headers);
        let head = json!({ "status": answer.status.as_u16(), "headers": headers });
        Self { head: head.to_string(), credentials: to_json(&credentials), body: answer.body }
    }

    /// `None` if the record is damaged.
    pub fn to_request(&self) -> Option<Incoming> {
        let head: RequestHead = serde_json::from_str(&self.head).ok()?;
        let version = if head.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        let (query, credentials): (Headers, Headers) =
            self.credentials()?.into_iter().partition(|it| it.0 == QUERY);
        let uri = query.iter().fold(head.uri, |uri, (_, parameter)| with_parameter(uri, parameter));
        let (mut parts, ()) = http::Request::post(uri).version(version).body(()).ok()?.into_parts();
        parts.headers = header_map(head.headers, credentials)?;
        let client = Client { address: head.client, uses_tls: head.uses_tls };
        Some(Incoming { parts, client, id: head.request_id })
    }

    /// `None` if the record is damaged.
    pub fn to_response(&self) -> Option<Answer> {
        let head: ResponseHead = serde_json::from_str(&self.head).ok()?;
        Some(Answer {
            status: StatusCode::from_u16(head.status).ok()?,
            headers: header_map(head.headers, self.credentials()?)?,
            body: self.body.clone(),
            ..Answer::default()
        })
    }

    pub fn size(&self) -> i64 {
        (self.head.len() + self.credentials.as_ref().map_or(0, String::len) + self.body.len()) as i64
    }

    fn credentials(&self) -> Option<Headers> {
        serde_json::from_str(self.credentials.as_deref().unwrap_or("[]")).ok()
    }
}

fn header_map(stored: Headers, credentials: Headers) -> Option<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in stored.into_iter().chain(credentials) {
        let bytes = value.chars().map(|each| u8::try_from(each).ok()).collect::<Option<Vec<u8>>>()?;
        headers.try_append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(bytes).ok()?).ok()?;
    }
    Some(headers)
}

/// The credentials, and the headers that may be stored.
fn split(headers: &HeaderMap) -> (Headers, Headers) {
    let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    let pairs = headers.iter().map(|(name, value)| (name.as_str().to_owned(), text(value)));
    pairs.partition(|(name, value): &(String, String)| is_credential(name, value))
}

/// The URI without a user and password, and without the parameters that it adds to `credentials`.
fn split_uri(uri: &Uri, credentials: &mut Headers) -> String {
    let host = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let origin = uri.scheme().zip(host).map(|(scheme, host)| format!("{scheme}://{host}"));
    let mut stored = origin.unwrap_or_default() + uri.path();
    for parameter in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match has_credential(parameter) {
            true => credentials.push((QUERY.into(), parameter.into())),
            false => stored = with_parameter(stored, parameter),
        }
    }
    stored
}

fn with_parameter(uri: String, parameter: &str) -> String {
    format!("{uri}{}{parameter}", if uri.contains('?') { '&' } else { '?' })
}

fn to_json(credentials: &Headers) -> Option<String> {
    (!credentials.is_empty()).then(|| json!(credentials).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_in_the_uri_is_not_stored() {
        let uri = "http://ann:hidden@shop.test:80/a?".parse().unwrap();
        assert_eq!(split_uri(&uri, &mut Vec::new()), "http://shop.test:80/a?");
    }

    #[test]
    fn any_request_comes_back_as_it_was_and_its_head_has_no_credential() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..500 {
            let bytes: Vec<u8> =
                (0..random.usize(..24)).map(|_| random.u8(32..)).filter(|&byte| byte != 127).collect();
            let request = http::Request::post("https://shop.test/a/submit?b=%22&c&apiKey=hidden")
                .version(Version::HTTP_2);
            let request = request.header("x", &bytes[..]).header("cookie", "hidden").header("x", "again");
            let client = Client { address: "[::1]:7".parse().ok(), uses_tls: true };
            let given =
                Incoming { parts: request.body(()).unwrap().into_parts().0, client, id: random.u64(..) };
            let record = Record::of_request(&given, Bytes::new());
            let back = record.to_request().unwrap();
            assert!(!record.head.contains("hidden"));
            assert_eq!((back.parts.uri, back.parts.headers), (given.parts.uri, given.parts.headers));
            assert_eq!(
                (back.id, back.client.address, back.parts.version),
                (given.id, client.address, Version::HTTP_2)
            );
        }
    }
}
