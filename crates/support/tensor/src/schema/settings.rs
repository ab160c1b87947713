//! What the settings file says of a model's columns, laid over what the model says.

use serde::{Deserialize, Serialize};

use super::{Column, ColumnType, Schema, SchemaError};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SchemaSettings {
    /// Some of the model's columns, by name. If the model has no names: all of them, in order.
    pub schema: Vec<Column>,
    pub optional_columns: Vec<String>,
}

impl SchemaSettings {
    pub fn is_empty(&self) -> bool {
        self.schema.is_empty() && self.optional_columns.is_empty()
    }
}

impl Schema {
    /// Applying the same settings again changes nothing.
    pub fn with_settings(&self, settings: &SchemaSettings) -> Result<Self, SchemaError> {
        let mut columns = self.columns.clone();
        if self.has_names() {
            for written in &settings.schema {
                overlay(&mut columns[self.place_for(&written.name, "schema")?], written);
            }
        } else if settings.schema.len() == columns.len() {
            columns.iter_mut().zip(&settings.schema).for_each(|(own, written)| overlay(own, written));
        } else if !settings.schema.is_empty() {
            return Err(SchemaError::Count { written: settings.schema.len(), own: columns.len() });
        }
        let mut schema = Self::new(columns)?;
        for name in &settings.optional_columns {
            let place = schema.place_for(name, "optional_columns")?;
            schema.columns[place].optional = true;
        }
        Ok(schema)
    }

    fn place_for(&self, name: &str, key: &'static str) -> Result<usize, SchemaError> {
        self.place_of(name.as_bytes()).ok_or_else(|| SchemaError::NoSuchColumn {
            key,
            name: name.into(),
            names: self.input_names.join(", "),
        })
    }
}

fn overlay(own: &mut Column, written: &Column) {
    let mut column = Column { unread: own.unread || written.unread, ..written.clone() };
    if written.kind == ColumnType::Category && written.categories.is_empty() {
        (column.categories, column.ordered) = (own.categories.clone(), own.ordered || written.ordered);
    }
    if written.missing == super::Missing::default() {
        column.missing = own.missing;
    }
    *own = column;
}
