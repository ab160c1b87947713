//! The flags of Triton's that have an effect here, with Triton's defaults.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValue};
use clap::{Arg, ArgAction};
use infermux_kserve::HeaderPattern;

use super::inert::InertFlags;
use crate::commands::platforms::PlatformFlags;
use crate::commands::protection::ProtectionFlags;
use crate::commands::shared::{self, ControlMode, SharedFlags};
use crate::runtimes::RuntimeFlags;
use crate::units;

// Triton's parser takes any unambiguous start of a flag's name, and scripts rely on it.
#[derive(clap::Args, Debug)]
#[command(infer_long_args = true, mut_args = take_boolean_values)]
pub struct Flags {
    /// A model repository. Repeatable
    #[arg(long, alias = "model-store", required = true, value_name = "FOLDER")]
    pub model_repository: Vec<PathBuf>,
    /// What makes models load and unload
    #[arg(long, value_name = "MODE", default_value = "none", ignore_case = true)]
    pub model_control_mode: ControlMode,
    /// A model to load at start under explicit control; * is all. Repeatable
    #[arg(long, value_name = "NAME")]
    pub load_model: Vec<String>,
    /// How often to look for changes under poll control; 0 is never
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = units::seconds)]
    pub repository_poll_secs: Duration,
    /// Read configs/NAME.pbtxt, where a model has it, in place of config.pbtxt
    #[arg(long, value_name = "NAME")]
    pub model_config_name: Option<String>,
    /// How many models load at once
    #[arg(long, value_name = "COUNT", default_value = "4", value_parser = clap::value_parser!(u16).range(1..))]
    pub model_load_thread_count: u16,
    /// Further tries at a load that fails
    #[arg(long, value_name = "COUNT", default_value = "0")]
    pub model_load_retry_count: u32,
    /// Fill nothing in from the models themselves
    #[arg(long)]
    pub disable_auto_complete_config: bool,
    /// The older spelling of --disable-auto-complete-config
    #[arg(long, default_value = "false")]
    pub strict_model_config: bool,
    /// Exit if any model fails to load at start
    #[arg(long, default_value = "true")]
    pub exit_on_error: bool,
    /// Be ready only if every model loaded at start
    #[arg(long, default_value = "true")]
    pub strict_readiness: bool,
    /// How long running requests get to finish once the ports have closed
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = units::seconds)]
    pub exit_timeout_secs: Duration,
    /// The name in the server's metadata
    #[arg(long, default_value = "triton")]
    pub id: String,

    /// Serve HTTP
    #[arg(long, default_value = "true")]
    pub allow_http: bool,
    /// The address to listen on for HTTP
    #[arg(long, value_name = "HOST", default_value = "0.0.0.0")]
    pub http_address: String,
    /// The port for HTTP
    #[arg(long, value_name = "PORT", default_value = "8000")]
    pub http_port: u16,
    /// Let other processes listen on the HTTP port too
    #[arg(long, default_value = "false")]
    pub reuse_http_port: bool,
    /// A second HTTP port, for clients of Triton's OpenAI front end
    #[arg(long, value_name = "PORT")]
    pub openai_port: Option<u16>,
    /// The largest HTTP request, before and after inflation
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    pub http_max_input_size: Option<u64>,
    /// Pass the headers that match to models, as parameters
    #[arg(long, value_name = "REGEX")]
    pub http_header_forward_pattern: Option<HeaderPattern>,
    /// Demand a header on groups of routes. Repeatable
    #[arg(long, value_name = "GROUPS:KEY=VALUE")]
    pub http_restricted_api: Vec<String>,

    /// The address to listen on for SageMaker. Defaults to --http-address
    #[arg(long, value_name = "HOST")]
    pub sagemaker_address: Option<String>,

    /// Serve gRPC
    #[arg(long, default_value = "true")]
    pub allow_grpc: bool,
    /// The address to listen on for gRPC
    #[arg(long, value_name = "HOST", default_value = "0.0.0.0")]
    pub grpc_address: String,
    /// The port for gRPC
    #[arg(long, value_name = "PORT", default_value = "8001")]
    pub grpc_port: u16,
    /// Let other processes listen on the gRPC port too
    #[arg(long, default_value = "false")]
    pub reuse_grpc_port: bool,
    /// Pass the headers that match to models, as parameters
    #[arg(long, value_name = "REGEX")]
    pub grpc_header_forward_pattern: Option<HeaderPattern>,
    /// Demand a header on groups of calls. Repeatable
    #[arg(long, value_name = "GROUPS:KEY=VALUE")]
    pub grpc_restricted_protocol: Vec<String>,
    /// Serve gRPC over TLS
    #[arg(long, default_value = "false")]
    pub grpc_use_ssl: bool,
    /// Serve gRPC over TLS, and demand a certificate of each client
    #[arg(long, default_value = "false")]
    pub grpc_use_ssl_mutual: bool,
    /// The server's PEM certificate chain
    #[arg(long, value_name = "FILE")]
    pub grpc_server_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE")]
    pub grpc_server_key: Option<PathBuf>,
    /// The PEM authority that signs clients' certificates
    #[arg(long, value_name = "FILE")]
    pub grpc_root_cert: Option<PathBuf>,
    /// Compress inference answers, for clients that accept it
    #[arg(long, value_name = "LEVEL", default_value = "none", ignore_case = true)]
    #[arg(value_parser = ["none", "low", "medium", "high"])]
    pub grpc_infer_response_compression_level: String,
    /// How often to ping a quiet client
    #[arg(long, value_name = "MS", default_value = "7200000", value_parser = clap::value_parser!(u32).range(1..))]
    pub grpc_keepalive_time: u32,
    /// How long to wait for the answer to a ping
    #[arg(long, value_name = "MS", default_value = "20000", value_parser = clap::value_parser!(u32).range(1..))]
    pub grpc_keepalive_timeout: u32,
    /// The age at which a connection is asked to leave; 0 is never
    #[arg(long, value_name = "MS", default_value = "0")]
    pub grpc_max_connection_age: u32,
    /// How long its calls may then run; 0 is for ever
    #[arg(long, value_name = "MS", default_value = "0")]
    pub grpc_max_connection_age_grace: u32,

    /// The most host memory that is pinned, for copies to and from GPUs
    #[arg(long, value_name = "BYTES", default_value_t = infermux_gpu::Options::default().pinned_bytes)]
    pub pinned_memory_pool_byte_size: usize,
    /// Put no model on a GPU whose CUDA compute capability is below this, such as 7.5
    #[arg(long, value_name = "VERSION", default_value = "0")]
    pub min_supported_compute_capability: f64,

    /// Serve Prometheus metrics
    #[arg(long, default_value = "true")]
    pub allow_metrics: bool,
    /// Defaults to --http-address
    #[arg(long, value_name = "HOST")]
    pub metrics_address: Option<String>,
    /// The port for metrics
    #[arg(long, value_name = "PORT", default_value = "8002")]
    pub metrics_port: u16,
    /// Report the machine's processor and memory use
    #[arg(long, default_value = "true")]
    pub allow_cpu_metrics: bool,
    /// Report each GPU's use, memory and power
    #[arg(long, default_value = "true")]
    pub allow_gpu_metrics: bool,
    /// Only counter_latencies has an effect. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub metrics_config: Vec<String>,

    /// 1 adds debugging events to the log, and 2 adds more
    #[arg(long, value_name = "LEVEL", default_value = "0", value_parser = verbosity)]
    pub log_verbose: u32,
    /// Log ordinary events
    #[arg(long, default_value = "true")]
    pub log_info: bool,
    /// Log warnings
    #[arg(long, default_value = "true")]
    pub log_warning: bool,
    /// Log errors
    #[arg(long, default_value = "true")]
    pub log_error: bool,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "default")]
    // `text` is what `serve` calls it, and the two share a variable.
    #[arg(value_parser = [PossibleValue::new("default").alias("text"), "ISO8601".into(), "json".into()])]
    pub log_format: String,
    /// Append the log to this file, in place of standard error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// A trace setting: level=TIMESTAMPS, rate=100, triton,file=PATH. Repeatable
    #[arg(long, value_name = "KEY=VALUE")]
    pub trace_config: Vec<String>,
    #[arg(long, hide = true)]
    pub trace_file: Option<String>,
    #[arg(long, hide = true)]
    pub trace_level: Vec<String>,
    #[arg(long, hide = true)]
    pub trace_rate: Option<String>,
    #[arg(long, hide = true, allow_negative_numbers = true)]
    pub trace_count: Option<String>,
    #[arg(long, hide = true)]
    pub trace_log_frequency: Option<String>,

    /// Only default-max-batch-size has an effect. Repeatable
    #[arg(long, value_name = "[BACKEND,]KEY=VALUE")]
    pub backend_config: Vec<String>,
    /// Turn the response cache on
    #[arg(long, value_name = "local,size=BYTES")]
    pub cache_config: Vec<String>,
    #[arg(long, hide = true, value_parser = units::bytes)]
    pub response_cache_byte_size: Option<u64>,
    /// Make instances hold their configured rate_limiter resources while they run
    #[arg(long, value_name = "MODE", default_value = "off", value_parser = ["off", "execution_count"])]
    pub rate_limit: String,
    /// How much there is of a rate limiter's resource. Repeatable
    #[arg(long, value_name = "NAME:COUNT", value_parser = shared::resource)]
    pub rate_limit_resource: Vec<(String, u32)>,
    /// Let clients pass tensors through system shared memory
    #[arg(long, default_value = "false")]
    pub allow_client_shm: bool,

    #[command(flatten)]
    pub shared: SharedFlags,
    #[command(flatten)]
    pub inert: InertFlags,
    #[command(flatten)]
    pub runtimes: RuntimeFlags,
    #[command(flatten)]
    pub telemetry: infermux_telemetry::TelemetryFlags,
    #[command(flatten)]
    pub protection: ProtectionFlags,
    #[command(flatten)]
    pub platforms: PlatformFlags,
}

/// Triton's switches are given a value, as in `--allow-http=false`. Here a bare one means true.
fn take_boolean_values(flag: Arg) -> Arg {
    // Shared with `serve`, where a separate value could be taken for a target.
    if matches!(flag.get_long(), Some("allow-sagemaker" | "allow-vertex-ai")) {
        return flag.require_equals(false);
    }
    if !matches!(flag.get_action(), ArgAction::SetTrue) || flag.get_default_values().is_empty() {
        return flag;
    }
    let flag = flag.action(ArgAction::Set).num_args(0..=1).default_missing_value("true");
    flag.value_name("BOOL").value_parser(BoolishValueParser::new()).hide_possible_values(true)
}

fn verbosity(text: &str) -> Result<u32, std::num::ParseIntError> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" => Ok(1),
        "false" | "off" => Ok(0),
        number => number.parse(),
    }
}
