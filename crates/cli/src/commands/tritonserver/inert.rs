//! The flags of Triton's that do nothing here. Each logs a warning, or is refused if clients depend on an
//! endpoint that it would have opened.

use clap::{Arg, ArgAction, ArgMatches, Command};
use infermux_engine::{Code, Error, Result};

const DEVICE_MEMORY: &str = "device memory is taken as it is needed";
const POOLS: &str = "threads and buffers are sized from the cores that the process has";
const PINGS: &str = "clients may ping as often as they like";
const BUILT_IN: &str = "backends and the cache are built in";
const SIDE_FRONT_END: &str = "the SageMaker and Vertex AI front ends are not supported";

pub const IGNORED: [(&str, &str); 28] = [
    ("backend-directory", BUILT_IN),
    ("buffer-manager-thread-count", POOLS),
    ("cache-directory", BUILT_IN),
    ("cuda-memory-pool-byte-size", DEVICE_MEMORY),
    ("cuda-virtual-address-size", DEVICE_MEMORY),
    ("enable-peer-access", "the driver chooses how to copy between GPUs"),
    ("grpc-http2-max-ping-strikes", PINGS),
    ("grpc-http2-max-pings-without-data", PINGS),
    ("grpc-http2-min-recv-ping-interval-without-data", PINGS),
    ("grpc-infer-allocation-pool-size", POOLS),
    ("grpc-infer-thread-count", POOLS),
    ("grpc-keepalive-permit-without-calls", PINGS),
    ("grpc-max-response-pool-size", POOLS),
    ("host-policy", "pin the whole process, with taskset or numactl"),
    ("http-thread-count", POOLS),
    ("metrics-interval-ms", "metrics are read when they are scraped"),
    ("model-load-gpu-limit", "a load that does not fit on its GPU fails alone"),
    ("model-namespacing", "a name that two repositories share is refused"),
    ("repoagent-directory", "repository agents are not run"),
    ("sagemaker-address", SIDE_FRONT_END),
    ("sagemaker-max-input-size", SIDE_FRONT_END),
    ("sagemaker-port", SIDE_FRONT_END),
    ("sagemaker-safe-port-range", SIDE_FRONT_END),
    ("sagemaker-thread-count", SIDE_FRONT_END),
    ("vertex-ai-default-model", SIDE_FRONT_END),
    ("vertex-ai-max-input-size", SIDE_FRONT_END),
    ("vertex-ai-port", SIDE_FRONT_END),
    ("vertex-ai-thread-count", SIDE_FRONT_END),
];

/// Unless their value is false.
pub const REFUSED: [(&str, &str); 2] =
    [("allow-sagemaker", SIDE_FRONT_END), ("allow-vertex-ai", SIDE_FRONT_END)];

#[derive(Debug)]
pub struct InertFlags {
    warnings: Result<Vec<String>>,
}

impl InertFlags {
    pub fn warnings(&self) -> Result<Vec<String>> {
        self.warnings.clone()
    }
}

impl clap::Args for InertFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).hide(true).num_args(0..=1).default_missing_value("true");
        command.args(IGNORED.iter().chain(&REFUSED).map(|(name, _)| flag(*name).action(ArgAction::Set)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for InertFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let value = |name| matches.get_one::<String>(name).map(|value| value.to_ascii_lowercase());
        let is_on = |name| value(name).is_some_and(|value| !["false", "0", "off"].contains(&value.as_str()));
        let given = IGNORED.iter().filter(|(name, _)| value(name).is_some());
        let warnings = match REFUSED.iter().find(|(name, _)| is_on(name)) {
            Some((name, why)) => Err(Error::new(Code::Unimplemented, format!("--{name}: {why}"))),
            None => Ok(given.map(|(name, why)| format!("--{name} has no effect: {why}")).collect()),
        };
        Ok(Self { warnings })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
