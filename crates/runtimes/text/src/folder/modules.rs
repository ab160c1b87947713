//! `modules.json`: the steps of a sentence-transformers model, in order.

use std::path::{Component, Path, PathBuf};

use infermux_model::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{read_json, unsupported};

pub struct Module {
    /// The name of its class, which has been in several packages.
    pub kind: String,
    pub path: PathBuf,
    /// Null if it has none.
    pub config: Value,
}

#[derive(Deserialize)]
struct Entry {
    path: PathBuf,
    r#type: String,
}

/// The transformer's folder, and the modules after it.
pub fn read(root: &Path) -> Result<Option<(PathBuf, Vec<Module>)>> {
    let Some(entries) = read_json::<Vec<Entry>>(root, "modules.json")? else { return Ok(None) };
    let module = |Entry { path, r#type }| {
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::invalid(format!("modules.json names {}, outside its folder", path.display())));
        }
        let class = r#type.strip_prefix("sentence_transformers.").and_then(|it| it.rsplit('.').next());
        let kind = class.ok_or_else(|| unsupported(format!("the module `{type}`")))?.into();
        let config = read_json(&root.join(&path), "config.json");
        let config = config.map_err(|error| error.prefixed(format!("in the module `{kind}`: ")))?;
        Ok(Module { kind, path: root.join(path), config: config.unwrap_or_default() })
    };
    let mut modules = entries.into_iter().map(module);
    match modules.next().transpose()? {
        Some(first) if first.kind == "Transformer" => Ok(Some((first.path, modules.collect::<Result<_>>()?))),
        Some(first) => Err(unsupported(format!("the module `{}`", first.kind))),
        None => Err(Error::invalid("modules.json lists no module")),
    }
}
