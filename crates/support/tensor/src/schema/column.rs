//! One column of a table model: its name, its type and what counts as missing.

use serde::{Deserialize, Serialize};

use crate::DataType;

/// A missing value in a BYTES tensor. It is not UTF-8, so no text can be mistaken for it.
pub const MISSING_TEXT: &[u8] = b"\xff";
/// A missing value in an INT64 tensor.
pub const MISSING_INTEGER: i64 = i64::MIN;
/// FP64 holds every integer up to this size exactly.
pub(super) const LARGEST_EXACT: u64 = 1 << 53;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    /// Empty if the model was fitted on an array.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
    /// In the model's order, so that a category's place is its code. Empty if they are not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub categories: Vec<Category>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ordered: bool,
    /// A row may leave it out, and it is then missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The model never reads it, so a row may leave it out or put anything in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unread: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing: Missing,
    /// Further cells that count as missing, such as `-` or `-999`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub missing_values: Vec<String>,
    /// It is served as numbers, though the model takes texts too. So a text of digits may not be that number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ambiguous: bool,
    /// The model takes its categories' codes, and has no list of them. So a number may be a code or a category.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Source,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnType {
    Number,
    Integer,
    Boolean,
    Text,
    /// A day or a moment, spelt in ISO 8601.
    Date,
    Category,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Category {
    Boolean(bool),
    Integer(i64),
    Number(f64),
    Text(String),
}

/// What the model is handed for a missing value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Missing {
    #[default]
    Nan,
    /// Python's `None`.
    None,
    /// pandas' `NA`.
    Na,
    /// Nothing: the model takes no missing value in this column.
    Refused,
}

/// What gave a column's type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The fitted model.
    #[default]
    Model,
    /// MLflow's signature.
    Mlflow,
    /// A datatype in `config.pbtxt`.
    Config,
    Settings,
}

impl ColumnType {
    pub fn is_numeric(self) -> bool {
        matches!(self, Self::Number | Self::Integer | Self::Boolean)
    }
}

impl Column {
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self {
            name: name.into(),
            kind,
            categories: Vec::new(),
            ordered: false,
            optional: false,
            unread: false,
            missing: Missing::Nan,
            missing_values: Vec::new(),
            ambiguous: false,
            unlisted: false,
            source: Source::Model,
        }
    }

    pub fn categorical(name: impl Into<String>, categories: Vec<Category>) -> Self {
        Self { categories, ..Self::new(name, ColumnType::Category) }
    }

    /// The datatype that it travels in, unless the model's signature has another.
    pub fn datatype(&self) -> DataType {
        let has = |test: fn(&Category) -> bool| self.categories.iter().any(test);
        match self.kind {
            ColumnType::Number | ColumnType::Integer | ColumnType::Boolean => DataType::F64,
            ColumnType::Text | ColumnType::Date => DataType::Bytes,
            ColumnType::Category if self.categories.is_empty() => DataType::Bytes,
            ColumnType::Category if has(|it| matches!(it, Category::Text(_))) => DataType::Bytes,
            ColumnType::Category
                if has(|it| matches!(it, Category::Integer(n) if n.unsigned_abs() > LARGEST_EXACT)) =>
            {
                DataType::I64
            }
            ColumnType::Category => DataType::F64,
        }
    }

    pub fn is_required(&self) -> bool {
        !(self.optional || self.unread)
    }
}

impl std::fmt::Display for Category {
    /// As Python spells it, which is how it travels in a BYTES tensor.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Boolean(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Number(value) => write!(f, "{value:?}"),
            Self::Text(value) => f.write_str(value),
        }
    }
}
