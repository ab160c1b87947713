//! Chooses one GGUF model among a repository's many quantisations.

use infermux_model::{Code, Error, Result};

use crate::source::Items;

fn has_extension(path: &str, extension: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, own)| own.eq_ignore_ascii_case(extension))
}

/// `key` is a file, a folder, or empty.
fn under<'a>(files: &'a Items, key: &'a str) -> impl Iterator<Item = &'a str> {
    let is_inside = move |path: &&str| {
        key.is_empty() || path.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    files.keys().map(String::as_str).filter(is_inside)
}

/// Whether `key` names a GGUF file, or holds no other kind of weights.
pub fn is_meant(files: &Items, key: &str) -> bool {
    let has = |extension| under(files, key).any(|path| has_extension(path, extension));
    has_extension(key, "gguf") || (has("gguf") && !has("onnx") && !has("safetensors"))
}

/// What the parts of a split model have in common: `NAME` of `NAME-00001-of-00003.gguf`.
fn model_of(path: &str) -> &str {
    let stem = path.rsplit_once("-of-").and_then(|(start, _)| start.rsplit_once('-'));
    let is_part = |number: &str| number.len() == 5 && number.bytes().all(|byte| byte.is_ascii_digit());
    stem.filter(|(_, number)| is_part(number)).map_or(path, |(name, _)| name)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The first file of each model. An image projector is no model.
fn models<'a>(paths: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let is_model = |path: &&str| has_extension(path, "gguf") && !file_name(path).contains("mmproj");
    let mut models: Vec<_> = paths.filter(is_model).collect();
    models.sort_unstable();
    models.dedup_by_key(|path| model_of(path));
    models
}

/// Every part of the one model that `key` names, as version 1.
pub fn choose(files: &Items, key: &str) -> Result<Items> {
    let [first] = models(under(files, key))[..] else {
        let mut names = models(under(files, ""));
        names.truncate(32);
        let hint = format!("put one of these after the model's name: {}", names.join(", "));
        let error = Error::new(Code::NotFound, "that names no single GGUF file");
        return Err(error.with_any_hint((!names.is_empty()).then_some(hint)));
    };
    let parts =
        files.iter().filter(|(path, _)| has_extension(path, "gguf") && model_of(path) == model_of(first));
    Ok(parts.map(|(path, item)| (format!("1/{}", file_name(path)), item.clone())).collect())
}
