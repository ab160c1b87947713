//! A row that a table model can be expected to take.

use super::{Category, Column, ColumnType, Schema};
use crate::DataType;
use crate::json::write_string;

impl Schema {
    /// JSON values for one row of an input: its own column's, or all the columns' if it is none of them.
    pub fn example(&self, input_name: &str, datatype: DataType) -> Vec<String> {
        let own = self.place_of(input_name.as_bytes()).map(|place| &self.columns[place..=place]);
        own.unwrap_or(&self.columns).iter().map(|column| column.example(datatype)).collect()
    }
}

impl Column {
    fn example(&self, datatype: DataType) -> String {
        let value = match (datatype, self.categories.first(), self.kind) {
            (DataType::Bool, ..) => "true".into(),
            (DataType::Bytes, Some(category), _) => category.to_string(),
            (DataType::Bytes, None, ColumnType::Date) => "2024-05-01T12:30:00".into(),
            (DataType::Bytes, None, ColumnType::Text | ColumnType::Category) => "hello".into(),
            (_, Some(number @ (Category::Integer(_) | Category::Number(_))), _) => number.to_string(),
            _ => "1".into(),
        };
        if datatype != DataType::Bytes {
            return value;
        }
        let mut quoted = Vec::new();
        write_string(&mut quoted, &value);
        String::from_utf8_lossy(&quoted).into_owned()
    }
}
