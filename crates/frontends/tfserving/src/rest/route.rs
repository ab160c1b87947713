//! Reads `/v1/models/NAME[/versions/N|/labels/L][:VERB|/metadata]`.

use std::borrow::Cow;

use http::Method;
use infermux_engine::{Error, Result, VersionChoice};
use infermux_web::decode_path;

use crate::excerpt;

const PREFIX: &str = "/v1/models";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Predict,
    Classify,
    Regress,
    Status,
    Metadata,
}

const VERBS: [(&str, Action); 3] =
    [("predict", Action::Predict), ("classify", Action::Classify), ("regress", Action::Regress)];

#[derive(Debug, PartialEq, Eq)]
pub struct Route<'a> {
    pub model: Cow<'a, str>,
    pub version: VersionChoice,
    pub action: Action,
}

/// What follows `/v1/models` in a path that begins with it.
pub fn after_prefix(path: &str) -> Option<&str> {
    strip_word(path, PREFIX).filter(|rest| rest.is_empty() || rest.starts_with(['/', ':']))
}

impl<'a> Route<'a> {
    pub fn parse(method: &Method, path: &'a str) -> Result<Self> {
        let route = Self::of(path);
        let is_get = |route: &Self| matches!(route.action, Action::Status | Action::Metadata);
        let hint = match route {
            Some(route) if is_get(&route) && matches!(*method, Method::GET | Method::HEAD) => {
                return Ok(route);
            }
            Some(route) if !is_get(&route) && method == Method::POST => return Ok(route),
            Some(route) if is_get(&route) => {
                "status and metadata take GET; to infer, end the path with :predict".into()
            }
            Some(_) => "send it with POST".into(),
            None if path.trim_end_matches('/').eq_ignore_ascii_case(PREFIX) => {
                return Err(
                    Error::invalid("Missing model name in request").with_hint("ask for /v1/models/NAME")
                );
            }
            None => correction(path),
        };
        Err(Error::invalid(format!("Malformed request: {method} {}", excerpt(path))).with_hint(hint))
    }

    fn of(path: &'a str) -> Option<Self> {
        let (model, mut rest) = segment(strip_word(path, PREFIX)?.strip_prefix('/')?)?;
        let mut version = VersionChoice::Latest;
        if let Some(after) = strip_word(rest, "/versions/") {
            let digits;
            (digits, rest) =
                segment(after).filter(|(digits, _)| digits.bytes().all(|b| b.is_ascii_digit()))?;
            version = VersionChoice::Number(digits.parse().ok()?);
        } else if let Some(after) = strip_word(rest, "/labels/") {
            let label;
            (label, rest) = segment(after)?;
            version = VersionChoice::Label(decode_path(label).into());
        }
        let action = match rest.strip_prefix(':') {
            Some(word) => verb(word)?,
            None if rest.is_empty() => Action::Status,
            None => rest.eq_ignore_ascii_case("/metadata").then_some(Action::Metadata)?,
        };
        Some(Self { model: decode_path(model), version, action })
    }
}

fn correction(path: &str) -> String {
    let trimmed = path.trim_end_matches('/');
    let with_colon =
        trimmed.rsplit_once('/').map(|(start, word)| format!("{start}:{}", word.trim_start_matches(':')));
    let guesses = [Some(trimmed.to_owned()), with_colon, Some(trimmed.replace("/version/", "/versions/"))];
    match guesses.into_iter().flatten().find(|guess| Route::of(guess).is_some()) {
        Some(guess) => format!("did you mean {}?", excerpt(&guess)),
        None => "paths are /v1/models/NAME[/versions/NUMBER|/labels/LABEL], alone or followed by :predict, \
                 :classify, :regress or /metadata"
            .to_owned(),
    }
}

fn verb(word: &str) -> Option<Action> {
    VERBS.iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|&(_, action)| action)
}

/// A name that is not empty, and what follows it.
fn segment(text: &str) -> Option<(&str, &str)> {
    let end = text.bytes().position(|byte| matches!(byte, b'/' | b':')).unwrap_or(text.len());
    (end > 0).then(|| text.split_at(end))
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    text.split_at_checked(word.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(word))
        .map(|(_, rest)| rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn hint(method: Method, path: &str) -> String {
        Route::parse(&method, path).unwrap_err().hint().unwrap().to_owned()
    }

    #[test]
    fn names_are_decoded_after_matching() {
        let route = Route::parse(&Method::GET, "/V1/Models/a%3Apredict/versions/007").unwrap();
        let version = VersionChoice::Number(7);
        assert_eq!(route, Route { model: "a:predict".into(), version, action: Action::Status });
    }

    #[test]
    fn near_misses_are_corrected() {
        assert_eq!(hint(Method::POST, "/v1/models/m/predict"), "did you mean /v1/models/m:predict?");
        assert_eq!(hint(Method::GET, "/v1/models/m/"), "did you mean /v1/models/m?");
        assert_eq!(hint(Method::GET, "/v1/models/m/version/1"), "did you mean /v1/models/m/versions/1?");
        assert_eq!(hint(Method::GET, "/v1/models/m:predict"), "send it with POST");
        assert!(hint(Method::GET, "/v1/models/m/versions/99999999999999999999").starts_with("paths are"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_path_is_a_route_or_a_bad_request(parts in prop::collection::vec(0..9usize, 0..8)) {
            let words = ["/", ":", "m", "é", "/versions/", "/labels/", "1", "predict", "%ff"];
            let path: String = [PREFIX].into_iter().chain(parts.iter().map(|&part| words[part])).collect();
            match Route::parse(&Method::POST, &path) {
                Ok(route) => prop_assert!(!route.model.is_empty() && path.ends_with(":predict")),
                Err(error) => prop_assert!(error.hint().is_some()),
            }
        }
    }
}
