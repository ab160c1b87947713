//! A table as a model gets it, for a person to check. Its cells are spelt from the tensors themselves.

use bytes::Bytes;
use foldhash::HashSet;
use infermux_tensor::cast::{self, Number};
use infermux_tensor::schema::{MISSING_INTEGER, MISSING_TEXT};
use infermux_tensor::{DataType, Name, Shape, Tensor};

use crate::heading::normalised;
use crate::plan::{Plan, Slot};
use crate::{Format, Layout, ReadOptions, Result, Rows, Source, Value, json};

/// Of a larger table, only the first rows are spelt.
const MAX_CELLS: usize = 2_000_000;
/// Of all cells together. A small Parquet file may repeat a long text in every row.
const MAX_TEXT_BYTES: usize = 64 << 20;
/// If there are more that the model does not read, none is shown.
const MAX_OTHER_COLUMNS: usize = 256;

#[derive(Debug)]
pub struct Preview {
    /// Of all its rows.
    pub count: usize,
    /// Of the tensors.
    pub shapes: Vec<Shape>,
    /// Those that the model does not read, and then its own, in its order.
    pub columns: Vec<ShownColumn>,
    pub notes: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ShownColumn {
    pub name: String,
    pub is_read: bool,
    /// `None` is a missing value.
    pub cells: Vec<Option<Name>>,
}

/// Fails as [`read`](crate::read) does, but with hints that name the console's controls.
pub fn preview(body: Bytes, format: Format, layout: &Layout, options: ReadOptions) -> Result<Preview> {
    let options = ReadOptions { source: Source::Console, ..options };
    let Rows { inputs, count, notes, heading, shown, .. } =
        crate::read(body.clone(), format, layout, &options)?;
    let shapes = inputs.into_iter().map(|input| input.tensor.shape().into()).collect();
    let mut others = match format {
        Format::Json | Format::JsonLines if heading.read.is_empty() => {
            json::first_keys(&crate::to_utf8(&body))
        }
        _ => heading.unread,
    };
    let read: HashSet<_> = shown.iter().map(|column| normalised(&column.name)).collect();
    others.retain(|name| !read.contains(&normalised(name)));
    let mut columns = Vec::new();
    if (1..=MAX_OTHER_COLUMNS).contains(&others.len())
        && count.saturating_mul(others.len() + shown.len()) <= MAX_CELLS
    {
        let options = ReadOptions { keep: others.clone(), ..options };
        // The model ignores these, so a table whose other columns cannot be shown is still good.
        let kept = crate::read(body, format, layout, &options).map(|rows| rows.kept).unwrap_or_default();
        for (name, values) in others.into_iter().zip(kept) {
            let cells: Vec<_> = values.into_iter().map(spelt).collect();
            if cells.len() == count && cells.iter().any(Option::is_some) {
                columns.push(ShownColumn { name, is_read: false, cells });
            }
        }
    }
    columns.extend(shown);
    keep_first_rows(&mut columns, MAX_TEXT_BYTES);
    Ok(Preview { count, shapes, columns, notes })
}

/// Keeps the rows whose cells fit in `most_bytes`.
fn keep_first_rows(columns: &mut [ShownColumn], most_bytes: usize) {
    let count = columns.iter().map(|column| column.cells.len()).min().unwrap_or_default();
    let mut bytes = 0;
    let fits = |row: &usize| {
        bytes += columns.iter().filter_map(|it| it.cells[*row].as_deref()).map(str::len).sum::<usize>();
        bytes <= most_bytes
    };
    let kept = (0..count).take_while(fits).count();
    columns.iter_mut().for_each(|column| column.cells.truncate(kept));
}

/// The columns that the model reads, from the tensors of `rows`.
#[cold]
pub(crate) fn columns(plan: &Plan, rows: &Rows) -> Vec<ShownColumn> {
    let count = rows.count.min(MAX_CELLS / plan.width().max(1));
    let mut parts: Vec<_> =
        plan.parts.iter().zip(&rows.inputs).map(|(part, it)| cells(&it.tensor, count * part.width)).collect();
    let mut column = |place: usize| {
        let (at, is_text) = match plan.slots[place] {
            Slot::Unread => return None,
            Slot::Text(at) => (at, true),
            Slot::PlainF64(at) | Slot::PlainF32(at) | Slot::Number(at, _) => (at, false),
        };
        let (part, all) = plan.parts.iter().zip(&mut parts).find(|(part, _)| {
            (part.input.datatype == DataType::Bytes) == is_text && part.range.contains(&at)
        })?;
        let first = (at - part.range.start) / part.input.datatype.size().unwrap_or(1);
        let name = match rows.heading.read.get(place) {
            Some(heading) if !heading.is_empty() => heading.clone(),
            _ if plan.width() == 1 && !plan.schema.has_names() => part.input.name.to_string(),
            _ => plan.schema.input_name(place).to_string(),
        };
        let cells = all.iter_mut().skip(first).step_by(part.width).map(Option::take).collect();
        Some(ShownColumn { name, is_read: true, cells })
    };
    (0..plan.width()).filter_map(&mut column).collect()
}

fn cells(tensor: &Tensor, count: usize) -> Vec<Option<Name>> {
    let Some(numbers) = cast::numbers(tensor) else {
        let text = |text: &[u8]| (text != MISSING_TEXT).then(|| String::from_utf8_lossy(text).into());
        return tensor.strings().take(count).map(text).collect();
    };
    let spell = |number: Number| match number {
        Number::Integer(value) => (value != i128::from(MISSING_INTEGER)).then(|| value.to_string().into()),
        Number::Float(value) if value.is_nan() => None,
        Number::Float(value) if tensor.datatype() == DataType::F64 => Some(float(value)),
        Number::Float(value) => Some(float(value as f32)),
    };
    numbers.take(count).map(spell).collect()
}

fn spelt(value: Value) -> Option<Name> {
    match value {
        Value::Missing => None,
        Value::Boolean(value) => Some(value.to_string().into()),
        Value::Integer(value) => Some(value.to_string().into()),
        Value::Float(value) => Some(float(value)),
        Value::Text(text) => Some(text),
    }
}

/// A whole number gets no fraction.
fn float(value: impl std::fmt::Debug) -> Name {
    format!("{value:?}").trim_end_matches(".0").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_beyond_the_limit_on_text_are_left_out_whole() {
        let column = |cells: [Option<&str>; 3]| ShownColumn {
            name: String::new(),
            is_read: true,
            cells: cells.map(|cell| cell.map(Name::from)).into(),
        };
        let mut columns = [column([Some("ab"), None, Some("c")]), column([Some("d"), Some("ef"), None])];
        keep_first_rows(&mut columns, 5);
        assert_eq!(columns.map(|it| it.cells.len()), [2, 2]);
    }
}
