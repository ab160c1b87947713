//! The heads of requests and responses as the database has them: JSON, with credentials set apart.
//!
//! They do not reuse the messages that workers get, which may change from release to release.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use infermux_web::Client;
use serde::Deserialize;
use serde_json::json;

use crate::message::{Answer, Incoming};

/// A header is a credential if one of the words of its name is among these, or it ends as those below.
const CREDENTIAL_WORDS: [&str; 20] = [
    "assertion",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cert",
    "cookie",
    "credential",
    "credentials",
    "dpop",
    "jwt",
    "oidc",
    "otp",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "session",
    "signature",
];
const CREDENTIAL_ENDINGS: [&str; 3] = ["key", "secret", "token"];

/// A value has one character for each of its bytes.
type Headers = Vec<(String, String)>;

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub head: String,
    /// The headers that are never written to disk.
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
        let (headers, credentials) = split(&parts.headers);
        let head = json!({
            "uri": parts.uri.to_string(),
            "headers": headers,
            "request_id": id,
            "is_http2": parts.version == Version::HTTP_2,
            "uses_tls": client.uses_tls,
            "client": client.address,
        });
        Self { head: head.to_string(), credentials, body }
    }

    pub fn of_response(answer: Answer) -> Self {
        let (headers, credentials) = split(&answer.headers);
        let head = json!({ "status": answer.status.as_u16(), "headers": headers });
        Self { head: head.to_string(), credentials, body: answer.body }
    }

    /// `None` if the record is damaged.
    pub fn to_request(&self) -> Option<Incoming> {
        let head: RequestHead = serde_json::from_str(&self.head).ok()?;
        let version = if head.is_http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        let (mut parts, ()) = http::Request::post(head.uri).version(version).body(()).ok()?.into_parts();
        parts.headers = self.with_credentials(head.headers)?;
        let client = Client { address: head.client, uses_tls: head.uses_tls };
        Some(Incoming { parts, client, id: head.request_id })
    }

    /// `None` if the record is damaged.
    pub fn to_response(&self) -> Option<Answer> {
        let head: ResponseHead = serde_json::from_str(&self.head).ok()?;
        Some(Answer {
            status: StatusCode::from_u16(head.status).ok()?,
            headers: self.with_credentials(head.headers)?,
            body: self.body.clone(),
            ..Answer::default()
        })
    }

    pub fn size(&self) -> i64 {
        (self.head.len() + self.credentials.as_ref().map_or(0, String::len) + self.body.len()) as i64
    }

    fn with_credentials(&self, stored: Headers) -> Option<HeaderMap> {
        let credentials: Headers = serde_json::from_str(self.credentials.as_deref().unwrap_or("[]")).ok()?;
        let mut headers = HeaderMap::new();
        for (name, value) in stored.into_iter().chain(credentials) {
            let bytes = value.chars().map(|each| u8::try_from(each).ok()).collect::<Option<Vec<u8>>>()?;
            headers.try_append(HeaderName::try_from(name).ok()?, HeaderValue::try_from(bytes).ok()?).ok()?;
        }
        Some(headers)
    }
}

/// The headers that may be stored, and the JSON of the others, if there are any.
fn split(headers: &HeaderMap) -> (Headers, Option<String>) {
    let text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
    let pairs = headers.iter().map(|(name, value)| (name.as_str().to_owned(), text(value)));
    let (credentials, others): (Headers, Headers) = pairs.partition(|(name, _)| is_credential(name));
    (others, (!credentials.is_empty()).then(|| json!(credentials).to_string()))
}

fn is_credential(name: &str) -> bool {
    let name = name.strip_suffix("-value").unwrap_or(name);
    name.split(['-', '_', '.']).any(|word| CREDENTIAL_WORDS.contains(&word))
        || CREDENTIAL_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_their_names() {
        for name in ["proxy-authorization", "set-cookie", "x-api-key", "apikey", "x-amz-security-token"] {
            assert!(is_credential(name), "{name}");
        }
        assert!(["dpop", "x-passphrase", "x-token-value"].into_iter().all(is_credential));
        for name in ["content-type", "x-author", "x-token-count", "x-max-tokens", "traceparent"] {
            assert!(!is_credential(name), "{name}");
        }
    }

    #[test]
    fn any_request_comes_back_as_it_was_and_its_head_has_no_credential() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..500 {
            let bytes: Vec<u8> =
                (0..random.usize(..24)).map(|_| random.u8(32..)).filter(|&byte| byte != 127).collect();
            let request = http::Request::post("https://shop.test/a/submit?b=%22").version(Version::HTTP_2);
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
