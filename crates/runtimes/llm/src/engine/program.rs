//! An engine's command line. Its program and its flags come from the operator's settings or from here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use infermux_model::{Code, EngineSettings, Error, ModelSource, Result};
use infermux_system::environment::{find_installed, find_program};
use infermux_tensor::Name;

use super::address::Address;
use super::place::Place;
use super::vllm;
use crate::{config, files};

const DEFAULT_TIMEOUT_SECS: u32 = 600;
const LOOPBACK: [&str; 4] = ["--host", "127.0.0.1", "--port", "{port}"];
/// Unlike a flag, a variable does not show in the list of processes.
const KEY_VARIABLES: [&str; 2] = ["LLAMA_API_KEY", "VLLM_API_KEY"];
const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// An engine that needs no `command`.
struct Known {
    program: &'static str,
    words: &'static [&'static str],
    socket_flag: &'static str,
    /// Whether every route that runs the model asks for the key. vLLM's `/invocations` does not.
    is_safe_on_port: bool,
    install: &'static str,
}

const LLAMA_SERVER: Known = Known {
    program: "llama-server",
    words: &["--model", "{model}", "--alias", "{name}"],
    socket_flag: "--host",
    is_safe_on_port: true,
    install: "`conda install -c conda-forge llama.cpp` or `brew install llama.cpp`",
};

const VLLM: Known = Known {
    program: "vllm",
    words: &["serve", "{model}", "--served-model-name", "{name}"],
    socket_flag: "--uds",
    is_safe_on_port: false,
    install: "`pip install vllm`",
};

pub struct Program {
    /// Of the executable, for people.
    pub name: String,
    pub model: Name,
    /// The `model` of requests to it: the model's name if it is told that, and otherwise what it loads.
    pub served_name: String,
    pub timeout: Duration,
    executable: PathBuf,
    known: Option<&'static Known>,
    wants_socket: bool,
    /// A path, or the hub id in a `model.json`.
    weights: String,
    /// From a `model.json`, so no placeholder in them is filled.
    file_flags: Vec<String>,
    settings: EngineSettings,
    gpus: Option<String>,
}

impl Program {
    pub fn new(source: &ModelSource, is_gguf: bool) -> Result<Self> {
        let settings = source.options.engine.clone();
        let known = settings.command.is_empty().then_some(if is_gguf { &LLAMA_SERVER } else { &VLLM });
        let (weights, file_flags) = match files::engine_arguments(&source.path) {
            Some(arguments) => vllm::translate(&arguments, source, known.is_some())?,
            None => (source.path.to_string_lossy().into_owned(), Vec::new()),
        };
        let mentions = |placeholder: &str| {
            settings
                .command
                .iter()
                .chain(&settings.args)
                .chain(settings.env.values())
                .any(|word| word.contains(placeholder))
        };
        let missing =
            |name: &str| Error::new(Code::FailedPrecondition, format!("the engine `{name}` was not found"));
        let executable = match known {
            Some(Known { program, install, .. }) => find_installed(program).ok_or_else(|| {
                missing(program)
                    .with_hint(format!("install it with {install}, or name another in `engine.command`"))
            })?,
            None if mentions("{port}") == mentions("{socket}") => {
                return Err(Error::invalid("`engine.command` must have either {port} or {socket}")
                    .with_hint(
                        "put one where the program takes its address, such as \"--port\", \"{port}\"",
                    ));
            }
            None => find_program(Path::new(&settings.command[0])).ok_or_else(|| {
                missing(&settings.command[0]).with_hint("install it, or correct `engine.command`")
            })?,
        };
        Ok(Self {
            name: executable.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            model: source.name.clone(),
            served_name: if known.is_some() || mentions("{name}") {
                source.name.to_string()
            } else {
                weights.clone()
            },
            timeout: Duration::from_secs(
                settings.timeout_secs.map_or(DEFAULT_TIMEOUT_SECS, u32::from).into(),
            ),
            wants_socket: mentions("{socket}"),
            gpus: config::visible_gpus(&source.config, std::env::var(VISIBLE_GPUS).ok().as_deref()),
            executable,
            known,
            weights,
            file_flags,
            settings,
        })
    }

    /// Whether it is known to generate in its own processes. A `command` may only front another, as `docker` does.
    pub fn computes_itself(&self) -> bool {
        self.known.is_some()
    }

    /// For one start, with an address and a key of its own.
    pub fn command(&self) -> Result<(Address, Command)> {
        let place = match self.known {
            // A container may have nowhere to write.
            Some(known) if known.is_safe_on_port => Place::socket().or_else(|_| Place::port()),
            None if !self.wants_socket => Place::port(),
            _ => Place::socket(),
        };
        let address = place.and_then(Address::new).map_err(|cause| {
            Error::internal(format!("could not be given an address: {cause}"))
                .with_hint("a socket needs a TMPDIR that is short and writable")
        })?;
        let (placeholder, value) = match &address.place {
            Place::Socket { path, .. } => ("{socket}", path.clone()),
            Place::Port(port) => ("{port}", port.to_string()),
        };
        let values = [
            ("{model}", &*self.weights),
            ("{name}", &*self.model),
            ("{key}", &*address.key),
            (placeholder, &*value),
        ];

        let mut command = Command::new(&self.executable);
        if let Some(known) = self.known {
            let on_socket = [known.socket_flag, "{socket}"];
            let listener =
                if matches!(address.place, Place::Port(_)) { &LOOPBACK[..] } else { &on_socket[..] };
            command
                .args(known.words.iter().chain(listener).map(|word| fill(word, &values)))
                .args(&self.file_flags);
        }
        command.args(
            self.settings.command.iter().skip(1).chain(&self.settings.args).map(|word| fill(word, &values)),
        );
        command.envs(KEY_VARIABLES.map(|name| (name, &address.key))).env("PYTHONUNBUFFERED", "1");
        command.envs(self.gpus.iter().map(|gpus| (VISIBLE_GPUS, gpus)));
        command.envs(self.settings.env.iter().map(|(name, value)| (name, fill(value, &values))));
        Ok((address, command))
    }
}

/// In one pass, so that a value which looks like a placeholder stays as it is. So do other braces, as of JSON.
fn fill(word: &str, values: &[(&str, &str)]) -> String {
    let filled = word.split_inclusive('}').map(|piece| {
        let known =
            values.iter().find_map(|(name, value)| Some(format!("{}{value}", piece.strip_suffix(name)?)));
        known.unwrap_or_else(|| piece.to_owned())
    });
    filled.collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_operators_own_placeholders_are_filled() {
        let values = [("{model}", "/m/{key}"), ("{key}", "secret")];
        assert_eq!(
            super::fill(r#"{"a":{"b":"{model}"}}:{key}"#, &values),
            r#"{"a":{"b":"/m/{key}"}}:secret"#
        );
    }
}
