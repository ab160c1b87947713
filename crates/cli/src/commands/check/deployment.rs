//! Turns what `check` is given, be it targets or a server's whole command line, into what to load.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use infermux_engine::{Error, Loading, Result, ServerOptions, Target, storage};
use infermux_onnx::Engine;
use infermux_tensor::Name;

use super::differences::Peer;
use super::problems::{self, Problem};
use super::report::Report;
use super::{OutputFlags, peer_files};
use crate::command_line::{self, Command};
use crate::commands::bentoml;
use crate::commands::serve::ModelFlags;
use crate::commands::stores::StoreFlags;
use crate::launch::Launch;
use crate::runtimes::{RuntimeFlags, Runtimes};

pub struct Deployment {
    pub server: ServerOptions,
    runtimes: Runtimes,
    pub onnx_engine: Engine,
    /// Whose command line it is.
    pub command: Option<Peer>,
    /// The models of a TensorFlow Serving model list.
    pub listed: HashSet<Name>,
}

impl Deployment {
    /// `None` if nothing is left to load. What needs no load, or rules one out, goes to `report`.
    pub fn find(
        models: ModelFlags,
        runtimes: RuntimeFlags,
        stores: &StoreFlags,
        given: &ArgMatches,
        report: &mut Report,
    ) -> Option<Self> {
        let found = if is_command_line(&models.targets) {
            refuse_server_flags(given).map(|()| from_command_line(models.targets, report))
        } else {
            stores.install();
            from_targets(models, report).map(|server| Some((server, runtimes.into(), None)))
        };
        let (mut server, runtimes, command) =
            found.map_err(|error| report.add(Problem::error(&error))).ok()??;
        server.targets.retain(|target| {
            ensure_readable(target).map_err(|error| report.add(Problem::error(&error))).is_ok()
        });
        if !matches!(&server.loading, Loading::Explicit(names) if !names.is_empty()) {
            server.loading = Loading::All;
        }
        // Trying each version exactly once shows every error.
        (server.fall_back, server.retries, server.poll) = (false, 0, None);
        // Nothing is served, so the files are taken as they are.
        server.settle = Default::default();
        let listed: HashSet<_> = server.model_list.iter().flatten().map(|spec| spec.name.clone()).collect();
        let has_models = !(server.targets.is_empty() && listed.is_empty());
        if !has_models && report.is_ok() && report.sound_files.is_empty() {
            report.add(Problem::error(&Error::invalid("no model is listed")));
        }
        has_models.then_some(Self { server, onnx_engine: runtimes.onnx.engine, runtimes, command, listed })
    }

    pub fn take_runtimes(&mut self) -> Runtimes {
        std::mem::take(&mut self.runtimes)
    }
}

/// The server gives up at the first target that it cannot read, which would hide the others' faults.
fn ensure_readable(target: &Target) -> Result<()> {
    let (Target::Path(path) | Target::Repository(path) | Target::Named { path, .. }) = target else {
        return Ok(());
    };
    let unreadable = |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
    if storage::is_url(path) { Ok(()) } else { path.metadata().map(drop).map_err(unreadable) }
}

fn from_targets(mut models: ModelFlags, report: &mut Report) -> Result<ServerOptions> {
    let (mut services, mut lists) = (Vec::new(), Vec::new());
    models.targets.retain(|path| {
        if let Some(folder) = peer_files::bento_folder(path) {
            services.push(folder);
        } else if peer_files::is_model_list(path) {
            lists.push(path.clone());
        } else if is_lone_config(path) {
            problems::of_lone_config(path, report);
        } else {
            return true;
        }
        false
    });
    let mut server = models.server_options()?;
    let listed = lists.iter().flat_map(|path| peer_files::model_list(path, &server.model_options, report));
    server.model_list = Some(listed.collect());
    for folder in services {
        match bentoml::service_in(&folder) {
            Ok(service) => server.targets.push(service),
            Err(error) => report.add(Problem::error(&error)),
        }
    }
    Ok(server)
}

