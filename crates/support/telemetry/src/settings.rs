//! Where traces go and which are taken, as flags, Triton's settings and `OTEL_*` variables say it.
//!
//! The OpenTelemetry libraries read the variables for headers, timeouts, batches and the resource.

use std::path::PathBuf;
use std::time::Duration;

use infermux_engine::{Error, Result};
use regex::RegexSet;
use url::Url;

use crate::export::Tracer;
use crate::sampler::Sampler;

const HTTP_PATH: &str = "/v1/traces";

#[derive(clap::ValueEnum, serde::Deserialize, Debug, Clone, Copy, Default, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    #[default]
    Http,
    Grpc,
}

/// A field is `None` or empty if its source does not set it.
#[derive(Debug, Clone, Default)]
pub struct Tracing {
    pub(crate) endpoint: Option<Endpoint>,
    pub(crate) protocol: Option<Protocol>,
    pub(crate) sampler: Option<Sampler>,
    pub(crate) details: Details,
}

/// Settings that have no flag. They come from Triton's or BentoML's settings, or from the environment.
#[derive(Debug, Clone, Default)]
pub(crate) struct Details {
    /// How many traces to begin, of those that no caller asked for.
    pub count: Option<u64>,
    pub excluded: Option<RegexSet>,
    /// `OTEL_SERVICE_NAME` overrides it.
    pub service_name: Option<String>,
    pub resource: Vec<(String, String)>,
    pub headers: Vec<(String, String)>,
    pub authorities: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub queue_size: Option<usize>,
    pub batch_size: Option<usize>,
    pub delay: Option<Duration>,
}

#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    /// Errors name this, and never the URL, which may hold a password.
    pub origin: &'static str,
    text: String,
    /// Whether the path for traces goes after whatever path it has.
    is_base: bool,
}

impl Endpoint {
    pub fn new(origin: &'static str, text: &str) -> Self {
        Self { origin, text: text.trim().to_owned(), is_base: false }
    }

    /// For a URL that may be only a host and a port.
    pub fn with_scheme(mut self, is_plain: bool) -> Self {
        if !self.text.contains("://") {
            self.text.insert_str(0, if is_plain { "http://" } else { "https://" });
        }
        self
    }

    pub fn url(&self, protocol: Protocol) -> Result<Url> {
        let url = Url::parse(&self.text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            Error::invalid(format!("{} is not an http:// or https:// URL", self.origin))
                .with_hint("write it like http://collector:4318, or with port 4317 for gRPC")
        })?;
        if protocol == Protocol::Http && (self.is_base || url.path() == "/") {
            url.set_path(&format!("{}{HTTP_PATH}", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }
}

impl Tracing {
    /// From `--trace-config mode=opentelemetry`: the share of requests and how many to trace, and
    /// each `opentelemetry,KEY=VALUE`.
    pub fn from_triton(rate: f64, count: Option<u64>, settings: &[(String, String)]) -> Result<Self> {
        let mut url = "localhost:4318";
        let service_name = Some("triton-inference-server".to_owned());
        let mut details = Details { count, service_name, ..Details::default() };
        for (key, value) in settings {
            let wrong = |why| Error::invalid(format!("--trace-config opentelemetry,{key}: {why}"));
            let number = || value.parse::<usize>().map_err(|_| wrong("it must be a whole number"));
            match key.as_str() {
                "url" => url = value,
                "resource" => {
                    let (name, text) = value.split_once('=').ok_or_else(|| wrong("write it as KEY=VALUE"))?;
                    details.resource.push((name.to_owned(), text.to_owned()));
                }
                "bsp_max_queue_size" => details.queue_size = Some(number()?),
                "bsp_max_export_batch_size" => details.batch_size = Some(number()?),
                "bsp_schedule_delay" => details.delay = Some(Duration::from_millis(number()? as u64)),
                _ => {
                    return Err(wrong("there is no such setting").with_hint(
                        "the keys are url, resource, bsp_max_queue_size, bsp_max_export_batch_size and \
                         bsp_schedule_delay",
                    ));
                }
            }
        }
        let endpoint = Some(Endpoint::new("--trace-config opentelemetry,url", url).with_scheme(true));
        Ok(Self {
            endpoint,
            protocol: Some(Protocol::Http),
            sampler: Some(Sampler::parent_or(rate)),
            details,
        })
    }

    /// Fills the gaps from `other`. Its protocol goes only with its endpoint.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            protocol: self.protocol.or(other.protocol.filter(|_| self.endpoint.is_none())),
            endpoint: self.endpoint.or(other.endpoint),
            sampler: self.sampler.or(other.sampler),
            details: other.details,
        }
    }

