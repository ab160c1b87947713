//! One binary that serves models over the Triton, TensorFlow Serving and BentoML APIs.
//!
//! Each file in `commands` turns one command's flags into a [`launch::Launch`]; the rest is shared.

mod command_line;
mod commands;
mod front_ends;
mod launch;
mod logging;
mod process;
mod runtimes;
mod startup;

use infermux_engine::units;

use crate::command_line::Command;
use crate::launch::Launch;

fn main() {
    let parsed = command_line::parse(std::env::args_os().collect());
    let (command, given) = parsed.unwrap_or_else(|refusal| refusal.exit());
    let print = |text: String| {
        startup::print(&text);
        Ok(0)
    };
    let ended = match command {
        Command::Serve(flags) => flags.launch().and_then(Launch::run),
        Command::Tritonserver(flags) => flags.launch().and_then(Launch::run),
        Command::TensorflowModelServer(flags) => flags.launch().and_then(Launch::run),
        Command::Bentoml(command) => command.launch().and_then(Launch::run),
        Command::Check(flags) => flags.run(&given),
        Command::Infer(flags) => flags.run(),
        Command::Score(flags) => flags.run(),
        Command::Bench(flags) => flags.run(),
        Command::Rollout(flags) => flags.run(),
        Command::Replay(flags) => flags.run(),
        Command::Completions { shell } => print(command_line::completions(shell)),
        Command::Reference => print(command_line::reference()),
    };
    process::exit(ended.unwrap_or_else(|error| {
        startup::print_error(&error);
        1
    }))
}
