//! Converts one cell to what its column takes.

use std::borrow::Cow;

use infermux_tensor::cast::Number;
use infermux_tensor::schema::{Column, ColumnType, MISSING_TEXT, Missing, Schema, missing_element};
use infermux_tensor::{DataType, Name};

use crate::decimals::{NotRead, Notation};
use crate::error::quoted;
use crate::options::Setting;
use crate::plan::Plan;
use crate::{ReadOptions, Result, TableError, dates};

/// How pandas, R, spreadsheets and databases write a missing value in CSV.
const MISSING_WORDS: [&str; 10] = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaT", "null", "NULL", "None"];

#[derive(Debug, Clone, Copy)]
pub(crate) enum Cell<'a> {
    Missing,
    Boolean(bool),
    Integer(i128),
    Float(f64),
    Text(&'a [u8]),
    /// CSV has no types, so its column decides.
    Csv {
        text: &'a [u8],
        is_quoted: bool,
        notation: Notation,
    },
}

/// A cell of a kept column.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Value {
    #[default]
    Missing,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Text(Name),
}

impl Cell<'_> {
    pub fn to_value(self) -> Result<Value> {
        Ok(match self {
            Self::Missing | Self::Csv { text: b"", is_quoted: false, .. } => Value::Missing,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Integer(value) => {
                value.try_into().map_or_else(|_| Value::Text(value.to_string().into()), Value::Integer)
            }
            Self::Float(value) => Value::Float(value),
            Self::Text(text) | Self::Csv { text, .. } => Value::Text(utf8(text)?.into()),
        })
    }

    fn spelt(self) -> String {
        match self {
            Self::Missing => "a missing value".into(),
            Self::Boolean(value) => format!("`{value}`"),
            Self::Integer(value) => format!("`{value}`"),
            Self::Float(value) => format!("`{value:?}`"),
            Self::Csv { text, .. } if text.trim_ascii().is_empty() => "an empty cell".into(),
            Self::Csv { text, .. } => quoted(text),
            Self::Text(text) => format!("the text {}", quoted(text)),
        }
    }
}

pub(crate) fn is_missing_word(text: &str) -> bool {
    MISSING_WORDS.contains(&text) || text.eq_ignore_ascii_case("nan")
}

pub(crate) fn utf8(text: &[u8]) -> Result<&str> {
    str::from_utf8(text).map_err(|_| {
        TableError::new("it is not UTF-8 text")
            .with_hint("save it as UTF-8 (in a spreadsheet, as \"CSV UTF-8\")")
    })
}

/// One column's rules.
pub(crate) struct Rules<'a> {
    schema: &'a Schema,
    place: usize,
    column: &'a Column,
    is_strict: bool,
    options: &'a ReadOptions,
}

impl<'a> Rules<'a> {
    pub fn new(plan: &'a Plan, place: usize, options: &'a ReadOptions) -> Self {
        let column = &plan.schema.columns()[place];
        Self { schema: &plan.schema, place, column, is_strict: plan.is_strict, options }
    }

    /// Appends `cell` as an element of `datatype`.
    pub fn push_number(&self, cell: Cell<'_>, datatype: DataType, out: &mut Vec<u8>) -> Result<()> {
        let Some(number) = self.number(cell, datatype)? else {
            let element = missing_element(datatype).filter(|_| self.takes_missing());
            out.extend_from_slice(element.ok_or_else(|| self.not_missing(cell, "a number"))?);
            return Ok(());
        };
        // In a column of measurements, rounding is what the model's own library would do.
        if let (Number::Integer(value), DataType::F64) = (number, datatype)
            && self.column.kind != ColumnType::Number
            && value as f64 as i128 != value
        {
            return Err(self.unfit(cell, "a number that FP64 holds exactly"));
        }
        number.push(datatype, out).map_err(|_| self.unfit(cell, &format!("a value of type {datatype}")))
    }

    /// `None` if it is missing.
    fn number(&self, cell: Cell<'_>, datatype: DataType) -> Result<Option<Number>> {
        let number = match cell {
            Cell::Missing => return Ok(None),
            Cell::Boolean(value) if !self.is_strict || datatype == DataType::Bool => {
                Number::Integer(value.into())
            }
            Cell::Integer(value) => Number::Integer(value),
            Cell::Float(value) => Number::Float(value),
            Cell::Text(text) if !self.is_strict => match utf8(text)?.trim() {
                text if text.is_empty() || self.counts_as_missing(text) => return Ok(None),
                _ if self.column.ambiguous => return Err(self.number_or_text(cell)),
                text if text.eq_ignore_ascii_case("true") => Number::Integer(1),
                text if text.eq_ignore_ascii_case("false") => Number::Integer(0),
                text => Number::parse(text).ok_or_else(|| self.unfit(cell, "a number"))?,
            },
            Cell::Csv { text, notation, .. } => match utf8(text)?.trim() {
                text if MISSING_WORDS.contains(&text) || self.counts_as_missing(text) => return Ok(None),
                text if self.column.ambiguous && !text.eq_ignore_ascii_case("nan") => {
                    return Err(self.number_or_text(cell));
                }
                text => notation.parse(text).map_err(|cause| self.unreadable(cell, &cause))?,
            },
            Cell::Boolean(_) | Cell::Text(_) => return Err(self.unfit(cell, "a number")),
        };
        let float = number.as_float();
        let is_listed = self.column.missing_values.iter().any(|listed| listed.parse() == Ok(float));
        Ok((self.is_strict || !(float.is_nan() || is_listed)).then_some(number))
    }

