//! One binary that serves models over the Triton, TensorFlow Serving and BentoML APIs.
//!
//! Each file in `commands` turns one command's flags into a [`launch::Launch`]; the rest is shared.

mod commands;
mod guard;
mod launch;
mod logging;
mod net;
mod process;
mod reload;
mod routes;
mod runtimes;
mod shutdown;
mod startup;

use std::ffi::OsString;
use std::path::Path;

use clap::{Parser, Subcommand};
use infermux_core::units;

use crate::commands::{bench, bentoml, check, infer, serve, tensorflow_model_server, tritonserver};

/// The commands that a link to this binary can be named after.
const DROP_INS: [&str; 3] = ["tritonserver", "tensorflow_model_server", "bentoml"];

/// Serves models over the Triton, TensorFlow Serving and BentoML APIs
#[derive(Parser)]
#[command(name = "infermux", version, args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve models, and follow changes to their files
    Serve(Box<serve::Flags>),
    /// Say what would be served, or what is wrong and where
    Check(Box<check::Flags>),
    /// Send files to a model, and print or save its answer
    Infer(Box<infer::Flags>),
    /// Put a model under load, and measure its throughput and latency
    Bench(Box<bench::Flags>),
    /// Run with Triton Inference Server's flags and defaults
    Tritonserver(Box<tritonserver::Flags>),
    /// Run with TensorFlow Serving's flags and defaults
    #[command(name = "tensorflow_model_server")]
    TensorflowModelServer(Box<tensorflow_model_server::Flags>),
    /// Run with BentoML's flags and defaults
    #[command(subcommand)]
    Bentoml(Box<bentoml::Command>),
}

fn main() {
    let ended = match Cli::parse_from(arguments()).command {
        Command::Serve(flags) => flags.launch().and_then(launch::Launch::run),
        Command::Bentoml(command) => command.launch().and_then(launch::Launch::run),
        Command::Check(flags) => flags.run(),
        Command::TensorflowModelServer(flags) => flags.launch().and_then(launch::Launch::run),
        Command::Infer(flags) => flags.run(),
        Command::Bench(flags) => flags.run(),
        Command::Tritonserver(flags) => flags.launch().and_then(launch::Launch::run),
    };
    process::exit(ended.unwrap_or_else(|error| {
        startup::print_error(&error);
        1
    }))
}

fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let name = arguments.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(command) = DROP_INS.into_iter().find(|command| Some(*command) == name) {
        arguments.splice(..1, ["infermux".into(), command.into()]);
    }
    if arguments.get(1).is_some_and(|command| command == "tensorflow_model_server") {
        tensorflow_model_server::set_aside_unknown(&mut arguments[2..]);
    }
    arguments
}