    /// `None` if no collector is named.
    pub(crate) fn start(self) -> Result<Option<Tracer>> {
        let is_asked_for = self.endpoint.is_some();
        match self.start_in_environment() {
            // The variables may have been meant for Python code, or for every pod of a cluster.
            Err(error) if !is_asked_for => {
                tracing::error!("no traces will be sent: {error}");
                Ok(None)
            }
            started => started,
        }
    }

    fn start_in_environment(self) -> Result<Option<Tracer>> {
        let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let exporters = variable("OTEL_TRACES_EXPORTER").map(|names| names.to_ascii_lowercase());
        let is_wanted = exporters.is_none_or(|names| names.split(',').any(|name| name.trim() == "otlp"));
        let endpoint = self.endpoint.or_else(|| endpoint_variable().filter(|_| is_wanted));
        let Some(endpoint) = endpoint.filter(|_| !is_disabled) else {
            if is_disabled && is_wanted {
                tracing::info!("OTEL_SDK_DISABLED turns traces off");
            } else if self.sampler.is_some() || self.protocol.is_some() {
                tracing::warn!("no traces will be sent, as no collector is named; pass --otlp-endpoint");
            }
            return Ok(None);
        };
        if let Some(name) = otlp_variable("COMPRESSION").filter(|it| !it.eq_ignore_ascii_case("none")) {
            tracing::warn!("OTEL_EXPORTER_OTLP_COMPRESSION={name:.40} has no effect: spans go uncompressed");
        }
        let protocol = self.protocol.map_or_else(protocol_variable, Ok)?;
        let sampler = self.sampler.unwrap_or_else(sampler_variable);
        Tracer::start(&endpoint.url(protocol)?, protocol, sampler, self.details).map(Some)
    }
}

pub(crate) fn fraction(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (0.0..=1.0).contains(number));
    number.ok_or_else(|| "it must be from 0 to 1, such as 0.01 for one request in a hundred".to_owned())
}

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The exporter's variable for traces, or else the one for all signals.
pub(crate) fn otlp_variable(name: &str) -> Option<String> {
    ["TRACES_", ""].iter().find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
}

fn endpoint_variable() -> Option<Endpoint> {
    let read = |name, is_base| Some(Endpoint { is_base, ..Endpoint::new(name, &variable(name)?) });
    let endpoint = read("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", false)
        .or_else(|| read("OTEL_EXPORTER_OTLP_ENDPOINT", true));
    let is_plain = otlp_variable("INSECURE").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    endpoint.map(|endpoint| endpoint.with_scheme(is_plain))
}

fn protocol_variable() -> Result<Protocol> {
    match otlp_variable("PROTOCOL").map(|name| name.to_ascii_lowercase()).as_deref() {
        None | Some("http/protobuf") => Ok(Protocol::Http),
        Some("grpc") => Ok(Protocol::Grpc),
        Some(other) => Err(Error::invalid(format!("OTEL_EXPORTER_OTLP_PROTOCOL cannot be '{other:.40}'"))
            .with_hint("use http/protobuf or grpc")),
    }
}

/// As OpenTelemetry specifies, a value that cannot be used counts as unset.
fn sampler_variable() -> Sampler {
    let default = Sampler::parent_or(1.0);
    let Some(name) = variable("OTEL_TRACES_SAMPLER") else { return default };
    let name = name.to_ascii_lowercase();
    let rate = variable("OTEL_TRACES_SAMPLER_ARG").filter(|_| name.ends_with("ratio"));
    let rate = rate.map_or(Ok(1.0), |rate| fraction(&rate)).unwrap_or_else(|why| {
        tracing::warn!("OTEL_TRACES_SAMPLER_ARG is taken as 1: {why}");
        1.0
    });
    Sampler::named(&name, rate).unwrap_or_else(|| {
        tracing::warn!(
            "OTEL_TRACES_SAMPLER={name:.40} is taken as parentbased_always_on; use always_on, always_off or \
             traceidratio, each with or without parentbased_ before it"
        );
        default
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_for_traces_is_added_only_where_it_is_missing() {
        let url = |text, is_base, protocol| {
            Endpoint { is_base, ..Endpoint::new("it", text) }.url(protocol).map(String::from)
        };
        assert_eq!(url("http://c:1", false, Protocol::Http).unwrap(), "http://c:1/v1/traces");
        assert_eq!(url("HTTPS://c/own", false, Protocol::Http).unwrap(), "https://c/own");
        assert_eq!(url("http://c/otlp/", true, Protocol::Http).unwrap(), "http://c/otlp/v1/traces");
        assert_eq!(url("http://c:1", true, Protocol::Grpc).unwrap(), "http://c:1/");
        let error = url("ftp://me:secret@c", false, Protocol::Http).unwrap_err();
        assert!(!error.to_string().contains("secret"));
    }
}
