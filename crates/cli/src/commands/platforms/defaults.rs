//! Fills in the command line that a platform leaves out: SageMaker passes only `serve`, and Vertex AI nothing.

use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command};

use super::variables::{DEFAULT_MODEL, INFERENCE_TYPE, PING_MODE, TRITON_PREFIX, Variables};

/// Where SageMaker unpacks the model of a single-model endpoint.
const SAGEMAKER_MODEL: &str = "/opt/ml/model";
/// The image sets it, since a target in its command would outrank a platform's.
const DEFAULT_TARGET: &str = "INFERMUX_DEFAULT_TARGET";
const ADDITIONAL_ARGS: &str = "SAGEMAKER_TRITON_ADDITIONAL_ARGS";

/// After `SAGEMAKER_TRITON_`, the variables that stand for the flag of the same name.
const TRITON_FLAGS: [&str; 8] = [
    "ALLOW_GRPC",
    "ALLOW_METRICS",
    "GRPC_PORT",
    "METRICS_PORT",
    "LOG_VERBOSE",
    "LOG_INFO",
    "LOG_WARNING",
    "LOG_ERROR",
];

/// The first of `words` is the program's name.
pub fn complete(root: Command, words: &mut Vec<OsString>) -> Command {
    let variables = Variables::read();
    let is_lone_serve = matches!(&words[..], [_, only] if only == "serve");
    // On a single-model endpoint SageMaker may set no variable at all.
    let is_sagemaker = variables.is_sagemaker() || (is_lone_serve && Path::new(SAGEMAKER_MODEL).is_dir());
    if is_lone_serve && variables.tritons().next().is_some() {
        words.truncate(1);
        words.extend(as_tritons_image(&variables).into_iter().map(OsString::from));
    } else if is_lone_serve && is_sagemaker {
        words.push("--allow-sagemaker".into());
    }

    let target = variables.get("AIP_STORAGE_URI").or(is_sagemaker.then_some(SAGEMAKER_MODEL));
    let with_target = |flag: Arg, target: Option<&str>| match target {
        _ if variables.is_multi_model() => flag.required(false),
        Some(target) => flag.required(false).default_value(target.to_owned()),
        None => flag,
    };
    root.mut_subcommands(|command| {
        let name = command.get_name().to_owned();
        command.mut_args(|flag| match (name.as_str(), flag.get_id().as_str()) {
            ("serve", "targets") => with_target(flag, target.or(variables.get(DEFAULT_TARGET))),
            ("tritonserver", "model_repository") => with_target(flag, target),
            ("tritonserver", "allow_http" | "allow_grpc") if variables.is_vertex_ai() => {
                flag.default_value("false")
            }
            _ => flag,
        })
    })
}

/// What `serve` means in Triton's SageMaker image, but on the address that our `serve` would have used.
fn as_tritons_image(variables: &Variables) -> Vec<String> {
    let host = variables.get("INFERMUX_HOST").unwrap_or("127.0.0.1");
    let fixed = "tritonserver --allow-sagemaker=true --model-control-mode=explicit \
                 --allow-http=false --allow-grpc=false --allow-metrics=false";
    let mut words: Vec<_> = fixed.split_whitespace().map(String::from).collect();
    words.extend([format!("--http-address={host}"), format!("--grpc-address={host}")]);
    if !variables.is_multi_model() {
        words.push(format!("--model-repository={SAGEMAKER_MODEL}"));
        words.push(format!("--load-model={}", variables.get(DEFAULT_MODEL).unwrap_or("*")));
    }
    words.extend(TRITON_FLAGS.iter().filter_map(|name| {
        let value = variables.get(&format!("{TRITON_PREFIX}{name}"))?;
        Some(format!("--{}={value}", name.to_lowercase().replace('_', "-")))
    }));
    words.extend(variables.get(ADDITIONAL_ARGS).unwrap_or_default().split_whitespace().map(String::from));
    words
}

/// A warning for each of Triton's variables that does nothing. Under `tritonserver`, those that stand for flags
/// have been turned into them, here or by Triton's own script.
pub(super) fn unused(variables: &Variables, is_triton: bool) -> Vec<String> {
    let warning = |name: &str| {
        let is_flag = name == ADDITIONAL_ARGS || TRITON_FLAGS.contains(&&name[TRITON_PREFIX.len()..]);
        match is_flag {
            _ if [DEFAULT_MODEL, INFERENCE_TYPE, PING_MODE].contains(&name) => None,
            true if is_triton => None,
            true => Some(format!("{name} has no effect: it is read only when `serve` has no arguments")),
            false => Some(format!("{name} has no effect")),
        }
    };
    variables.tritons().filter_map(warning).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command_line::{self, Command as Parsed};

    fn variables(pairs: &[(&str, &str)]) -> Variables {
        Variables::of(pairs.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn tritons_variables_become_its_flags_and_never_widen_the_address() {
        let set = variables(&[
            (DEFAULT_MODEL, "m"),
            ("SAGEMAKER_TRITON_ALLOW_METRICS", "true"),
            (ADDITIONAL_ARGS, "--id  mine --allow-vertex-ai false"),
        ]);
        let words = ["infermux".to_owned()].into_iter().chain(as_tritons_image(&set));
        let (command, _) = command_line::parse(words.map(Into::into).collect()).unwrap();
        let Parsed::Tritonserver(flags) = command else { panic!("another command") };
        assert_eq!((flags.allow_http, flags.allow_grpc, flags.allow_metrics), (false, false, true));
        assert_eq!((&*flags.id, &*flags.http_address), ("mine", "127.0.0.1"));
        assert_eq!((flags.load_model.concat(), flags.platforms.port()), ("m".into(), Some(8080)));
    }

    #[test]
    fn a_notebooks_variables_are_not_an_endpoints() {
        let set =
            variables(&[("SAGEMAKER_REGION", "a"), ("SAGEMAKER_BIND_TO_PORT", ""), ("AIP_MODEL_DIR", "b")]);
        assert!(!set.is_sagemaker() && !set.is_vertex_ai());
    }
}
