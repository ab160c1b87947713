//! What is declared of a model's columns, laid over what the model says.
//!
//! A Python worker must know the types before it tries the model, so `python/infermux/_classic/declared.py`
//! applies the same rules there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Category, Column, ColumnType, Missing, Schema, SchemaError, Source};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct SchemaSettings {
    /// From MLflow's signature. It yields to the categories that the model knows, and to `schema`.
    pub signature: Vec<ColumnSettings>,
    /// Some of the model's columns, by name. If the model has no names: all of them, in order.
    pub schema: Vec<ColumnSettings>,
    pub optional_columns: Vec<String>,
}

/// The fields of one [`Column`] that are declared. The model gives the rest.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ColumnSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<ColumnType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub categories: Option<Vec<Category>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<Missing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_values: Option<Vec<String>>,
}

impl SchemaSettings {
    pub fn is_empty(&self) -> bool {
        self.signature.is_empty() && self.schema.is_empty() && self.optional_columns.is_empty()
    }

    /// The places, among a model's own `columns`, of those that are declared to hold categories or texts.
    pub fn declared_categories(&self, columns: &[Column]) -> Vec<usize> {
        let entries =
            [&self.signature, &self.schema].into_iter().flat_map(|all| all.iter().zip(places(columns, all)));
        let is_category =
            |it: &ColumnSettings| matches!(it.declared_kind(), Some(ColumnType::Category | ColumnType::Text));
        entries.filter_map(|(entry, place)| place.filter(|_| is_category(entry))).collect()
    }

    /// Finds what is wrong whatever the model.
    pub fn check(&self) -> Result<(), SchemaError> {
        if self.schema.is_empty() {
            return Ok(());
        }
        Schema::new(self.schema.iter().map(ColumnSettings::to_column).collect()).map(drop)
    }

    /// The schema of a model that has none of its own, from a declaration of every column.
    pub fn whole(&self) -> Option<Result<Schema, SchemaError>> {
        let all = [&self.signature, &self.schema].into_iter().find(|all| !all.is_empty())?;
        let columns = all.iter().map(ColumnSettings::to_column).collect();
        Some(Schema::new(columns).and_then(|schema| schema.with_settings(self)))
    }
}

impl ColumnSettings {
    fn to_column(&self) -> Column {
        let categories = self.categories.clone().unwrap_or_default();
        let kind = self.declared_kind().unwrap_or(ColumnType::Number);
        Column { categories, ..Column::new(self.name.clone().unwrap_or_default(), kind) }
    }

    fn declared_kind(&self) -> Option<ColumnType> {
        self.kind.or(self.categories.as_ref().map(|_| ColumnType::Category))
    }

    fn apply_signature(&self, column: &mut Column) {
        if column.kind.is_numeric()
            && let Some(kind) = self.kind.filter(|kind| kind.is_numeric())
        {
            (column.kind, column.source) = (kind, Source::Mlflow);
        }
        column.optional = self.optional.unwrap_or_default();
    }

    fn apply(&self, column: &mut Column) -> Result<(), SchemaError> {
        let spelled = |all: &[Category]| all.iter().map(Category::to_string).collect::<BTreeSet<_>>();
        if let Some(example) = column.categories.first() {
            let has_numbers = !column.categories.iter().any(|it| matches!(it, Category::Text(_)));
            if self.kind.is_some_and(|kind| kind != ColumnType::Category && kind.is_numeric() != has_numbers)
            {
                return Err(SchemaError::Categorical {
                    name: column.name.clone(),
                    example: example.to_string(),
                });
            }
            if self.categories.as_ref().is_some_and(|it| spelled(it) != spelled(&column.categories)) {
                return Err(SchemaError::OtherCategories(column.name.clone()));
            }
        } else {
            column.kind = self.declared_kind().unwrap_or(column.kind);
            column.categories = self.categories.clone().unwrap_or_default();
        }
        column.unlisted &= column.categories.is_empty() && !self.kind.is_some_and(ColumnType::is_numeric);
        column.ordered = self.ordered.unwrap_or(column.ordered);
        column.optional = self.optional.unwrap_or(column.optional);
        column.missing = self.missing.unwrap_or(column.missing);
        if let Some(values) = &self.missing_values {
            column.missing_values.clone_from(values);
        }
        if self.declared_kind().is_some() {
            column.source = Source::Settings;
        }
        Ok(())
    }
}

