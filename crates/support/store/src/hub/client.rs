//! Requests to the hub: its token, which may be stale, and its limit on a caller's rate.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::RANGE;
use http::{HeaderMap, StatusCode};
use infermux_model::{Error, Result};
use reqwest::Response;
use url::Url;

use crate::credentials::Environment;
use crate::source::CONNECT_TIMEOUT;
use crate::{faults, outage};

pub const NETWORK_ADVICE: &str = "check the network and HF_ENDPOINT";
const ADVICE: &str = "check the name; a private or gated model needs HF_TOKEN";
const STALE_ADVICE: &str =
    "check the name, and renew HF_TOKEN or run `hf auth login`: the hub refuses the token";
/// Further tries after a 429.
const WAITS_FOR_LIMIT: u32 = 3;
/// In all, for one request. The hub counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(360);

pub struct Client {
    http: reqwest::Client,
    token: Option<String>,
    /// The hub has refused the token, and answered without it.
    is_stale: AtomicBool,
}

impl Client {
    pub fn new(environment: &Environment, read_timeout: Duration) -> Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("infermux/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(read_timeout);
        Ok(Self { http: http.build().map_err(network)?, token: token(environment), is_stale: false.into() })
    }

    pub async fn get(&self, url: &Url, range: Option<&Range<u64>>) -> Result<Response> {
        let token = self.token.as_deref().filter(|_| !self.is_stale.load(Ordering::Relaxed));
        let mut response = self.send(url, range, token).await?;
        if token.is_some() && response.status() == StatusCode::UNAUTHORIZED {
            let unsigned = self.send(url, range, None).await?;
            // A private model is hidden from a stranger, which must not read as its being gone.
            if unsigned.status() != StatusCode::NOT_FOUND {
                response = unsigned;
            }
            if response.status().is_success() && !self.is_stale.swap(true, Ordering::Relaxed) {
                tracing::warn!(
                    "the hub refuses the token, so the model is read without it; hint: renew HF_TOKEN"
                );
            }
        }
        let code = response.headers().get("x-error-code").and_then(|code| code.to_str().ok());
        match response.status() {
            StatusCode::OK if range.is_some() => Err(Error::invalid("the hub does not serve parts of files")),
            status if status.is_success() => Ok(response),
            status => {
                let is_refused = status == StatusCode::UNAUTHORIZED && self.token.is_some();
                let advice = if is_refused { STALE_ADVICE } else { ADVICE };
                Err(faults::refusal(status, code.filter(|code| code.len() < 64), advice))
            }
        }
    }

    /// Waits out the hub's limit.
    async fn send(&self, url: &Url, range: Option<&Range<u64>>, token: Option<&str>) -> Result<Response> {
        let (mut waits, mut waited) = (0, Duration::ZERO);
        loop {
            // The client drops the token when it is redirected to another host.
            let mut request = self.http.get(url.clone());
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            if let Some(range) = range {
                request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            let response = request.send().await.map_err(network)?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS {
                return Ok(response);
            }
            waits += 1;
            let pause = wait_asked(response.headers()).unwrap_or_else(|| outage::pause(waits));
            waited += pause;
            if waits > WAITS_FOR_LIMIT || waited > LONGEST_WAIT {
                return Ok(response);
            }
            tracing::warn!(seconds = pause.as_secs(), "waiting, since the hub limits the rate of requests");
            tokio::time::sleep(pause).await;
        }
    }
}

/// `RateLimit: "api";r=0;t=55` comes with every answer, so it counts only when no request remains.
fn wait_asked(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let field = |name: &str| {
        let mut fields = text("ratelimit")?.split([';', ',']).filter_map(|field| field.split_once('='));
        fields.find(|(key, _)| key.trim() == name)?.1.trim().parse::<u32>().ok()
    };
    let reset = field("t").filter(|_| field("r") == Some(0));
    let seconds = reset.or_else(|| text("retry-after")?.trim().parse().ok())?;
    // The hub rounds down.
    Some(Duration::from_secs(u64::from(seconds) + 1))
}

/// From the variable, or else where the hub's own tools keep it after a login.
fn token(environment: &Environment) -> Option<String> {
    let stored = || {
        let path = |name, rest| environment.get(name).map(|folder| PathBuf::from(folder).join(rest));
        let file = (environment.get("HF_TOKEN_PATH").map(PathBuf::from))
            .or_else(|| path("HF_HOME", "token"))
            .or_else(|| path("XDG_CACHE_HOME", "huggingface/token"))
            .or_else(|| path("HOME", ".cache/huggingface/token"));
        Some(std::fs::read_to_string(file?).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
    };
    environment.first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).map(String::from).or_else(stored)
}

/// A redirect's URL is signed.
pub fn network(error: reqwest::Error) -> Error {
    faults::of(&error.without_url(), NETWORK_ADVICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_for_the_window_only_if_that_is_used_up() {
        let asked = |headers: &[(&str, &str)]| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            wait_asked(&headers.collect()).map(|pause| pause.as_secs())
        };
        assert_eq!(asked(&[("ratelimit", "\"api\"; r=0; t=55"), ("retry-after", "3")]), Some(56));
        assert_eq!(asked(&[("ratelimit", "\"api\";r=9;t=55"), ("retry-after", "3")]), Some(4));
        assert_eq!(
            asked(&[("ratelimit", "r=0;t=-1"), ("retry-after", "Fri, 01 Jan 2027 00:00:00 GMT")]),
            None
        );
    }
}
