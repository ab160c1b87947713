//! Tells what kind of thing each TARGET on the command line is.

use std::path::Path;

use infermux_core::{Code, Error, Result, Target};

pub fn target(argument: &Path) -> Result<Target> {
    refuse_url(argument)?;
    let service = argument.to_str().and_then(|text| Some((text, text.rsplit_once(':')?.1)));
    match service {
        Some((text, object)) if !argument.exists() && is_python_name(object) => {
            let folder = std::env::current_dir()
                .map_err(|error| Error::invalid(format!("cannot read the current folder: {error}")))?;
            Ok(Target::Service { name: object.into(), target: text.into(), folder, parameters: Vec::new() })
        }
        _ => Ok(Target::Path(argument.into())),
    }
}

pub fn refuse_url(argument: &Path) -> Result<()> {
    match argument.to_str().and_then(|text| text.split_once("://")) {
        // The rest of a URL may hold a credential.
        Some((scheme, _)) => {
            Err(Error::new(Code::Unimplemented, format!("{scheme}:// URLs are not supported"))
                .with_hint("copy or mount the models, and give the folder"))
        }
        None => Ok(()),
    }
}

fn is_python_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphanumeric() || "_.".contains(character))
}
