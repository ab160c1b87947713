//! The flags that every serving command has for traces and the request log.

use std::time::Duration;

use infermux_engine::units;

use crate::log::RequestLog;
use crate::sampler::Sampler;
use crate::settings::{Endpoint, Protocol, Tracing, fraction};

#[derive(clap::Args, Debug, Clone, Default)]
#[command(next_help_heading = "Traces and the request log")]
pub struct TelemetryFlags {
    /// Send OpenTelemetry traces to this collector, such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// What the collector speaks [default: http]
    #[arg(long, value_name = "PROTOCOL")]
    otlp_protocol: Option<Protocol>,

    /// The share of requests to trace, from 0 to 1, of those whose caller has not decided [default: 1]
    #[arg(long, value_name = "SHARE", value_parser = fraction)]
    trace_sample_rate: Option<f64>,

    /// The share of requests to log, from 0 to 1
    #[arg(long, value_name = "SHARE", value_parser = fraction)]
    request_log_rate: Option<f64>,

    /// Log every request that fails, or whose client leaves
    #[arg(long)]
    request_log_errors: bool,

    /// Log every request that takes this long, such as 250ms
    #[arg(long, value_name = "TIME", value_parser = units::latency)]
    request_log_slow: Option<Duration>,
}

impl TelemetryFlags {
    pub(crate) fn tracing(&self) -> Tracing {
        Tracing {
            endpoint: self.otlp_endpoint.as_deref().map(|url| Endpoint::new("--otlp-endpoint", url)),
            protocol: self.otlp_protocol,
            sampler: self.trace_sample_rate.map(Sampler::parent_or),
            ..Tracing::default()
        }
    }

    pub(crate) fn request_log(&self) -> Option<RequestLog> {
        let (rate, errors, slow) = (self.request_log_rate, self.request_log_errors, self.request_log_slow);
        let log = RequestLog { rate: rate.unwrap_or(0.0), errors, slow, ..RequestLog::default() };
        (rate.is_some() || errors || slow.is_some()).then_some(log)
    }
}