impl Schema {
    /// Applying the same settings again changes nothing.
    pub fn with_settings(&self, settings: &SchemaSettings) -> Result<Self, SchemaError> {
        let mut columns = self.columns.clone();
        for (entry, place) in settings.signature.iter().zip(places(&columns, &settings.signature)) {
            if let Some(place) = place {
                rename(&mut columns[place], entry);
                entry.apply_signature(&mut columns[place]);
            }
        }
        for (entry, place) in settings.schema.iter().zip(places(&columns, &settings.schema)) {
            let place = place.ok_or_else(|| match &entry.name {
                Some(name) if !columns[0].name.is_empty() => no_such_column(&columns, "schema", name),
                _ => SchemaError::Count { written: settings.schema.len(), own: columns.len() },
            })?;
            rename(&mut columns[place], entry);
            entry.apply(&mut columns[place])?;
        }
        let mut schema = Self::new(columns)?;
        for name in &settings.optional_columns {
            let place = schema.place_of(name.as_bytes());
            let place = place.ok_or_else(|| no_such_column(&schema.columns, "optional_columns", name))?;
            schema.columns[place].optional = true;
        }
        Ok(schema)
    }
}

/// The column that each entry is for: by name, or by position if either side has no names.
fn places(columns: &[Column], entries: &[ColumnSettings]) -> Vec<Option<usize>> {
    if columns[0].name.is_empty() || entries.iter().all(|entry| entry.name.is_none()) {
        return (0..entries.len()).map(|place| (entries.len() == columns.len()).then_some(place)).collect();
    }
    let find = |name: &str| columns.iter().position(|column| column.name == name);
    // LightGBM stores spaces as underscores.
    let place = |name: &str| find(name).or_else(|| find(&name.replace(' ', "_")));
    entries.iter().map(|entry| place(entry.name.as_ref()?)).collect()
}

fn rename(column: &mut Column, entry: &ColumnSettings) {
    if let Some(name) = &entry.name {
        column.name.clone_from(name);
    }
}

fn no_such_column(columns: &[Column], key: &'static str, name: &str) -> SchemaError {
    let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    let names = if columns[0].name.is_empty() { "x0, x1 and so on".into() } else { names.join(", ") };
    SchemaError::NoSuchColumn { key, name: name.into(), names }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fraud() -> Schema {
        let floors = [0, 7].map(Category::Integer).to_vec();
        let amount = Column::new("amount_due", ColumnType::Number);
        Schema::new(vec![amount, Column::categorical("floor", floors)]).unwrap()
    }

    fn entry(name: &str, kind: ColumnType) -> ColumnSettings {
        ColumnSettings { name: Some(name.into()), kind: Some(kind), ..ColumnSettings::default() }
    }

    fn written(entry: ColumnSettings) -> SchemaSettings {
        SchemaSettings { schema: vec![entry], ..SchemaSettings::default() }
    }

    #[test]
    fn settings_change_only_what_they_name() {
        let settings = SchemaSettings {
            optional_columns: vec!["floor".into()],
            ..written(ColumnSettings { ordered: Some(true), ..entry("floor", ColumnType::Category) })
        };
        let changed = fraud().with_settings(&settings).unwrap();
        let floor = &changed.columns()[1];
        assert!(floor.ordered && floor.optional && floor.categories.len() == 2);
        assert_eq!(changed.columns()[0], fraud().columns()[0]);
        assert_eq!(changed.with_settings(&settings).unwrap(), changed);
    }

    #[test]
    fn settings_name_unnamed_columns_if_they_list_them_all() {
        let settings = written(entry("floor", ColumnType::Integer));
        let unnamed = |count| Schema::new(vec![Column::new("", ColumnType::Number); count]).unwrap();
        assert_eq!(unnamed(1).with_settings(&settings).unwrap().input_name(0), "floor");
        assert_eq!(unnamed(2).with_settings(&settings), Err(SchemaError::Count { written: 1, own: 2 }));
    }

    #[test]
    fn a_signature_restores_names_and_keeps_categories() {
        let signature =
            ["floor", "amount due", "other"].map(|name| entry(name, ColumnType::Integer)).to_vec();
        let changed = fraud().with_settings(&SchemaSettings { signature, ..Default::default() }).unwrap();
        let seen: Vec<_> = changed.columns().iter().map(|it| (it.name.as_str(), it.kind)).collect();
        assert_eq!(seen, [("amount due", ColumnType::Integer), ("floor", ColumnType::Category)]);
    }

    #[test]
    fn settings_cannot_contradict_the_categories_of_the_model() {
        let categories = Some(vec![Category::Integer(7)]);
        let fewer = ColumnSettings { categories, ..entry("floor", ColumnType::Category) };
        assert_eq!(fraud().with_settings(&written(fewer)), Err(SchemaError::OtherCategories("floor".into())));
        let texts = fraud().with_settings(&written(entry("floor", ColumnType::Text)));
        assert!(matches!(texts, Err(SchemaError::Categorical { .. })));
    }
}
