//! The columns of a model that was fitted on a table.
//!
//! A schema says how a row's cells are read. The model's signature still says which tensors carry them:
//! one matrix, or one tensor for each column. A missing value travels as NaN, [`MISSING_INTEGER`] or
//! [`MISSING_TEXT`], and a category as its value, never as its code.

mod categories;
mod column;
mod example;
mod missing;
mod settings;

use categories::Codes;
pub use column::{Category, Column, ColumnType, MISSING_INTEGER, MISSING_TEXT, Missing, Source};
use foldhash::HashMap;
pub use missing::missing_element;
use serde::{Deserialize, Serialize};
pub use settings::{ColumnSettings, SchemaSettings};

use crate::{Name, NamedTensor};

#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Schema {
    columns: Vec<Column>,
    #[serde(skip)]
    input_names: Vec<Name>,
    #[serde(skip)]
    places: HashMap<Box<[u8]>, usize>,
    /// By place, for each column whose categories are known.
    #[serde(skip)]
    codes: Vec<Option<Box<Codes>>>,
    /// The place of the first column that is [`Column::unlisted`].
    #[serde(skip)]
    unlisted: Option<usize>,
}

#[derive(Deserialize)]
struct Written {
    columns: Vec<Column>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SchemaError {
    #[error("the schema has no columns")]
    Empty,
    #[error("the schema has two columns named '{0}'")]
    Duplicate(Name),
    #[error("column {0} of the schema has no name, though others have")]
    Unnamed(usize),
    #[error("column '{0}' has `categories`, so its type must be `category`")]
    NotCategorical(Name),
    #[error("`{key}` names the column '{name}', but the model's columns are {names}")]
    NoSuchColumn { key: &'static str, name: String, names: String },
    #[error(
        "`schema` lists {written} columns, but the model has {own} and no names: list them all, in order"
    )]
    Count { written: usize, own: usize },
    #[error(
        "`schema` does not fit the column '{name}': the model was fitted on categories such as {example}; \
         write `type = \"category\"`, or leave the type out"
    )]
    Categorical { name: String, example: String },
    #[error("`schema` does not fit the column '{0}': the model has other categories; leave `categories` out")]
    OtherCategories(String),
}

/// Why a model takes only a matrix of codes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "the model has no list of the categories of its column '{column}', which XGBoost stores only from \
     version 3.1, so they cannot be told from their codes"
)]
pub struct UnlistedCategories {
    pub column: Name,
}

impl UnlistedCategories {
    pub fn hint(&self) -> String {
        format!(
            "in the model's settings write `schema = [{{ name = {:?}, categories = […] }}]`, in pandas' order; \
             or `type = \"integer\"` in place of `categories`, if you send codes",
            self.column.as_str()
        )
    }
}

impl TryFrom<Written> for Schema {
    type Error = SchemaError;

    fn try_from(written: Written) -> Result<Self, SchemaError> {
        Self::new(written.columns)
    }
}

impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        self.columns == other.columns
    }
}

impl Schema {
    pub fn new(columns: Vec<Column>) -> Result<Self, SchemaError> {
        if columns.is_empty() {
            return Err(SchemaError::Empty);
        }
        let has_names = columns.iter().any(|column| !column.name.is_empty());
        let (mut input_names, mut places, mut codes) = (Vec::new(), HashMap::default(), Vec::new());
        for (place, column) in columns.iter().enumerate() {
            let name = match column.name.as_str() {
                "" if has_names => return Err(SchemaError::Unnamed(place + 1)),
                "" => smol_str::format_smolstr!("x{place}"),
                name => name.into(),
            };
            if places.insert(name.as_bytes().into(), place).is_some() {
                return Err(SchemaError::Duplicate(name));
            }
            if !column.categories.is_empty() && column.kind != ColumnType::Category {
                return Err(SchemaError::NotCategorical(name));
            }
            codes.push((!column.categories.is_empty()).then(|| Box::new(Codes::new(&column.categories))));
            input_names.push(name);
        }
        let unlisted = columns.iter().position(|column| column.unlisted);
        Ok(Self { columns, input_names, places, codes, unlisted })
    }

