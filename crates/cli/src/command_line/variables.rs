//! Gives each flag an `INFERMUX_*` variable, by rule, so that a new flag gets one automatically.
//!
//! The servers' flags share one set of names. Those of the other commands have the command's name in
//! front, since `--timeout` or `--json` means something else to each.

use std::ffi::{OsStr, OsString};

use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, ArgAction, Command};

const PREFIX: &str = "INFERMUX_";
/// The project's scripts and tests have these, and Kubernetes sets the last two for a Service called `infermux`.
const RESERVED: [&str; 7] =
    ["BIN", "CACHE", "CACHE_LOCKED", "CORPUS", "SEED", "SERVICE_HOST", "SERVICE_PORT"];
const NOT_SERVERS: [&str; 6] = ["check", "infer", "score", "bench", "rollout", "replay"];
/// An empty variable counts as unset, but not where that would leave a server open.
const SECURITY_WORDS: [&str; 5] = ["KEY", "TLS", "SSL", "CERT", "RESTRICTED"];

pub type Environment<'a> = &'a dyn Fn(&OsStr) -> Option<OsString>;

pub fn attach(root: Command, environment: Environment<'_>) -> Command {
    let serve = root.find_subcommand("serve").into_iter().flat_map(Command::get_arguments);
    let serve: Vec<String> = serve.filter_map(Arg::get_long).map(String::from).collect();
    root.mut_subcommands(|command| attach_to(command, &serve, environment))
}

fn attach_to(command: Command, serve: &[String], environment: Environment<'_>) -> Command {
    let own = command.get_name().to_owned();
    let name = |flag: &Arg| {
        let long = flag.get_long().filter(|_| !flag.is_hide_set())?;
        let is_shared = !NOT_SERVERS.contains(&&*own)
            || (["check", "score", "replay"].contains(&&*own) && serve.iter().any(|it| it == long));
        let name = if is_shared { long.into() } else { format!("{own}_{long}") };
        let name = name.replace('-', "_").to_uppercase();
        (!RESERVED.contains(&&*name)).then(|| OsString::from(format!("{PREFIX}{name}")))
    };
    let command = command.mut_args(|flag| {
        let declared = flag.get_env().map(OsString::from);
        // A variable that the replaced server defines wins over the `INFERMUX_*` one.
        let is_ours = declared.as_ref().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX));
        let names = declared.into_iter().chain(name(&flag).filter(|_| !is_ours)).collect();
        // A value may be a secret, and help is pasted into bug reports.
        read_from(flag, names, environment).hide_env_values(true)
    });
    command.mut_subcommands(|command| attach_to(command, serve, environment))
}

fn read_from(mut flag: Arg, names: Vec<OsString>, environment: Environment<'_>) -> Arg {
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);
    if is_switch {
        flag = flag.value_parser(BoolishValueParser::new());
    }
    let mut set = names.iter().filter_map(|name| Some((name, environment(name)?)));
    match set.find(|(name, value)| counts_as_set(name, value, is_switch)) {
        Some((name, value))
            if matches!(flag.get_action(), ArgAction::Append) && value.to_string_lossy().contains('\n') =>
        {
            flag.env(name).value_delimiter('\n')
        }
        Some((name, _)) => flag.env(name),
        None => match names.iter().find(|name| environment(name).is_none()) {
            Some(unset) => flag.env(unset),
            None => flag.env(None),
        },
    }
}

fn counts_as_set(name: &OsStr, value: &OsStr, is_switch: bool) -> bool {
    let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
    // For a Service called `infermux` or `infermux-grpc`, Kubernetes sets NAME_PORT=tcp://10.0.0.7:8000.
    let is_injected = name.ends_with("_PORT") && text.contains("://");
    // To clap, a switch that is set to false still conflicts with others and requires them.
    let is_off = is_switch
        && BoolishValueParser::new().parse_ref(&Command::new("infermux"), None, value).is_ok_and(|on| !on);
    let is_blank = text.is_empty() && !SECURITY_WORDS.iter().any(|guard| name.contains(guard));
    !(is_injected || is_off || is_blank)
}

/// Adds to a parse error the variables that set the offending flags, which clap does not name.
pub fn name_variables(mut error: clap::Error, root: &Command, words: &[OsString]) -> clap::Error {
    let command =
        words.iter().skip(1).fold(root, |command, word| command.find_subcommand(word).unwrap_or(command));
    let text = error.to_string();
    let is_named =
        |long: &str| [" ", "'", "[", "="].iter().any(|end| text.contains(&format!("'--{long}{end}")));
    let named = command.get_arguments().filter(|flag| flag.get_long().is_some_and(is_named));
    let set = named.filter_map(Arg::get_env).filter(|name| std::env::var_os(name).is_some());
    let tips: Vec<_> =
        set.map(|name| format!("{} is set in the environment", name.display()).into()).collect();
    if !tips.is_empty() {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variable(path: &[&str], long: &str, set: &[(&str, &str)]) -> Option<String> {
        let environment =
            |name: &OsStr| set.iter().find(|(key, _)| name == *key).map(|(_, value)| value.into());
        let root = attach(super::super::declared(), &environment);
        let command = path.iter().fold(&root, |command, name| command.find_subcommand(name).unwrap());
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(long)).unwrap();
        flag.get_env().map(|name| name.display().to_string())
    }

    #[test]
    fn names_follow_from_flags() {
        for (command, long, expected) in [
            ("serve", "http-port", "INFERMUX_HTTP_PORT"),
            ("tensorflow_model_server", "model_name", "INFERMUX_MODEL_NAME"),
            ("check", "onnx-engine", "INFERMUX_ONNX_ENGINE"),
            ("check", "json", "INFERMUX_CHECK_JSON"),
            ("bench", "seed", "INFERMUX_BENCH_SEED"),
            ("bench", "url", "INFERMUX_URL"),
        ] {
            assert_eq!(variable(&[command], long, &[]).as_deref(), Some(expected));
        }
    }

    #[test]
    fn ours_stands_in_for_a_peers_but_not_for_what_kubernetes_sets() {
        let port = |set| variable(&["bentoml", "serve"], "port", set);
        assert_eq!(port(&[("INFERMUX_PORT", "1")]).unwrap(), "INFERMUX_PORT");
        assert_eq!(port(&[("INFERMUX_PORT", "1"), ("BENTOML_PORT", "2")]).unwrap(), "BENTOML_PORT");
        assert_eq!(variable(&["serve"], "grpc-port", &[("INFERMUX_GRPC_PORT", "tcp://10.0.0.7:1")]), None);
    }
}
