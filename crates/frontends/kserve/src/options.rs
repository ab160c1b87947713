//! What the command line says about this front end.

use std::str::FromStr;
use std::sync::Arc;

use infermux_engine::{Error, Result};
use infermux_web::DEFAULT_BODY_LIMIT;
use regex::{Regex, RegexBuilder};

use crate::{LogControl, TraceSettings};

#[derive(Clone)]
pub struct Options {
    /// The `name` in the server's metadata: Triton's `--id`.
    pub server_name: String,
    pub http: ProtocolOptions,
    pub grpc: ProtocolOptions,
    /// Set under `tritonserver`: uses Triton's statuses and empty answers to probes, where the defaults
    /// differ.
    pub is_drop_in: bool,
    /// Writes FP32 in JSON with a double's digits, as Triton does, and not with the fewest.
    pub widen_floats: bool,
    /// Any `--grpc-infer-response-compression-level` but `none`.
    pub compress_grpc_answers: bool,
    /// `--allow-client-shm`
    pub allow_shared_memory: bool,
    pub trace: TraceSettings,
    /// Without it, the log settings can be neither read nor changed.
    pub logging: Option<Arc<dyn LogControl>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            server_name: "infermux".to_owned(),
            http: ProtocolOptions::default(),
            grpc: ProtocolOptions::default(),
            is_drop_in: false,
            widen_floats: false,
            compress_grpc_answers: false,
            allow_shared_memory: false,
            trace: TraceSettings::default(),
            logging: None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct ProtocolOptions {
    /// The most bytes in a body or message, before and after inflation.
    pub max_request_bytes: usize,
    /// Headers whose names match reach the model as parameters.
    pub forwarded_headers: Option<HeaderPattern>,
}

impl Default for ProtocolOptions {
    fn default() -> Self {
        Self { max_request_bytes: DEFAULT_BODY_LIMIT, forwarded_headers: None }
    }
}

/// The value of `--http-header-forward-pattern` or `--grpc-header-forward-pattern`. It may match any part of
/// a name.
#[derive(Debug, Clone)]
pub struct HeaderPattern(pub(crate) Regex);

impl FromStr for HeaderPattern {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self> {
        let regex = RegexBuilder::new(pattern).case_insensitive(true).build();
        regex.map(Self).map_err(|cause| Error::invalid(format!("not a regular expression: {cause}")))
    }
}