    /// Never empty.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn has_names(&self) -> bool {
        !self.columns[0].name.is_empty()
    }

    /// The name of a column's own tensor: the column's, or `x0`, `x1` and so on if it has none.
    pub fn input_name(&self, place: usize) -> &Name {
        &self.input_names[place]
    }

    pub fn place_of(&self, input_name: &[u8]) -> Option<usize> {
        self.places.get(input_name).copied()
    }

    /// Whether a model's only input, of these dimensions, holds all the columns.
    pub fn is_matrix(&self, dims: Option<&[i64]>) -> bool {
        self.columns.len() == 1 || dims.is_none_or(|dims| dims.iter().skip(1).any(|&dim| dim != 1))
    }

    /// A table or named columns hold categories as they are, so they can be read only if this is `None`.
    pub fn unlisted_categories(&self) -> Option<UnlistedCategories> {
        self.unlisted.map(|place| UnlistedCategories { column: self.input_names[place].clone() })
    }

    /// The place of `text` among a column's categories; `None` if it is missing or unknown.
    pub fn code_of_text(&self, place: usize, text: &[u8]) -> Option<u32> {
        self.codes[place].as_ref()?.of_text(text)
    }

    pub fn code_of_number(&self, place: usize, number: f64) -> Option<u32> {
        self.codes[place].as_ref()?.of_number(number)
    }

    /// Exact, where FP64 would round.
    pub fn code_of_integer(&self, place: usize, integer: i64) -> Option<u32> {
        self.codes[place].as_ref()?.of_integer(integer)
    }

    /// Counts the values in a request that are none of their column's categories.
    pub fn count_unknown_categories(&self, inputs: &[NamedTensor]) {
        let width = self.columns.len();
        let matrix = match inputs {
            [input] if width == 1 || input.tensor.shape().get(1) == Some(&width) => Some(&input.tensor),
            _ => None,
        };
        for (place, codes) in self.categorical() {
            if let Some(matrix) = matrix {
                codes.count_unknown(matrix, place, width);
            } else if let Some(input) = inputs.iter().find(|input| input.name == self.input_names[place]) {
                codes.count_unknown(&input.tensor, 0, 1);
            }
        }
    }

    /// How many unknown values each categorical column has had.
    pub fn unknown_categories(&self) -> impl Iterator<Item = (&Name, u64)> {
        self.categorical().map(|(place, codes)| (&self.input_names[place], codes.unknown()))
    }

    fn categorical(&self) -> impl Iterator<Item = (usize, &Codes)> {
        let all = self.codes.iter().enumerate().filter_map(|(place, codes)| Some((place, codes.as_deref()?)));
        all.filter(|(place, _)| !self.columns[*place].unread)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    fn fraud() -> Schema {
        let countries = ["BR", "DE"].map(|name| Category::Text(name.into())).to_vec();
        let floors = [0, 7].map(Category::Integer).to_vec();
        Schema::new(vec![Column::categorical("country", countries), Column::categorical("floor", floors)])
            .unwrap()
    }

    #[test]
    fn unknown_categories_are_counted_and_missing_ones_are_not() {
        let schema = fraud();
        let countries = Tensor::from_strings(&[4], [b"DE", &b"XX"[..], b"", MISSING_TEXT]).unwrap();
        let floors = Tensor::from_slice(&[4], &[-0.0, 1.0, 2.0, f64::NAN]).unwrap();
        schema.count_unknown_categories(&[
            NamedTensor::new("floor", floors),
            NamedTensor::new("country", countries),
        ]);
        let counts: Vec<_> =
            schema.unknown_categories().map(|(name, count)| (name.as_str(), count)).collect();
        assert_eq!(counts, [("country", 1), ("floor", 2)]);
        assert_eq!((schema.code_of_text(0, b"DE"), schema.code_of_number(1, 7.0)), (Some(1), Some(1)));
    }
}
