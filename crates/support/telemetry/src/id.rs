//! The `X-Request-Id` by which a client, a proxy and the log identify one request.

use http::{HeaderMap, HeaderName, HeaderValue};

const NAME: HeaderName = HeaderName::from_static("x-request-id");
const MAX_LENGTH: usize = 128;

/// Holds no character that is special in a log line, a page or a shell.
#[derive(Debug, Clone)]
pub struct RequestId(HeaderValue);

impl RequestId {
    /// The client's id, if it is safe to repeat, or else 64 random bits.
    pub fn of(headers: &HeaderMap) -> Self {
        let given = headers.get(NAME).map(HeaderValue::as_bytes).filter(|id| is_safe(id));
        // Copied, as the original would keep its connection's buffer from being used again.
        let value = match given {
            Some(id) => HeaderValue::from_bytes(id),
            None => HeaderValue::from_bytes(&hex(fastrand::u64(..))),
        };
        Self(value.unwrap_or(const { HeaderValue::from_static("") }))
    }

    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    /// Adds it to an answer, unless a service's own code has given one.
    pub fn stamp(mut self, headers: &mut HeaderMap) {
        // Keeps values that never recur from pushing useful ones out of HTTP/2's header table.
        self.0.set_sensitive(true);
        if let Ok(entry) = headers.try_entry(NAME) {
            let _ = entry.or_try_insert(self.0);
        }
    }
}

fn is_safe(id: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:/+=@".contains(byte);
    (1..=MAX_LENGTH).contains(&id.len()) && id.iter().all(is_plain)
}

fn hex(bits: u64) -> [u8; 16] {
    std::array::from_fn(|place| b"0123456789abcdef"[(bits >> (4 * place)) as usize % 16])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id_for(given: &[u8]) -> String {
        let headers = HeaderMap::from_iter([(NAME, HeaderValue::from_bytes(given).unwrap())]);
        RequestId::of(&headers).as_str().to_owned()
    }

    #[test]
    fn only_a_plain_and_short_id_is_repeated() {
        for kept in ["7", "f81d4fae-7dec-11d0-a765-00a0c91e6bf6", "Root=1-67/a+b", &"a".repeat(128)] {
            assert_eq!(id_for(kept.as_bytes()), kept);
        }
        for replaced in [&b""[..], b"a b", b"\"", b"<b>", b"$(x)", b"\xff", b"a\tb", &[b'a'; 129]] {
            let id = id_for(replaced);
            assert!(id.len() == 16 && u64::from_str_radix(&id, 16).is_ok(), "{id}");
        }
    }
}
