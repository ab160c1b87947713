//! Tells the server's own pages from other sites' pages.
//!
//! A browser sends a simple POST to any address without asking first, but always with `Origin`. A
//! GET for an image, a script or a frame has none, and is known by `Sec-Fetch-Site`.

use std::borrow::Cow;

use http::header::{ORIGIN, REFERER};
use http::{HeaderMap, HeaderName, Method, Uri};
use infermux_engine::{Code, Error};
use infermux_web::Client;

use super::hosts::{self, Hosts};

static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_DESTINATION: HeaderName = HeaderName::from_static("sec-fetch-dest");

/// The origin of a page that has none, or hides it.
const OPAQUE: &str = "null";

/// The origin of the page that made a request. A link that is followed counts as its user's request.
pub fn of<'a>(method: &Method, headers: &'a HeaderMap) -> Option<Cow<'a, str>> {
    if let Some(origin) = headers.get(ORIGIN) {
        return Some(origin.to_str().unwrap_or(OPAQUE).into());
    }
    let is_embedded = matches!(*method, Method::GET | Method::HEAD)
        && headers.get(&FETCH_SITE).is_some_and(|site| site == "cross-site" || site == "same-site")
        && headers.get(&FETCH_DESTINATION).is_none_or(|destination| destination != "document");
    is_embedded.then(|| {
        let referrer = headers.get(REFERER).and_then(|it| url::Url::parse(it.to_str().ok()?).ok());
        referrer.map_or(OPAQUE.into(), |url| url.origin().ascii_serialization().into())
    })
}

/// Whether the page was loaded from this server.
pub fn is_own(origin: &str, uri: &Uri, headers: &HeaderMap) -> bool {
    // A proxy may have rewritten `Host`, and then only the browser knows.
    match headers.get(&FETCH_SITE) {
        Some(site) => site == "same-origin",
        None => (origin.split_once("://"))
            .is_some_and(|(_, page)| page.as_bytes().eq_ignore_ascii_case(hosts::authority(uri, headers))),
    }
}

/// The name of a page that may be the server's own only because its site pointed that name at
/// loopback. On a listener on every address, this guards the requests that have an `Origin`.
pub fn rebound_name<'a>(origin: &'a str, client: Client, hosts: &Hosts) -> Option<&'a [u8]> {
    let name = hosts::name(origin.strip_prefix("http://")?.as_bytes());
    let is_loopback = client.address.is_some_and(|address| address.ip().to_canonical().is_loopback());
    (is_loopback && !hosts.knows(name)).then_some(name)
}

pub fn refusal(origin: &str, is_admin: bool) -> Error {
    let (what, star) = if is_admin { ("an admin route", "; * does not count") } else { ("this route", "") };
    let message = format!("this server has no API keys, so a page from '{origin:.256}' may not use {what}");
    Error::new(Code::PermissionDenied, message)
        .with_hint(format!("if the page is yours, name its origin in --cors-origin{star}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(fields: &[(&'static str, &str)]) -> HeaderMap {
        fields.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn another_port_or_no_origin_is_foreign() {
        let is_own = |origin| is_own(origin, &Uri::default(), &headers(&[("host", "localhost:8000")]));
        assert!(is_own("http://localhost:8000"));
        for origin in ["http://localhost:3000", "http://localhost", "null", "", "localhost:8000"] {
            assert!(!is_own(origin), "{origin}");
        }
    }

    #[test]
    fn only_plain_http_over_loopback_can_have_been_rebound() {
        let is_suspect = |origin, peer: &str| {
            let client = Client { address: peer.parse().ok(), ..Client::default() };
            rebound_name(origin, client, &Hosts::default()).is_some()
        };
        for peer in ["127.0.0.1:9", "[::1]:9", "[::ffff:127.0.0.1]:9"] {
            assert!(is_suspect("http://localhost.site.test:8000", peer));
            assert!(!is_suspect("http://[::1]:8000", peer) && !is_suspect("https://models.test", peer));
        }
        assert!(!is_suspect("http://models.test:8000", "10.0.0.1:9"));
    }

    #[test]
    fn what_another_site_embeds_is_that_sites_request_and_a_link_is_not() {
        let of = |destination, referrer| {
            let fields =
                [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", destination), ("referer", referrer)];
            of(&Method::GET, &headers(&fields)).map(Cow::into_owned)
        };
        assert_eq!(of("image", "https://site.test/page").as_deref(), Some("https://site.test"));
        assert_eq!(of("iframe", "").as_deref(), Some("null"));
        assert_eq!(of("document", "https://site.test/"), None);
    }
}
