//! The inputs of MLflow's signature, as the columns of a schema.

use infermux_model::Result;
use infermux_tensor::schema::{ColumnSettings, ColumnType};
use serde::Deserialize;
use serde_json::Value;

use crate::manifest::{Manifest, invalid};

#[derive(Debug, PartialEq)]
pub enum Inputs {
    /// There is no signature.
    Unknown,
    Tensors,
    Columns(Vec<ColumnSettings>),
    /// A column holds lists, objects or bytes.
    Nested,
}

#[derive(Deserialize)]
struct Written {
    /// A frame's columns may be named by numbers.
    name: Option<Value>,
    #[serde(rename = "type")]
    kind: String,
    required: Option<bool>,
    /// Before MLflow 2.10.
    optional: Option<bool>,
}

impl Inputs {
    pub fn of(manifest: &Manifest) -> Result<Self> {
        let Some(text) = manifest.signature.as_ref().and_then(|it| it.inputs.as_ref()) else {
            return Ok(Self::Unknown);
        };
        let written: Vec<Written> =
            serde_json::from_str(text).map_err(|error| invalid(format!("`signature.inputs`: {error}")))?;
        Ok(match written.first() {
            None => Self::Unknown,
            Some(first) if first.kind == "tensor" => Self::Tensors,
            Some(_) => {
                written.iter().map(Written::column).collect::<Option<_>>().map_or(Self::Nested, Self::Columns)
            }
        })
    }

    pub fn columns(&self) -> Vec<ColumnSettings> {
        if let Self::Columns(columns) = self { columns.clone() } else { Vec::new() }
    }
}

impl Written {
    fn column(&self) -> Option<ColumnSettings> {
        let kind = match &*self.kind {
            "double" | "float" => Some(ColumnType::Number),
            "long" | "integer" => Some(ColumnType::Integer),
            "boolean" => Some(ColumnType::Boolean),
            "string" => Some(ColumnType::Text),
            "datetime" => Some(ColumnType::Date),
            // As for a column that was empty in the example.
            "any" => None,
            _ => return None,
        };
        Some(ColumnSettings {
            name: self.name.as_ref().map(|name| name.as_str().map_or_else(|| name.to_string(), Into::into)),
            kind,
            optional: self.required.map(|is_required| !is_required).or(self.optional),
            ..ColumnSettings::default()
        })
    }
}
