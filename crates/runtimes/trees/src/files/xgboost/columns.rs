//! The names and types of an XGBoost model's features, and from version 3.1 their categories.

use infermux_tensor::schema::{Category, Column, ColumnType};

use crate::files::document::Value;
use crate::files::{Options, ReadError, Result, damaged, ensure};

/// XGBoost's numbers for the unsigned types that it stores as the signed ones of their size.
const U16: usize = 12;
const U32: usize = 14;

pub fn read(
    learner: &Value<'_>,
    model: &Value<'_>,
    features: usize,
    options: Options<'_>,
) -> Result<Vec<Column>> {
    let names = learner.optional("feature_names", Value::list)?.unwrap_or_default();
    let kinds = learner.optional("feature_types", Value::list)?.unwrap_or_default();
    let stored = model.get("cats").and_then(|cats| cats.get("enc")?.as_list()).unwrap_or_default();
    ensure([0, features].contains(&names.len()), || {
        format!("it has {} names for {features} features", names.len())
    })?;
    let has_categories = stored.len() == features && !options.takes_codes;
    let column = |place: usize| {
        let name = names.get(place).and_then(Value::as_text).unwrap_or_default();
        let categories = if has_categories { categories(&stored[place])? } else { Vec::new() };
        Ok(match kinds.get(place).and_then(Value::as_text) {
            _ if !categories.is_empty() => Column::categorical(name, categories),
            // A model with no names was fitted on an array, and so on the codes themselves.
            Some("c") if !(options.takes_codes || name.is_empty()) => {
                Column { unlisted: true, ..Column::new(name, ColumnType::Number) }
            }
            Some("int") if !options.takes_codes => Column::new(name, ColumnType::Integer),
            Some("i") if !options.takes_codes => Column::new(name, ColumnType::Boolean),
            _ => Column::new(name, ColumnType::Number),
        })
    };
    (0..features).map(column).collect()
}

fn categories(stored: &Value<'_>) -> Result<Vec<Category>> {
    let values = stored.integers("values")?;
    let Some(offsets) = stored.optional("offsets", Value::integers)? else {
        let mask = match stored.count("type")? {
            U16 => u16::MAX.into(),
            U32 => u32::MAX.into(),
            _ => -1,
        };
        return Ok(values.into_iter().map(|value| Category::Integer(value & mask)).collect());
    };
    let text: String = values.into_iter().map(|value| char::from(value as u8)).collect();
    // Its offsets count characters and its values bytes, so the end of such a list is lost.
    if !text.is_ascii() {
        return Err(ReadError::Invalid {
            cause: "XGBoost does not store categories outside ASCII whole".into(),
            hint: "fit it behind an OrdinalEncoder, and save the pipeline with joblib",
        });
    }
    let category = |ends: &[i64]| {
        let text = text.get(usize::try_from(ends[0]).ok()?..usize::try_from(ends[1]).ok()?)?;
        Some(Category::Text(text.into()))
    };
    let categories: Option<_> = offsets.windows(2).map(category).collect();
    categories.ok_or_else(|| damaged("the offsets of its categories are out of range"))
}
