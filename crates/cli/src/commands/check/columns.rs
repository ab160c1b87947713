//! A table model's columns, in words.

use infermux_tensor::schema::{Column, ColumnType, Missing, Schema, Source};

const MAX_SHOWN_CATEGORIES: usize = 8;

/// A line for each column.
pub fn lines(schema: &Schema) -> impl Iterator<Item = String> {
    schema.columns().iter().enumerate().map(|(place, column)| {
        let source = match column.source {
            Source::Model => "the model",
            Source::Mlflow => "MLflow's signature",
            Source::Config => "config.pbtxt",
            Source::Settings => "the settings",
        };
        format!("{}: {} (type from {source})", schema.input_name(place), described(column))
    })
}

fn described(column: &Column) -> String {
    if column.unread {
        return "not read, so optional and of any type".into();
    }
    let missing = match column.missing {
        Missing::Nan => None,
        Missing::None => Some("given None if missing"),
        Missing::Na => Some("given pd.NA if missing"),
        Missing::Refused => Some("never missing"),
    };
    let mut parts = vec![kind(column)];
    parts.extend(column.optional.then_some("optional").into_iter().chain(missing).map(String::from));
    parts.extend(column.missing_values.iter().map(|value| format!("{value:?} is missing")));
    parts.join("; ")
}

fn kind(column: &Column) -> String {
    let name = match column.kind {
        ColumnType::Number => "number",
        ColumnType::Integer => "integer",
        ColumnType::Boolean => "boolean",
        ColumnType::Text => "text",
        ColumnType::Date => "date",
        ColumnType::Category => "category",
    };
    let shown: Vec<_> =
        column.categories.iter().take(MAX_SHOWN_CATEGORIES).map(ToString::to_string).collect();
    let listed = shown.join(if column.ordered { " < " } else { ", " });
    match column.categories.len() - shown.len() {
        _ if shown.is_empty() => name.into(),
        0 => format!("{name} of {listed}"),
        more => format!("{name} of {listed} and {more} more"),
    }
}
