//! Recognises the headers and query parameters that must not be written to disk with a task.
//!
//! `docs/models/services.md` states the rule. Only the service knows what else is secret.

use infermux_web::decode_path;

const WORDS: [&str; 21] = [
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
    "sig",
    "signature",
];
const ENDINGS: [&str; 5] = ["key", "password", "secret", "sessionid", "token"];
const SCHEMES: [&str; 2] = ["basic ", "bearer "];

/// For a header.
pub fn is_credential(name: &str, value: &str) -> bool {
    is_secret_name(name) || is_secret_value(value)
}

/// For a query, or one `name=value` of it, still percent-encoded.
pub fn has_credential(query: &str) -> bool {
    // Decoded before it is split, so that the parameters of a URL inside a value count too.
    let query = decode_path(query).replace('+', " ");
    query.split(['?', '&', '#']).any(|parameter| match parameter.split_once('=') {
        Some((name, value)) => is_secret_name(name) || is_secret_text(value),
        None => is_secret_text(parameter),
    })
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let name = name.strip_suffix("-value").unwrap_or(&name);
    name.split(['-', '_', '.']).any(|word| WORDS.contains(&word))
        || ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// A header such as `Referer` or `X-Original-URI` may repeat a URL's query.
fn is_secret_value(value: &str) -> bool {
    is_secret_text(value) || value.split_once('?').is_some_and(|(_, query)| has_credential(query))
}

/// Whether it begins with an authorization scheme, holds a JSON Web Token, or is a URL with a password.
fn is_secret_text(text: &str) -> bool {
    let has_scheme =
        |scheme: &&str| text.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    let authority = text.split_once("://").and_then(|(_, rest)| rest.split(['/', '?']).next());
    SCHEMES.iter().any(has_scheme)
        || text.split_once("eyJ").is_some_and(|(_, rest)| rest.contains(".eyJ"))
        || authority.is_some_and(|it| it.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_known_by_their_names() {
        for name in ["proxy-authorization", "set-cookie", "x-api-key", "apikey", "x-amz-security-token"] {
            assert!(is_credential(name, ""), "{name}");
        }
        assert!(["dpop", "x-passphrase", "x-token-value"].into_iter().all(|name| is_credential(name, "")));
        for name in ["content-type", "x-author", "x-token-count", "x-max-tokens", "traceparent"] {
            assert!(!is_credential(name, ""), "{name}");
        }
    }

    #[test]
    fn credentials_are_known_by_their_values() {
        for value in
            ["Bearer a", "basic YQ==", "v1 eyJhbGci.eyJzdWIi.c2ln", "https://a:b@c.test/", "/a?b=1&Token=c"]
        {
            assert!(is_credential("x-shop", value), "{value}");
        }
        for value in ["", "é", "basically", "ann@shop.test", "https://shop.test/@ann?page=2"] {
            assert!(!is_credential("x-shop", value), "{value}");
        }
    }

    #[test]
    fn a_parameter_is_read_as_the_service_would_read_it() {
        for query in ["access%5Ftoken=a", "X-Amz-Signature=a", "a=Bearer+b", "to=https%3A%2F%2Fa%3Fsig%3Db"] {
            assert!(has_credential(query), "{query}");
        }
        for query in ["", "token", "max_tokens=5", "q=a+key", "%ff=%"] {
            assert!(!has_credential(query), "{query}");
        }
    }
}
