//! Gathers rows into tensors.

use std::ops::Range;

use infermux_tensor::schema::{MISSING_TEXT, Missing};
use infermux_tensor::{DataType, NamedTensor, Tensor, strings};

use crate::cell::{Cell, Rules};
use crate::heading::Names;
use crate::plan::{Plan, Slot};
use crate::{ReadOptions, Result, ShownColumn, Source, TableError, Value, preview};

/// From here on, FP64 rounds some integers.
const EXACT: f64 = (1u64 << 53) as f64;

#[derive(Debug, Default)]
pub struct Rows {
    pub inputs: Vec<NamedTensor>,
    pub count: usize,
    /// The values of each kept column.
    pub kept: Vec<Vec<Value>>,
    /// Of a stream's rows: where each came from, and those that were left out.
    pub origins: Vec<Origin>,
    pub rejected: Vec<(Origin, TableError)>,
    /// What was assumed about the table.
    pub notes: Vec<String>,
    /// These two are set only for a preview.
    pub(crate) heading: Names,
    pub(crate) shown: Vec<ShownColumn>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// The line on which it starts, or in Parquet the row, from 1.
    pub line: u64,
    /// Where its chunk has its text.
    pub(crate) text: Range<usize>,
}

/// What becomes of a row that cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BadRows {
    Fail,
    SetAside,
}

pub(crate) struct Batch<'a> {
    pub plan: &'a Plan,
    pub options: &'a ReadOptions,
    bad_rows: BadRows,
    /// The row that is being put together.
    numbers: Vec<u8>,
    texts: Vec<Vec<u8>>,
    kept: Vec<Value>,
    element: Vec<u8>,
    /// One for each of the plan's parts.
    buffers: Vec<Vec<u8>>,
    size: usize,
    pub rows: Rows,
}

impl<'a> Batch<'a> {
    pub fn new(plan: &'a Plan, options: &'a ReadOptions, bad_rows: BadRows) -> Self {
        Self {
            plan,
            options,
            bad_rows,
            numbers: plan.blank.clone(),
            texts: vec![MISSING_TEXT.to_vec(); plan.text_count],
            kept: vec![Value::Missing; options.keep.len()],
            element: Vec::new(),
            buffers: vec![Vec::new(); plan.parts.len()],
            size: 0,
            rows: Rows { kept: vec![Vec::new(); options.keep.len()], ..Rows::default() },
        }
    }

    /// Sets the model's column at `place` in the current row.
    #[inline(always)]
    pub fn set(&mut self, place: usize, cell: Cell<'_>) -> Result<()> {
        let plain = |cell| match cell {
            Cell::Float(value) => Some(value),
            Cell::Integer(value) => i32::try_from(value).ok().map(f64::from),
            Cell::Csv { text, notation, .. } => {
                notation.parse_plain(text).filter(|value| value.abs() < EXACT)
            }
            _ => None,
        };
        match self.plan.slots[place] {
            Slot::PlainF64(at) if let Some(value) = plain(cell) => {
                self.numbers[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
            Slot::PlainF32(at) if let Some(value) = plain(cell).filter(|value| value.abs() < EXACT) => {
                self.numbers[at..at + 4].copy_from_slice(&(value as f32).to_le_bytes());
            }
            _ => return self.set_by_rules(place, cell),
        }
        Ok(())
    }

    fn set_by_rules(&mut self, place: usize, cell: Cell<'_>) -> Result<()> {
        let rules = Rules::new(self.plan, place, self.options);
        let (at, datatype) = match self.plan.slots[place] {
            Slot::Unread => return Ok(()),
            Slot::Text(at) => {
                self.texts[at].clear();
                self.texts[at].extend_from_slice(&rules.text(cell)?);
                return Ok(());
            }
            Slot::PlainF64(at) => (at, DataType::F64),
            Slot::PlainF32(at) => (at, DataType::F32),
            Slot::Number(at, datatype) => (at, datatype),
        };
        self.element.clear();
        rules.push_number(cell, datatype, &mut self.element)?;
        self.numbers[at..at + self.element.len()].copy_from_slice(&self.element);
        Ok(())
    }

    /// For an optional column that the row leaves out.
    pub fn set_absent(&mut self, place: usize) -> Result<()> {
        let is_refused = self.plan.schema.columns()[place].missing == Missing::Refused;
        let is_text = matches!(self.plan.slots[place], Slot::Text(_));
        self.set(place, if is_refused && is_text { Cell::Text(b"") } else { Cell::Missing })
    }

    pub fn keep(&mut self, index: usize, value: Value) {
        self.kept[index] = value;
    }

    /// Adds the current row, if `read` says that it is whole.
    #[inline]
    pub fn end_row(&mut self, read: Result<()>, origin: Origin) -> Result<()> {
        if let Err(error) = read {
            self.kept.fill(Value::Missing);
            return self.reject(origin, error);
        }
        self.size += self.numbers.len() + self.texts.iter().map(|text| 4 + text.len()).sum::<usize>();
        self.size +=
            self.kept.iter().map(|it| if let Value::Text(text) = it { text.len() } else { 0 }).sum::<usize>();
        if self.size > self.options.max_bytes {
            return Err(TableError::too_large("as tensors, the rows", self.options.max_bytes));
        }
        for (part, buffer) in self.plan.parts.iter().zip(&mut self.buffers) {
            if part.input.datatype == DataType::Bytes {
                self.texts[part.range.clone()].iter().try_for_each(|text| strings::push(buffer, text))?;
            } else {
                buffer.extend_from_slice(&self.numbers[part.range.clone()]);
            }
        }
        self.rows
            .kept
            .iter_mut()
            .zip(&mut self.kept)
            .for_each(|(all, value)| all.push(std::mem::take(value)));
        if self.bad_rows == BadRows::SetAside {
            self.rows.origins.push(origin);
        }
        self.rows.count += 1;
        Ok(())
    }

    pub fn reject(&mut self, origin: Origin, error: TableError) -> Result<()> {
        match self.bad_rows {
            BadRows::Fail => return Err(error),
            BadRows::SetAside => self.rows.rejected.push((origin, error)),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Rows> {
        let count = self.rows.count;
        if count == 0 && self.bad_rows == BadRows::Fail {
            return Err(TableError::no_rows());
        }
        for (part, buffer) in self.plan.parts.iter().zip(self.buffers) {
            let (input, width) = (&part.input, part.width);
            // Whoever reads a stream cuts its rows to the number that the model takes.
            let shape = match self.bad_rows {
                BadRows::Fail => input.shape(count, width),
                BadRows::SetAside => input.shape_by_row(count, width),
            };
            let shape = shape
                .ok_or_else(|| input.misfit(format_args!("{count} rows of {width} columns"), self.options))?;
            self.rows
                .inputs
                .push(NamedTensor::new(input.name.clone(), Tensor::new(input.datatype, &shape, buffer)?));
        }
        if self.options.source == Source::Console {
            self.rows.shown = preview::columns(self.plan, &self.rows);
        }
        Ok(self.rows)
    }
}
