//! Tells the server's own pages from other sites' pages.
//!
//! A browser sends a simple POST to any address without asking first, but always with `Origin`. A
//! site can also point its own name at 127.0.0.1, which makes the server look like its origin. So
//! over loopback, a plain HTTP origin must be one that no site can own: an address, or `localhost`.

use std::net::IpAddr;

use http::header::HOST;
use http::{HeaderMap, Uri};
use infermux_service::Client;

pub fn is_own(origin: &str, uri: &Uri, headers: &HeaderMap, client: Client) -> bool {
    let Ok(origin) = origin.parse::<Uri>() else { return false };
    let (Some(scheme), Some(authority)) = (origin.scheme_str(), origin.authority()) else { return false };
    let host = uri.authority().map(|host| host.as_str()).or_else(|| headers.get(HOST)?.to_str().ok());
    // A proxy may have rewritten `Host`, and then only the browser knows.
    let is_same = match headers.get("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => host.is_some_and(|host| authority == host),
    };
    let is_loopback = client.address.is_some_and(|address| address.ip().to_canonical().is_loopback());
    is_same && (!is_loopback || scheme == "https" || cannot_be_rebound(authority.host()))
}

fn cannot_be_rebound(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case("localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(origin: &str, host: &str, peer: &str) -> bool {
        let headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
        let client = Client { address: peer.parse().ok(), ..Client::default() };
        is_own(origin, &Uri::default(), &headers, client)
    }

    #[test]
    fn over_loopback_only_a_name_that_no_site_can_own_is_believed() {
        for host in ["localhost:8000", "127.0.0.1:8000", "[::1]:8000", "app.localhost"] {
            assert!(passes(&format!("http://{host}"), host, "127.0.0.1:9"), "{host}");
        }
        for peer in ["127.0.0.1:9", "[::1]:9", "[::ffff:127.0.0.1]:9"] {
            assert!(!passes("http://localhost.site.test:8000", "localhost.site.test:8000", peer));
        }
        assert!(passes("https://models.test", "models.test", "127.0.0.1:9"));
        assert!(passes("http://models.test:8000", "models.test:8000", "10.0.0.1:9"));
    }

    #[test]
    fn another_port_or_no_origin_is_foreign() {
        for origin in ["http://localhost:3000", "null", "", "localhost:8000"] {
            assert!(!passes(origin, "localhost:8000", "10.0.0.1:9"), "{origin}");
        }
    }
}