    /// What a BYTES tensor holds for `cell`.
    pub fn text<'c>(&self, cell: Cell<'c>) -> Result<Cow<'c, [u8]>> {
        let kind = self.column.kind;
        let is_category = kind == ColumnType::Category;
        let is_known = |text: &[u8]| self.schema.code_of_text(self.place, text).is_some();
        let owned = |text: String| Some(Cow::Owned(text.into_bytes()));
        let text = match cell {
            Cell::Text(bytes) if self.is_strict => Some(bytes.into()),
            Cell::Text(bytes) | Cell::Csv { text: bytes, .. } if is_known(bytes) => Some(bytes.into()),
            Cell::Text(bytes) | Cell::Csv { text: bytes, .. } => {
                self.spelt_text(cell, utf8(bytes)?)?.map(Cow::from)
            }
            Cell::Missing => None,
            _ if self.is_strict => return Err(self.unfit(cell, "a text")),
            Cell::Float(value) if value.is_nan() => None,
            Cell::Integer(value) if kind == ColumnType::Date => {
                owned(dates::of_json_number(value).ok_or_else(|| self.not_a_date(cell))?)
            }
            _ if kind == ColumnType::Date => return Err(self.not_a_date(cell)),
            Cell::Integer(value) => owned(value.to_string()),
            // pandas turns a column of integers into floats once one is missing.
            Cell::Float(value) if is_category => {
                let float = format!("{value:?}");
                owned(if is_known(float.as_bytes()) { float } else { value.to_string() })
            }
            Cell::Boolean(value) if is_category => owned(if value { "True" } else { "False" }.into()),
            _ => return Err(self.unfit(cell, "a text").with_hint("put it in quotes")),
        };
        match text {
            Some(text) if !self.column.missing_values.iter().any(|it| it.as_bytes() == &*text) => Ok(text),
            _ if self.takes_missing() => Ok(MISSING_TEXT.into()),
            _ => Err(self.not_missing(cell, "a text")),
        }
    }

    /// For a text that is not exactly a category. `None` if it is missing.
    fn spelt_text<'c>(&self, cell: Cell<'_>, text: &'c str) -> Result<Option<&'c [u8]>> {
        let trimmed = text.trim();
        let is_csv = matches!(cell, Cell::Csv { .. });
        let is_bare = matches!(cell, Cell::Csv { is_quoted: false, .. });
        let text = match self.column.kind {
            _ if self.counts_as_missing(trimmed) => return Ok(None),
            ColumnType::Text if is_bare && text.is_empty() && self.takes_missing() => return Ok(None),
            ColumnType::Text => text,
            _ if self.schema.code_of_text(self.place, trimmed.as_bytes()).is_some() => trimmed,
            _ if trimmed.is_empty() || (is_csv && is_missing_word(trimmed)) => return Ok(None),
            ColumnType::Date if !dates::is_iso(trimmed) => return Err(self.not_a_date(cell)),
            ColumnType::Date => trimmed,
            _ => text,
        };
        Ok(Some(text.as_bytes()))
    }

    fn counts_as_missing(&self, text: &str) -> bool {
        self.column.missing_values.iter().any(|listed| listed == text)
    }

    fn takes_missing(&self) -> bool {
        self.column.missing != Missing::Refused
    }

    #[cold]
    fn unfit(&self, cell: Cell<'_>, wanted: &str) -> TableError {
        TableError::new(match self.column.name.as_str() {
            "" => format!("{} is not {wanted}", cell.spelt()),
            name => format!("{} is not {wanted}, which {} must be", cell.spelt(), quoted(name)),
        })
    }

    fn not_missing(&self, cell: Cell<'_>, wanted: &str) -> TableError {
        self.unfit(cell, wanted).with_hint(match self.is_strict {
            true => {
                "the model has no schema, so it takes no missing value; fill it in, or write NaN for a float"
            }
            false => "the model takes no missing value in this column",
        })
    }

    fn number_or_text(&self, cell: Cell<'_>) -> TableError {
        let (cell, name) = (cell.spelt(), self.schema.input_name(self.place));
        let column = quoted(name.as_bytes());
        TableError::new(format!(
            "{cell} cannot be read: the model does not show if {column} holds numbers or texts"
        ))
        .with_hint(format!(
            r#"set it in `schema` in the settings file, as `{{ name = {:?}, type = "text" }}` or "number""#,
            name.as_str()
        ))
    }

    fn not_a_date(&self, cell: Cell<'_>) -> TableError {
        self.unfit(cell, "a date").with_hint("write it in ISO 8601, as 2024-05-31 or 2024-05-31T12:00:00")
    }

    fn unreadable(&self, cell: Cell<'_>, cause: &NotRead) -> TableError {
        match cause {
            NotRead::NoNumber => {
                self.unfit(cell, "a number").with_hint("save numbers plainly, with one decimal mark")
            }
            NotRead::TwoWays => {
                TableError::new(format!("{} could be a fraction or a number in the thousands", cell.spelt()))
                    .with_hint(format!(
                        "name the decimal mark, with {}",
                        self.options.spell(Setting::Decimal)
                    ))
            }
        }
    }
}
