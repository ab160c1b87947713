//! Tells what kind of thing each TARGET on the command line is.

use std::path::Path;

use infermux_engine::storage::{self, Asker};
use infermux_engine::{Error, Result, Target};

pub fn target(argument: &Path) -> Result<Target> {
    storage::admit(argument, Asker::Operator)?;
    let local = argument.to_str().filter(|_| !storage::is_url(argument));
    let service = local.and_then(|text| Some((text, text.rsplit_once(':')?.1)));
    match service {
        Some((text, object)) if !argument.exists() && is_python_name(object) => {
            let folder = std::env::current_dir()
                .map_err(|error| Error::invalid(format!("cannot read the current folder: {error}")))?;
            Ok(Target::Service { name: object.into(), target: text.into(), folder, parameters: Vec::new() })
        }
        _ => Ok(Target::Path(argument.into())),
    }
}

fn is_python_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || "_.".contains(character))
}
