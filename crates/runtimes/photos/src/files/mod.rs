//! Finds the file beside a model that says how its photos are prepared.

mod timm;
mod transformers;

use std::collections::BTreeMap;
use std::path::Path;

use infermux_image::Recipe;
use infermux_model::{Error, ModelSource, Result};
use serde::Deserialize;
use serde_json::Value;

const PREPROCESSOR: &str = "preprocessor_config.json";
const CONFIG: &str = "config.json";
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_LABELS: usize = 1 << 20;

pub struct Described {
    pub recipe: Recipe,
    pub channels: usize,
    pub labels: Vec<String>,
}

/// `None` if there is no such file, or it is not about images.
pub fn read(source: &ModelSource) -> Result<Option<Described>> {
    for folder in folders(source) {
        let in_file = |name| move |error: Error| error.prefixed(format_args!("{name}: "));
        let described = match read_json(folder, PREPROCESSOR).map_err(in_file(PREPROCESSOR))? {
            Some(preprocessor) => {
                let config = read_json(folder, CONFIG).map_err(in_file(CONFIG))?.unwrap_or_default();
                transformers::describe(&preprocessor, &config).map_err(in_file(PREPROCESSOR))?
            }
            // Many kinds of model have a file of this name, so one that cannot be read is not taken for timm's.
            None => match read_json(folder, CONFIG) {
                Ok(Some(config)) => timm::describe(&config).map_err(in_file(CONFIG))?,
                _ => None,
            },
        };
        if described.is_some() {
            return Ok(described);
        }
    }
    Ok(None)
}

/// Nearest first. Files beside the versions count only with a `config.pbtxt`, without which they are neither
/// downloaded nor watched.
fn folders(source: &ModelSource) -> Vec<&Path> {
    let (path, model_dir) = (&*source.path, &*source.model_dir);
    let top = path.strip_prefix(model_dir).ok().and_then(|inside| inside.iter().next()?.to_str());
    let is_lone = top.is_none_or(|name| name.parse::<u64>().is_err());
    let has_config = model_dir.join("config.pbtxt").exists();
    let within = path.ancestors().take_while(|folder| folder.starts_with(model_dir));
    let mut folders: Vec<_> = within.filter(|&folder| folder != model_dir || is_lone || has_config).collect();
    // The hub's repositories keep their graphs in a folder of this name.
    folders.extend(model_dir.parent().filter(|_| is_lone && model_dir.ends_with("onnx")));
    folders
}

fn read_json(folder: &Path, name: &str) -> Result<Option<Value>> {
    let path = folder.join(name);
    let Some(file) = path.metadata().ok().filter(|it| it.is_file()) else { return Ok(None) };
    if file.len() > MAX_FILE_BYTES {
        return Err(Error::invalid(format!("it is larger than the limit of {MAX_FILE_BYTES} bytes")));
    }
    let text = std::fs::read_to_string(path).map_err(invalid)?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(invalid)
}

fn invalid(cause: impl ToString) -> Error {
    Error::invalid(cause.to_string())
}

/// A field that may be absent or null.
fn field<'a, T: Deserialize<'a>>(object: &'a Value, name: &str) -> Result<Option<T>> {
    Option::deserialize(&object[name]).map_err(|cause| Error::invalid(format!("`{name}`: {cause}")))
}

/// One value serves for all three channels.
pub fn per_channel(name: &str, values: &[f64]) -> Result<[f64; 3]> {
    match *values {
        [all] => Ok([all; 3]),
        [first, second, third] => Ok([first, second, third]),
        _ => Err(Error::invalid(format!("`{name}` has {} values, and needs 1 or 3", values.len()))),
    }
}

fn channel_field(object: &Value, name: &str) -> Result<Option<[f64; 3]>> {
    match object[name].as_f64() {
        Some(all) => Ok(Some([all; 3])),
        None => field::<Vec<f64>>(object, name)?.map(|values| per_channel(name, &values)).transpose(),
    }
}

/// A list of names, or names by their index.
fn labels(object: &Value, name: &str) -> Result<Vec<String>> {
    let Some(by_index) = object[name].is_object().then(|| field::<BTreeMap<usize, String>>(object, name))
    else {
        return Ok(field(object, name)?.unwrap_or_default());
    };
    let mut labels = Vec::new();
    for (index, label) in by_index?.unwrap_or_default() {
        if index >= MAX_LABELS {
            return Err(Error::invalid(format!("`{name}` has more than {MAX_LABELS} classes")));
        }
        labels.resize(index, String::new());
        labels.push(label);
    }
    Ok(labels)
}

/// Among a hub model's `paths`, those that describe its photos. `config` is its `config.json`.
pub fn choose_hub_files(config: &[u8], paths: &[&str]) -> Vec<String> {
    if paths.contains(&PREPROCESSOR) {
        return vec![PREPROCESSOR.into(), CONFIG.into()];
    }
    let is_timm = serde_json::from_slice(config).is_ok_and(|config| timm::settings(&config).is_some());
    Vec::from_iter(is_timm.then(|| CONFIG.into()))
}
