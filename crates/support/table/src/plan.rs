//! Where each of a row's cells goes, once a table's columns are known.

use std::ops::Range;
use std::sync::Arc;

use infermux_tensor::DataType;
use infermux_tensor::schema::{Column, Missing, Schema, missing_element};

use crate::error::quoted;
use crate::layout::schema_of;
use crate::{Input, Result, TableError};

/// A row is put together in a buffer of numbers and a list of texts, since its cells come in any order.
#[derive(Debug)]
pub(crate) struct Plan {
    /// The model's, under the table's names. One is made up for a model that has none.
    pub schema: Arc<Schema>,
    /// A tensor model takes no missing value, and no number in another form.
    pub is_strict: bool,
    pub parts: Vec<Part>,
    /// One for each of the schema's columns.
    pub slots: Vec<Slot>,
    /// The numbers of a row that are all missing.
    pub blank: Vec<u8>,
    pub text_count: usize,
}

/// The share of a row that goes to one input.
#[derive(Debug)]
pub(crate) struct Part {
    pub input: Input,
    pub width: usize,
    /// Of the row's texts if the input is BYTES, and otherwise of the bytes of its numbers.
    pub range: Range<usize>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Slot {
    Unread,
    /// Floats that need no look at their column's rules, which is most cells of most tables.
    PlainF64(usize),
    PlainF32(usize),
    Number(usize, DataType),
    Text(usize),
}

impl Plan {
    pub fn of_matrix(input: &Input, schema: Arc<Schema>, is_strict: bool) -> Self {
        let mut plan = Self::new(schema, is_strict);
        plan.add(input, 0..plan.slots.len());
        plan
    }

    pub fn of_columns(inputs: &[Input], schema: Arc<Schema>, is_strict: bool) -> Result<Self> {
        let mut plan = Self::new(schema, is_strict);
        for input in inputs {
            match plan.schema.place_of(input.name.as_bytes()) {
                Some(place) if plan.schema.columns()[place].unread => {}
                Some(place) => plan.add(input, place..place + 1),
                None if input.optional => {}
                None => {
                    let name = quoted(input.name.as_bytes());
                    return Err(TableError::new(format!(
                        "the model's input {name} is not a column of its schema"
                    )));
                }
            }
        }
        Ok(plan)
    }

    fn new(schema: Arc<Schema>, is_strict: bool) -> Self {
        let slots = vec![Slot::Unread; schema.columns().len()];
        let blank = Vec::with_capacity(slots.len() * size_of::<f64>());
        Self { schema, is_strict, parts: Vec::new(), slots, blank, text_count: 0 }
    }

    fn add(&mut self, input: &Input, places: Range<usize>) {
        let is_text = input.datatype == DataType::Bytes;
        let end = |plan: &Self| if is_text { plan.text_count } else { plan.blank.len() };
        let (start, width) = (end(self), places.len());
        let zeros = &[0; 16][..input.datatype.size().unwrap_or(0)];
        let missing = missing_element(input.datatype).unwrap_or(zeros);
        for place in places {
            let (column, at) = (&self.schema.columns()[place], end(self));
            let has_rules =
                column.missing == Missing::Refused || !column.missing_values.is_empty() || column.ambiguous;
            let is_plain = self.is_strict || !has_rules;
            self.slots[place] = match input.datatype {
                _ if column.unread => Slot::Unread,
                DataType::Bytes => Slot::Text(at),
                DataType::F64 if is_plain => Slot::PlainF64(at),
                DataType::F32 if is_plain => Slot::PlainF32(at),
                datatype => Slot::Number(at, datatype),
            };
            match is_text {
                true => self.text_count += 1,
                false => self.blank.extend_from_slice(missing),
            }
        }
        self.parts.push(Part { input: input.clone(), width, range: start..end(self) });
    }

    pub fn renamed(self, names: &[String]) -> Result<Self> {
        let rename = |(column, name): (&Column, &String)| Column { name: name.clone(), ..column.clone() };
        Ok(Self { schema: schema_of(self.schema.columns().iter().zip(names).map(rename))?, ..self })
    }

    pub fn width(&self) -> usize {
        self.slots.len()
    }
}
