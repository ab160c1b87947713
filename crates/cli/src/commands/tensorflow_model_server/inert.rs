//! The flags of TensorFlow Serving's that do nothing here. Each logs a warning.

use clap::{Arg, ArgAction, ArgMatches, Command};

const POOLS: &str = "threads are sized from the cores that the process has";
const TFLITE: &str = "TensorFlow Lite models are not run, so the SavedModel is";
const XLA: &str = "TensorFlow compiles whichever functions were exported with jit_compile";

pub const IGNORED: [(&str, &str); 13] = [
    ("enable_profiler", "TensorFlow's profiler service is not served"),
    ("flush_filesystem_caches", "models are read from local folders, which TensorFlow does not cache"),
    ("grpc_max_threads", POOLS),
    ("num_tflite_interpreters_per_pool", TFLITE),
    ("num_tflite_pools", TFLITE),
    ("num_unload_threads", "unloads never hold up a request or a load"),
    ("prefer_tflite_model", TFLITE),
    ("remove_unused_fields_from_bundle_metagraph", "only the signatures are ever kept"),
    ("rest_api_num_threads", POOLS),
    ("skip_initialize_tpu", "TPUs are not used"),
    ("thread_pool_factory_config_file", POOLS),
    ("xla_cpu_compilation_enabled", XLA),
    ("xla_gpu_compilation_enabled", XLA),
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
