//! Which files and folders are language models, and which of a hub model's files an engine needs.

use std::path::Path;

use infermux_system::files::entries;
use infermux_system::storage;
use serde_json::Value;

pub const CONFIG: &str = "config.json";
pub const MODEL_JSON: &str = "model.json";
const MAX_JSON_BYTES: u64 = 1 << 20;
const WEIGHTS: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];
/// A folder with one of these is that kind of model, whatever it was converted from.
const OTHER_MODELS: [&str; 9] = [
    "modules.json",
    ".onnx",
    ".gguf",
    "model.pt",
    ".pt2",
    ".plan",
    ".graphdef",
    ".savedmodel",
    "saved_model.pb",
];

/// False for an image projector, and for the later parts of a split model, which the engine finds itself.
pub fn is_first_gguf(file: &Path) -> bool {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let part = stem.rsplit_once("-of-").and_then(|(start, _)| start.rsplit_once('-'));
    let is_later =
        part.is_some_and(|(_, number)| number.len() == 5 && number.parse::<u32>().is_ok_and(|it| it > 1));
    !(is_later || stem.contains("mmproj"))
}

/// A folder in a store is not read, so any with weights passes. Its local copy decides the runtime.
pub fn is_model_folder(folder: &Path) -> bool {
    let names = entries(folder).unwrap_or_default();
    let names: Vec<_> = names.iter().map(|entry| entry.name.to_string_lossy().to_ascii_lowercase()).collect();
    let has = |wanted: &str| names.iter().any(|name| name == wanted);
    if names.iter().any(|name| OTHER_MODELS.iter().any(|end| name.ends_with(end))) {
        return false;
    }
    let has_weights =
        WEIGHTS.into_iter().any(has) || names.iter().any(|name| name.starts_with("pytorch_model"));
    if storage::is_url(folder) {
        return has_weights;
    }
    engine_arguments(folder).is_some()
        || (has_weights && read(&folder.join(CONFIG)).is_some_and(|it| generates(&it)))
}

/// The folder's `model.json`, if it is the one that Triton's vLLM backend reads.
pub fn engine_arguments(folder: &Path) -> Option<Value> {
    read(&folder.join(MODEL_JSON)).filter(|arguments| arguments["model"].is_string())
}

fn read(file: &Path) -> Option<Value> {
    // Opening a pipe would block.
    parse(&file.is_file().then(|| storage::read(file, MAX_JSON_BYTES))?.ok()?)
}

fn parse(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(json)).ok()
}

/// Whether a `config.json` is that of a decoder, which may also take images or audio.
fn generates(config: &Value) -> bool {
    let is_decoder = |name: &str| {
        ["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"].iter().any(|end| name.ends_with(end))
    };
    let names = config["architectures"].as_array().into_iter().flatten();
    config["is_encoder_decoder"] != true && names.filter_map(Value::as_str).any(is_decoder)
}

/// Chooses among a hub model's `paths`, given its `config.json`. `None` if it is no language model.
pub fn choose_hub_files(config: &[u8], paths: &[&str]) -> Option<Vec<String>> {
    let has = |name: &str| paths.contains(&name);
    if !generates(&parse(config)?) || has("modules.json") || !WEIGHTS.into_iter().any(has) {
        return None;
    }
    let is_needed = |path: &str| match path.rsplit_once('.') {
        // A download never gives the engine its flags.
        _ if path.contains('/') || path == MODEL_JSON => false,
        Some((stem, "safetensors")) => stem.starts_with("model"),
        // The code runs only if the operator's `args` trust it.
        Some((_, extension)) => ["json", "jinja", "model", "tiktoken", "txt", "py"].contains(&extension),
        None => false,
    };
    Some(paths.iter().copied().filter(|path| is_needed(path)).map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_part_of_a_model_counts() {
        for (name, is_first) in [
            ("a-00001-of-00002.gguf", true),
            ("best-2-of-3.gguf", true),
            ("a-00002-of-00002.gguf", false),
            ("mmproj-F16.gguf", false),
        ] {
            assert_eq!(is_first_gguf(Path::new(name)), is_first, "{name}");
        }
    }

    #[test]
    fn encoders_and_their_hybrids_are_left_to_other_runtimes() {
        let chosen = |config: &str, paths: &[&str]| choose_hub_files(config.as_bytes(), paths).is_some();
        let (decoder, weights) = (r#"{"architectures": ["Qwen3ForCausalLM"]}"#, "model.safetensors");
        assert!(chosen(decoder, &[weights]));
        assert!(!chosen(decoder, &[weights, "modules.json"]) && !chosen(decoder, &["onnx/model.onnx"]));
        assert!(!chosen(r#"{"architectures": ["BertForMaskedLM"]}"#, &[weights]));
        let t5 = r#"{"architectures": ["T5ForConditionalGeneration"], "is_encoder_decoder": true}"#;
        assert!(!chosen(t5, &[weights]));
    }
}
