//! The golden requests of the `--config` file.

use std::path::Path;

use infermux_engine::{Golden, Tolerance, Values};
use serde::Deserialize;
use toml::Value;

use super::read_file;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GoldenEntry {
    name: Option<String>,
    signature: Option<String>,
    /// Each is a table of values by name, or the path of a JSON file.
    inputs: Value,
    outputs: Value,
    tolerance: Option<f64>,
    relative_tolerance: Option<f64>,
    from_version: Option<i64>,
    to_version: Option<i64>,
}

impl GoldenEntry {
    /// `index` names one that has no name, and `folder` is where relative paths start.
    pub fn golden(self, index: usize, folder: &Path) -> Result<Golden, String> {
        let name = self.name.unwrap_or_else(|| (index + 1).to_string());
        let wrong = |cause: &str| format!("golden request '{name}': {cause}");
        let values =
            |given, key| tensors(given, key, folder).map_err(|why| wrong(&format!("`{key}`: {why}")));
        let (inputs, outputs) = (values(&self.inputs, "inputs")?, values(&self.outputs, "outputs")?);
        if outputs.is_empty() {
            return Err(wrong("`outputs` must name an output"));
        }
        let tolerance = Tolerance::of(self.tolerance, self.relative_tolerance).map_err(|why| wrong(&why))?;
        let versions = self.from_version.unwrap_or(0)..=self.to_version.unwrap_or(i64::MAX);
        if versions.is_empty() {
            return Err(wrong("`from_version` must not be above `to_version`"));
        }
        Ok(Golden { name, versions, signature: self.signature.map(Into::into), inputs, outputs, tolerance })
    }
}

fn tensors(given: &Value, key: &str, folder: &Path) -> Result<Vec<Values>, String> {
    match given {
        Value::String(file) => {
            let text = read_file(&folder.join(file)).map_err(|error| error.to_string())?;
            Values::parse(text.as_bytes(), key).map_err(|cause| format!("{file}: {cause}"))
        }
        Value::Table(_) => Values::parse(json(given).as_bytes(), key),
        _ => Err("give a table like { x = [[1, 2]] }, or the name of a JSON file".into()),
    }
}

/// Unlike `serde_json`, keeps `nan` and `inf`.
fn json(value: &Value) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    match value {
        Value::Float(number) if number.is_nan() => "NaN".into(),
        Value::Float(number) => format!("{number:?}").replace("inf", "Infinity"),
        Value::Integer(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        Value::String(text) => quoted(text),
        Value::Datetime(moment) => quoted(&moment.to_string()),
        Value::Array(items) => format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(",")),
        Value::Table(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|(key, it)| format!("{}:{}", quoted(key), json(it))).collect();
            format!("{{{}}}", fields.join(","))
        }
    }
}
