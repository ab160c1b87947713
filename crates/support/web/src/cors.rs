//! Cross-origin requests, answered as Starlette's middleware answers them.

use http::header::{self, HeaderName};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
pub use infermux_engine::service::CorsSettings;
use regex::Regex;

const ALL_METHODS: &str = "DELETE, GET, HEAD, OPTIONS, PATCH, POST, PUT";
const SAFE_HEADERS: [&str; 4] = ["Accept", "Accept-Language", "Content-Language", "Content-Type"];

pub struct Cors {
    settings: CorsSettings,
    pattern: Option<Regex>,
}

fn has(list: &[String], wanted: &str) -> bool {
    list.iter().any(|each| each == "*" || each.eq_ignore_ascii_case(wanted))
}

fn put(headers: &mut HeaderMap, name: HeaderName, value: &str) {
    if let (false, Ok(value)) = (value.is_empty(), HeaderValue::from_str(value)) {
        headers.insert(name, value);
    }
}

impl Cors {
    pub fn new(mut settings: CorsSettings) -> Self {
        let pattern = settings.origin_pattern.as_ref().and_then(|pattern| {
            Regex::new(&format!("^(?:{pattern})$"))
                .inspect_err(|error| {
                    tracing::error!("`access_control_allow_origin_regex` allows no origin: {error}")
                })
                .ok()
        });
        settings.headers.splice(..0, SAFE_HEADERS.map(String::from));
        Self { settings, pattern }
    }

    pub fn allows(&self, origin: &str) -> bool {
        has(&self.settings.origins, origin)
            || self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(origin))
    }

    /// The answer to a preflight request, if this is one.
    pub fn preflight(&self, method: &Method, request: &HeaderMap) -> Option<http::Response<String>> {
        let text = |name| request.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let origin = text(header::ORIGIN).filter(|_| method == Method::OPTIONS)?;
        let wanted_method = text(header::ACCESS_CONTROL_REQUEST_METHOD)?;
        let wanted_headers = text(header::ACCESS_CONTROL_REQUEST_HEADERS).unwrap_or_default();
        let settings = &self.settings;
        let mut names = wanted_headers.split(',').map(str::trim).filter(|name| !name.is_empty());
        let checks = [
            ("origin", self.allows(origin)),
            ("method", has(&settings.methods, wanted_method)),
            ("headers", names.all(|name| has(&settings.headers, name))),
        ];
        let refused: Vec<_> =
            checks.iter().filter(|(_, is_allowed)| !is_allowed).map(|(what, _)| *what).collect();
        let (status, text) = match refused[..] {
            [] => (StatusCode::OK, "OK".to_owned()),
            _ => (StatusCode::BAD_REQUEST, format!("Disallowed CORS {}", refused.join(", "))),
        };
        let mut answer = http::Response::new(text);
        *answer.status_mut() = status;
        let listed =
            |list: &[String], all: &str| if has(list, "*") { all.to_owned() } else { list.join(", ") };
        let headers = answer.headers_mut();
        put(headers, header::CONTENT_TYPE, "text/plain; charset=utf-8");
        put(headers, header::ACCESS_CONTROL_ALLOW_METHODS, &listed(&settings.methods, ALL_METHODS));
        put(headers, header::ACCESS_CONTROL_ALLOW_HEADERS, &listed(&settings.headers, wanted_headers));
        put(headers, header::ACCESS_CONTROL_MAX_AGE, &settings.max_age.to_string());
        Some(answer)
    }

    /// Adds what lets a page of `origin` read the response.
    pub fn permit(&self, origin: &HeaderValue, response: &mut HeaderMap) {
        let settings = &self.settings;
        if has(&settings.origins, "*") && !settings.credentials {
            put(response, header::ACCESS_CONTROL_ALLOW_ORIGIN, "*");
        } else {
            response.append(header::VARY, HeaderValue::from_static("Origin"));
            if origin.to_str().is_ok_and(|origin| self.allows(origin)) {
                response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            }
        }
        put(
            response,
            header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
            if settings.credentials { "true" } else { "" },
        );
        put(response, header::ACCESS_CONTROL_EXPOSE_HEADERS, &settings.exposed.join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_must_match_the_whole_origin() {
        let origin_pattern = Some(r"https://\w+\.example|https://other".into());
        let cors = Cors::new(CorsSettings { origin_pattern, ..Default::default() });
        assert!(cors.allows("https://app.example"));
        assert!(!cors.allows("https://app.example.test") && !cors.allows("https://other.test"));
    }
}
