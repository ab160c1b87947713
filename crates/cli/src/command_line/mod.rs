//! The commands, and what is derived from their flags: variables, completions and the reference page.

mod examples;
mod reference;
mod variables;

use std::ffi::OsString;
use std::path::Path;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use infermux_engine::Error;

pub use self::reference::reference;
use crate::commands::{
    bench, bentoml, check, infer, platforms, replay, rollout, score, serve, tensorflow_model_server,
    tritonserver,
};

/// The commands that a link to this binary can be named after.
pub const DROP_INS: [&str; 3] = ["tritonserver", "tensorflow_model_server", "bentoml"];

/// Serves models over the Triton, TensorFlow Serving and BentoML APIs
#[derive(Parser)]
#[command(name = "infermux", version, args_override_self = true, after_help = examples::INFERMUX)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve models, and follow changes to their files
    #[command(after_help = examples::SERVE)]
    Serve(Box<serve::Flags>),
    /// Say what would be served and why, or what is wrong and where
    #[command(after_help = examples::CHECK)]
    Check(Box<check::Flags>),
    /// Send files to a model, and print or save its answer
    #[command(after_help = examples::INFER)]
    Infer(Box<infer::Flags>),
    /// Run a model over a file of rows, with no server
    #[command(after_help = examples::SCORE)]
    Score(Box<score::Flags>),
    /// Put a model under load, and measure its throughput and latency
    #[command(after_help = examples::BENCH)]
    Bench(Box<bench::Flags>),
    /// Say where a model's rollout stands, or promote or reject its candidate
    #[command(after_help = examples::ROLLOUT)]
    Rollout(Box<rollout::Flags>),
    /// Run captured requests on another model, and compare the answers
    #[command(after_help = examples::REPLAY)]
    Replay(Box<replay::Flags>),
    /// Run with Triton Inference Server's flags and defaults
    #[command(after_help = examples::TRITONSERVER)]
    Tritonserver(Box<tritonserver::Flags>),
    /// Run with TensorFlow Serving's flags and defaults
    #[command(name = "tensorflow_model_server", after_help = examples::TENSORFLOW_MODEL_SERVER)]
    TensorflowModelServer(Box<tensorflow_model_server::Flags>),
    /// Run with BentoML's flags and defaults
    #[command(subcommand, after_help = examples::BENTOML)]
    Bentoml(Box<bentoml::Command>),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Print docs/reference/cli.md
    #[command(hide = true)]
    Reference,
}

fn declared() -> clap::Command {
    Cli::command().mut_subcommands(|command| match command.get_name() {
        "bentoml" => command.mut_subcommand("serve", |serve| serve.after_help(examples::BENTOML)),
        _ => command,
    })
}

/// The command, and the flags that it was given. The first word is the program's name.
pub fn parse(mut words: Vec<OsString>) -> Result<(Command, ArgMatches), clap::Error> {
    let name = words.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(command) = DROP_INS.into_iter().find(|command| Some(*command) == name) {
        words.splice(..1, ["infermux".into(), command.into()]);
    }
    if words.get(1).is_some_and(|command| command == "tensorflow_model_server") {
        tensorflow_model_server::set_aside_unknown(&mut words[2..]);
    }
    let declared = platforms::defaults::complete(declared(), &mut words);
    let mut command = variables::attach(declared, &|name| std::env::var_os(name));
    let parsed = command.try_get_matches_from_mut(&words);
    let mut matches = parsed.map_err(|error| variables::name_variables(error, &command, &words))?;
    let cli = Cli::from_arg_matches(&matches)?;
    Ok((cli.command, matches.remove_subcommand().unwrap_or_default().1))
}

/// A refusal of `parse`, less the usage that follows it.
pub fn as_error(refusal: &clap::Error) -> Error {
    let text = refusal.to_string();
    let mut parts = text.split("\n\n").map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "));
    let error = Error::invalid(parts.next().unwrap_or_default().trim_start_matches("error: "));
    error.with_any_hint(parts.find_map(|part| part.strip_prefix("tip: ").map(String::from)))
}

pub fn completions(shell: Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut declared(), "infermux", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(command: &clap::Command) -> Vec<&clap::Command> {
        let inner = command.get_subcommands().filter(|command| !command.is_hide_set()).flat_map(commands);
        inner.chain([command]).collect()
    }

    #[test]
    fn every_flag_has_help() {
        for command in commands(&declared()) {
            let bare =
                command.get_arguments().filter(|flag| !flag.is_hide_set() && flag.get_help().is_none());
            assert_eq!(bare.map(clap::Arg::get_id).collect::<Vec<_>>(), [""; 0], "{command}");
        }
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        for command in commands(&declared()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  infermux ")).collect();
            assert!(!examples.is_empty(), "{command}");
            for example in examples {
                let words = example.split_whitespace().take_while(|word| !["#", ">"].contains(word));
                assert!(parse(words.map(Into::into).collect()).is_ok(), "{example}");
            }
        }
    }
}
