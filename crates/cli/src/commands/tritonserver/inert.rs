//! The flags of Triton's that do nothing here. Each logs a warning.

use clap::{Arg, ArgAction, ArgMatches, Command};

const DEVICE_MEMORY: &str = "device memory is taken as it is needed";
const POOLS: &str = "threads and buffers are sized from the cores that the process has";
const PINGS: &str = "clients may ping as often as they like";
const BUILT_IN: &str = "backends and the cache are built in";
const ONE_LIMIT: &str = "--http-max-input-size limits its requests too";

pub const IGNORED: [(&str, &str); 23] = [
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
    ("sagemaker-max-input-size", ONE_LIMIT),
    ("sagemaker-thread-count", POOLS),
    ("vertex-ai-max-input-size", ONE_LIMIT),
    ("vertex-ai-thread-count", POOLS),
];

#[derive(Debug)]
pub struct InertFlags {
    pub warnings: Vec<String>,
}

impl clap::Args for InertFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).hide(true).num_args(0..=1).default_missing_value("true");
        command.args(IGNORED.iter().map(|(name, _)| flag(*name).action(ArgAction::Set)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for InertFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = IGNORED.iter().filter(|(name, _)| matches.contains_id(name));
        Ok(Self { warnings: given.map(|(name, why)| format!("--{name} has no effect: {why}")).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
