//! The names by which a server without keys may be called over loopback.
//!
//! A site can point its own name at 127.0.0.1 (DNS rebinding), and its pages then read the server
//! as their own origin. Their requests differ from others only in that name, which is in `Host`.

use std::ffi::CStr;
use std::sync::OnceLock;

use http::header::{ACCEPT_LANGUAGE, HOST};
use http::{HeaderMap, Method, Uri};
use infermux_engine::{Code, Error};

/// Which of a connection's requests must use a known name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum HostCheck {
    /// The listener is on a loopback address.
    All,
    /// The listener is on every address, and this connection came to a loopback one. A proxy on the same
    /// machine connects there too, and passes on names that the server cannot know.
    Browsers,
    None,
}

impl HostCheck {
    pub fn covers(self, method: &Method, headers: &HeaderMap) -> bool {
        self == Self::All || (self == Self::Browsers && may_be_rebound_read(method, headers))
    }
}

/// A page's other methods carry `Origin`, which has a check of its own. Its GET to its own origin has no
/// `Origin`, and over plain HTTP no `Sec-Fetch-*` either. It does have `Accept-Language`, which a script can
/// change but not remove. Node's `fetch` and browsers over HTTPS send that too, but with `Sec-Fetch-Mode`,
/// which a script cannot add.
fn may_be_rebound_read(method: &Method, headers: &HeaderMap) -> bool {
    matches!(*method, Method::GET | Method::HEAD)
        && headers.contains_key(ACCEPT_LANGUAGE)
        && !headers.contains_key("sec-fetch-mode")
}

/// Addresses and `localhost` are always known, since no site can own them.
#[derive(Default)]
pub struct Hosts {
    /// Each is a name, `*`, or `*.` and a domain.
    patterns: Vec<String>,
    /// The listeners' own host names. They are set late, since a service may choose its host as it loads.
    of_listeners: OnceLock<Vec<String>>,
}

impl Hosts {
    /// This machine's name, and `allowed`.
    pub fn new(mut allowed: Vec<String>) -> Self {
        if let Some(name) = machine_name() {
            allowed.extend(name.split_once('.').map(|(short, _)| short.to_owned()));
            allowed.push(name);
        }
        Self { patterns: allowed, of_listeners: OnceLock::new() }
    }

    pub fn add_listeners(&self, names: Vec<String>) {
        if !names.is_empty() {
            self.of_listeners.get_or_init(|| names);
        }
    }

    /// `name` has no port.
    pub fn knows(&self, name: &[u8]) -> bool {
        // A browser reads any name of digits and dots as an address, and never looks it up.
        let is_address =
            name.starts_with(b"[") || name.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
        let matches = |pattern: &str| match pattern.strip_prefix('*') {
            Some(end) => (name.len().checked_sub(end.len()))
                .is_some_and(|start| name[start..].eq_ignore_ascii_case(end.as_bytes())),
            None => name.eq_ignore_ascii_case(pattern.as_bytes()),
        };
        is_address
            || matches("localhost")
            || matches("*.localhost")
            || self.patterns.iter().chain(self.of_listeners.get().into_iter().flatten()).any(|it| matches(it))
    }
}

/// `:authority`, or else `Host`. It is empty if a request has neither, which no browser's does.
pub fn authority<'a>(uri: &'a Uri, headers: &'a HeaderMap) -> &'a [u8] {
    match uri.authority() {
        Some(authority) => authority.as_str().as_bytes(),
        None => headers.get(HOST).map_or(&[], |host| host.as_bytes()),
    }
}

/// An authority without its port or a last dot.
pub fn name(authority: &[u8]) -> &[u8] {
    let digits = authority.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let name = authority[..authority.len() - digits].strip_suffix(b":").unwrap_or(authority);
    name.strip_suffix(b".").unwrap_or(name)
}

pub fn refusal(name: &[u8]) -> Error {
    let name = String::from_utf8_lossy(name);
    let message = format!("this server has no API keys, and is not known by the host name '{name:.256}'");
    Error::new(Code::PermissionDenied, message)
        .with_hint("if the name is yours, as behind a proxy, list it in --allow-host")
}

/// Reads a value of `--allow-host`. A port is dropped, since a name is trusted on every one.
pub fn pattern(text: &str) -> Result<String, String> {
    if text == "*" {
        return Ok(text.into());
    }
    let (star, rest) = text.strip_prefix("*.").map_or(("", text), |rest| ("*.", rest));
    let rest = String::from_utf8_lossy(name(rest.as_bytes()));
    match url::Host::parse(&rest) {
        Ok(host) if !rest.contains('*') => Ok(format!("{star}{host}")),
        _ => Err("write it like models.example or *.example, with no scheme or path; or * alone".into()),
    }
}

#[allow(unsafe_code)]
fn machine_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the buffer's length, which it is given.
    let status = unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    let name = CStr::from_bytes_until_nul(&name).ok().filter(|_| status == 0)?;
    name.to_str().ok().map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knows(allowed: &[&str], authority: &str) -> bool {
        let patterns = allowed.iter().map(|text| pattern(text).unwrap()).collect();
        Hosts { patterns, ..Hosts::default() }.knows(name(authority.as_bytes()))
    }

    #[test]
    fn only_what_no_site_can_own_is_known_by_default() {
        for host in ["", "127.0.0.1:8000", "10.0.0.1", "[::1]", "[::1]:80", "LocalHost.:80", "a.localhost"] {
            assert!(knows(&[], host), "{host}");
        }
        for host in
            ["a.test", "localhost.a.test:80", "127.0.0.1.a.test", "notlocalhost", "localhost:1@a.test"]
        {
            assert!(!knows(&[], host), "{host}");
        }
    }

    #[test]
    fn a_pattern_matches_whole_labels_in_any_case_and_on_any_port() {
        let allowed = ["Models.Test:8000", "*.team.test", "bücher.test"];
        for host in ["models.test", "MODELS.test.:1", "a.b.team.test", "xn--bcher-kva.test"] {
            assert!(knows(&allowed, host), "{host}");
        }
        for host in ["a.models.test", "models.test.a", "team.test", "steam.test"] {
            assert!(!knows(&allowed, host) && knows(&["*"], host), "{host}");
        }
        for text in ["", "*.", "*team.test", "a.*.test", "http://a.test", "a.test/b", "a b"] {
            assert!(pattern(text).is_err(), "{text}");
        }
    }

    #[test]
    fn no_name_under_a_sites_domain_is_known() {
        let mut random = fastrand::Rng::with_seed(12);
        let parts = ["localhost", "127.0.0.1", "team.test", ".", "-", "0", "é"];
        for _ in 0..2000 {
            let start: String = (0..random.usize(..5)).map(|_| random.choice(parts).unwrap()).collect();
            let end = random.choice(["", ".", ":", ":8000", ".:8000"]).unwrap();
            assert!(!knows(&["*.team.test"], &format!("{start}.site.test{end}")), "{start} {end}");
        }
    }
}