fn is_lone_config(path: &Path) -> bool {
    let is_saved_model = path.file_stem().is_some_and(|stem| stem == "saved_model");
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) && !is_saved_model
}

/// A folder may have a command's name, and is then a target unless what follows says otherwise.
fn is_command_line(words: &[PathBuf]) -> bool {
    let [program, rest @ ..] = words else { return false };
    let is_server = |word: &Path| {
        let name = word.file_name().unwrap_or_default();
        name == "serve" || command_line::DROP_INS.iter().any(|command| name == *command)
    };
    let goes_on = rest.iter().any(|word| is_server(word) || word.to_string_lossy().starts_with('-'));
    (is_server(program) || program.ends_with("infermux")) && (goes_on || !program.is_dir())
}

/// With a command line, flags such as `--onnx-engine` count only as part of it.
fn refuse_server_flags(given: &ArgMatches) -> Result<()> {
    let own = OutputFlags::augment_args(clap::Command::new("check"));
    let all = super::Flags::augment_args(clap::Command::new("check"));
    let is_stray = |flag: &&clap::Arg| {
        given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
            && own.get_arguments().all(|own| own.get_id() != flag.get_id())
    };
    match all.get_arguments().filter(is_stray).find_map(clap::Arg::get_long) {
        Some(flag) => Err(Error::invalid(format!("--{flag} is given beside a command line"))
            .with_hint("move it after `--`, into that command line")),
        None => Ok(()),
    }
}

/// A flag that is refused is reported and taken out, so that the rest is still checked.
fn from_command_line(
    words: Vec<PathBuf>,
    report: &mut Report,
) -> Option<(ServerOptions, Runtimes, Option<Peer>)> {
    let mut words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    if words.first().is_some_and(|first| first == "serve") {
        words.insert(0, "infermux".into());
    }
    loop {
        let error = match command_line::parse(words.clone()) {
            Ok((command, _)) => match launch(command, report) {
                Ok((launch, peer)) => {
                    launch.warnings.iter().for_each(|text| report.add(Problem::warning(text)));
                    return Some((launch.server, launch.runtimes, peer));
                }
                Err(error) => error,
            },
            Err(help) if !help.use_stderr() => help.exit(),
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument && !report.is_ok() => {
                return None;
            }
            Err(error) => command_line::as_error(&error),
        };
        report.add(Problem::error(&error));
        remove_flag_named_in(error.message(), &mut words)?;
    }
}

fn launch(command: Command, report: &mut Report) -> Result<(Launch, Option<Peer>)> {
    match command {
        Command::Serve(flags) => Ok((flags.launch()?, None)),
        Command::Tritonserver(flags) => Ok((flags.launch()?, Some(Peer::Triton))),
        Command::Bentoml(command) => Ok((command.launch()?, Some(Peer::BentoMl))),
        Command::TensorflowModelServer(flags) => {
            // The file may be in a store, which the launch sets up.
            let (file, launch) = (flags.model_config_file.clone(), flags.launch());
            if !file.is_empty() {
                peer_files::model_list(file.as_ref(), &Default::default(), report);
            }
            Ok((launch?, Some(Peer::TensorFlowServing)))
        }
        _ => Err(Error::invalid("that command starts no server")
            .with_hint("give `serve`, `tritonserver`, `tensorflow_model_server` or `bentoml serve`")),
    }
}

fn remove_flag_named_in(message: &str, words: &mut Vec<OsString>) -> Option<()> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let flag = message.split(|c| !is_name(c)).find(|word| word.starts_with("--"))?;
    let index = words.iter().position(|word| word.to_string_lossy().split('=').next() == Some(flag))?;
    let has_own_value = words.remove(index) != flag;
    if !has_own_value && words.get(index).is_some_and(|next| !next.to_string_lossy().starts_with('-')) {
        words.remove(index);
    }
    Some(())
}
