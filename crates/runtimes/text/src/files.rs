//! Which folders are text models, and which of their files are read.

use std::path::{Path, PathBuf};

use infermux_model::{Code, Error, Result};
use infermux_system::files::{entries, exists};

use crate::encoder::Architecture;
use crate::folder::plain_kind;
use crate::weights::{FILE, INDEX_FILE};

pub const EXPORT_COMMAND: &str = "optimum-cli export onnx --model MODEL FOLDER/onnx";
const NESTED_GRAPH: &str = "onnx/model.onnx";
const TOKENIZERS: [&str; 2] = ["tokenizer.json", "vocab.txt"];
/// Recognised only to say how to convert it.
const PICKLED_WEIGHTS: &str = "pytorch_model.bin";
/// A folder with one of these is that kind of model, whatever it was converted from.
const OTHER_MODELS: [&str; 6] =
    ["model.pt", "model.pt2", "model.plan", "model.graphdef", "model.savedmodel", "saved_model.pb"];

/// `folder` has a `config.json` or a `modules.json`, and may be in a store.
pub fn is_model(folder: &Path) -> bool {
    let has_any = |names: &[&str]| names.iter().any(|name| exists(&folder.join(name)));
    !has_any(&OTHER_MODELS)
        && (has_any(&["modules.json", FILE, INDEX_FILE, PICKLED_WEIGHTS])
            || (has_any(&TOKENIZERS) && graph(folder).is_some()))
}

/// The ONNX file that would be served for its tensors if the folder held nothing else.
pub fn top_graph(folder: &Path) -> Option<PathBuf> {
    let paths = entries(folder).ok()?.into_iter().map(|entry| entry.name);
    let is_graph = |name: &std::ffi::OsString| {
        let name = name.to_string_lossy().to_ascii_lowercase();
        name.ends_with(".onnx") && !name.starts_with('.')
    };
    match paths.filter(is_graph).collect::<Vec<_>>().as_slice() {
        [only] => Some(folder.join(only)),
        many => many.iter().find(|name| *name == "model.onnx").map(|name| folder.join(name)),
    }
}

pub fn graph(folder: &Path) -> Option<PathBuf> {
    top_graph(folder).or_else(|| Some(folder.join(NESTED_GRAPH)).filter(|path| exists(path)))
}

/// Why a model with no ONNX file cannot run, given why it cannot run natively.
pub fn needs_graph(cause: &Error) -> Error {
    let message = format!("the model has no ONNX file, and needs one since {}", cause.message());
    let export = format!("export it with `{EXPORT_COMMAND}`");
    Error::new(Code::Unimplemented, message)
        .with_hint(cause.hint().map_or_else(|| export.clone(), |other| format!("{other}, or {export}")))
}

pub fn no_weights() -> Error {
    Error::invalid(format!("it has no {FILE}")).with_hint("save it again with `save_pretrained`")
}

/// Chooses among a hub model's `paths`, given its `config.json`. The error says why it is no text model.
/// With `is_graph_named`, the user has asked for an ONNX file, so the other weights are left.
pub fn choose_hub_files(
    config: &[u8],
    paths: &[&str],
    has_graph: bool,
    is_graph_named: bool,
) -> Result<Vec<String>> {
    let config =
        serde_json::from_slice(config).map_err(|cause| Error::invalid(format!("config.json: {cause}")))?;
    let has = |name| paths.contains(&name);
    if !has("modules.json") {
        plain_kind(&config)?;
    }
    let native = Architecture::read(&config)
        .and_then(|_| if has(FILE) || has(INDEX_FILE) { Ok(()) } else { Err(no_weights()) });
    if let (Err(cause), false) = (&native, has_graph) {
        return Err(needs_graph(cause));
    }
    let needs_weights = native.is_ok() && !is_graph_named;
    let is_needed = |path: &str| match path.split_once('/') {
        // sentence-transformers numbers its modules' folders.
        Some((module, file)) => {
            module.split_once('_').is_some_and(|(number, _)| number.parse::<u8>().is_ok())
                && matches!(file, "config.json" | FILE)
        }
        None => match path {
            "config.json" | "modules.json" | "config_sentence_transformers.json" => true,
            "tokenizer.json" | "tokenizer_config.json" => true,
            "vocab.txt" | "added_tokens.json" => !has("tokenizer.json"),
            FILE => needs_weights,
            _ if path == INDEX_FILE || (path.starts_with("model-") && path.ends_with(".safetensors")) => {
                needs_weights && !has(FILE)
            }
            _ => path.starts_with("sentence_") && path.ends_with("_config.json"),
        },
    };
    Ok(paths.iter().copied().filter(|path| is_needed(path)).map(String::from).collect())
}
