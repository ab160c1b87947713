//! TensorFlow Serving's flags, under its names and with its defaults.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args, Command};

use super::inert::InertFlags;
use crate::commands::protection::ProtectionFlags;
use crate::commands::shared::SharedFlags;
use crate::runtimes::RuntimeFlags;
use crate::units;

/// Where [`set_aside_unknown`] puts the flags that it does not know.
const UNKNOWN: &str = "unknown_flag";

#[derive(Args, Debug)]
#[command(version, rename_all = "snake_case", allow_negative_numbers = true, mut_args = takes_optional_value)]
pub struct Flags {
    /// The model to serve when there is no config file
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub model_name: String,
    /// The absolute path or URL of its folder of numbered versions
    #[arg(long, value_name = "FOLDER", default_value = "", hide_default_value = true)]
    pub model_base_path: String,
    /// A ModelServerConfig that lists the models, in place of those two
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub model_config_file: String,
    /// How often to read it again; 0 is never
    #[arg(long, value_name = "SECONDS", default_value_t = 0.0)]
    pub model_config_file_poll_wait_seconds: f64,
    /// How often to look for new versions; 0 is never [default: 1, or 15 in an object store]
    #[arg(long, value_name = "SECONDS")]
    pub file_system_poll_wait_seconds: Option<f64>,
    /// Let a label name a version that is not loaded, without an error
    #[arg(long)]
    pub allow_version_labels_for_unavailable_models: bool,
    /// The tags of the graph to load, separated by commas
    #[arg(long, value_name = "TAGS", default_value = "serve")]
    pub saved_model_tags: String,
    /// Make Classify and Regress insist on their own method_name
    #[arg(long)]
    pub enable_signature_method_name_check: bool,

    /// The address to listen on
    #[arg(long, env = "INFERMUX_HOST", default_value = "0.0.0.0")]
    pub host: String,
    /// The port for gRPC; 0 is none
    #[arg(long, value_name = "PORT", default_value_t = 8500)]
    pub port: u16,
    /// A Unix socket for gRPC
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub grpc_socket_path: String,
    /// The port for REST; 0 turns HTTP off on the gRPC port too
    #[arg(long, value_name = "PORT")]
    pub rest_api_port: Option<u16>,
    /// How long a REST call may take; 0 is for ever
    #[arg(long, value_name = "MS", default_value_t = 30_000)]
    pub rest_api_timeout_in_ms: i32,
    /// Let pages of any origin call the REST API
    #[arg(long)]
    pub rest_api_enable_cors_support: bool,
    /// gRPC's keep-alive, connection age and message size settings
    #[arg(long, value_name = "KEY=VALUE,…", default_value = "", hide_default_value = true)]
    pub grpc_channel_arguments: String,
    /// The gRPC health service is always on
    #[arg(long)]
    pub enable_grpc_healthcheck_service: bool,
    /// Answer Predict in tensor_content, not in typed fields
    #[arg(long)]
    pub enable_serialization_as_tensor_content: bool,
    /// An SSLConfig, which puts gRPC behind TLS
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub ssl_config_file: String,
    /// Refused: use --ssl_config_file
    #[arg(long)]
    pub use_alts_credentials: bool,
    /// A MonitoringConfig, which turns on the Prometheus page
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub monitoring_config_file: String,

    /// Further tries at a load that fails
    #[arg(long, value_name = "COUNT", default_value_t = 5)]
    pub max_num_load_retries: i32,
    /// The pause between tries; below 0 there are none
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 60_000_000)]
    pub load_retry_interval_micros: i64,
    /// How many models load at once; 0 is 4
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub num_load_threads: u16,
    /// Replay assets.extra/tf_serving_warmup_requests
    #[arg(long, default_value_t = true)]
    pub enable_model_warmup: bool,
    /// How many times to replay each record
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    pub num_request_iterations_for_warmup: i32,

    /// Run requests in batches
    #[arg(long)]
    pub enable_batching: bool,
    /// BatchingParameters for all models
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub batching_parameters_file: String,
    /// Batch only the versions that hold a batching_params.pbtxt, by what it says
    #[arg(long)]
    pub enable_per_model_batching_parameters: bool,

    /// Threads within an op and across ops; 0 is one for each core
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub tensorflow_session_parallelism: i16,
    /// Threads within an op
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub tensorflow_intra_op_parallelism: i16,
    /// Threads across ops
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub tensorflow_inter_op_parallelism: i16,
    /// A ConfigProto for every session
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub tensorflow_session_config_file: String,
    /// A PlatformConfigMap, in place of the flags for sessions, tags, warm-up and batching
    #[arg(long, value_name = "FILE", default_value = "", hide_default_value = true)]
    pub platform_config_file: String,
    /// The share of a GPU's memory to take; 0 leaves it to TensorFlow
    #[arg(long, value_name = "FRACTION", default_value_t = 0.0)]
    pub per_process_gpu_memory_fraction: f64,
    /// Let TensorFlow compute in lower precision
    #[arg(long, value_name = "TYPE", default_value = "", hide_default_value = true)]
    #[arg(value_parser = ["", "bfloat16"])]
    pub mixed_precision: String,

    /// The largest request: by default 1 GiB over REST and 2 GiB over gRPC
    #[arg(long = "max-request-size", value_name = "SIZE", value_parser = units::bytes)]
    pub max_request_size: Option<u64>,
    /// How long running requests get to finish once the ports have closed
    #[arg(long = "exit-timeout-secs", value_name = "SECONDS", default_value = "30", value_parser = units::seconds)]
    pub exit_timeout_secs: Duration,
    #[command(flatten)]
    pub shared: SharedFlags,
    #[command(flatten)]
    pub inert: InertFlags,
    #[arg(long = UNKNOWN, hide = true)]
    pub unknown: Vec<String>,
    #[arg(hide = true)]
    pub stray: Vec<PathBuf>,
    #[command(flatten)]
    pub runtimes: RuntimeFlags,
    #[command(flatten)]
    pub telemetry: infermux_telemetry::TelemetryFlags,
    #[command(flatten)]
    pub protection: ProtectionFlags,
}

/// Makes a switch take `--name`, `--name=false` and `--name false` alike.
fn takes_optional_value(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag = if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
    let flag = flag.action(ArgAction::Set).num_args(0..=1).default_missing_value("true");
    flag.value_name("BOOL").value_parser(BoolishValueParser::new()).hide_possible_values(true)
}

/// TensorFlow Serving starts despite flags that it does not know, and real command lines hold some.
pub fn set_aside_unknown(arguments: &mut [OsString]) {
    let mut command = Flags::augment_args(Command::new("flags"));
    command.build();
    for argument in arguments {
        let text = argument.to_string_lossy();
        let given = text.split('=').next().unwrap_or_default();
        let is_unknown = match given.strip_prefix("--") {
            Some(name) => command.get_arguments().all(|flag| flag.get_long() != Some(name)),
            // A word behind one dash, but not `-h` or a negative number.
            None => matches!(given.as_bytes(), [b'-', first, _, ..] if first.is_ascii_alphabetic()),
        };
        if is_unknown {
            *argument = format!("--{UNKNOWN}={given}").into();
        }
    }
}

/// The names of all the flags, for a guess at what an unknown one was meant to be.
pub fn names() -> Vec<String> {
    let command = Flags::augment_args(Command::new("flags"));
    command
        .get_arguments()
        .filter_map(Arg::get_long)
        .filter(|name| *name != UNKNOWN)
        .map(String::from)
        .collect()
}
