//! Tables in JSON, in the forms that clients and pandas write.

mod columns;
mod row;

use std::borrow::Cow;

use infermux_tensor::json::{Dialect, Kind, Reader};

use self::row::{RowReader, at_record};
use crate::batch::{BadRows, Batch};
use crate::error::{listed, quoted};
use crate::plan::Plan;
use crate::{Layout, MAX_COLUMNS, Origin, ReadOptions, Result, Rows, TableError};

/// Reads the table that `reader` is at, which may be part of a larger document.
pub fn read_json(reader: &mut Reader<'_>, layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    match reader.peek()? {
        Kind::List => read_list(reader, layout, options),
        Kind::Object => read_object(reader, layout, options),
        _ => Err(reader.wrong_kind("a list of rows").into()),
    }
}

/// Whether the next value is a table in pandas' `split` form.
pub fn is_split(mut reader: Reader<'_>) -> bool {
    fields(&mut reader)
        .is_ok_and(|fields| list_under("columns", &fields).and(list_under("data", &fields)).is_some())
}

/// Whether the next value is an object with a key that `is_wanted`. It is read only as far as that key.
pub fn has_key(mut reader: Reader<'_>, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
    let mut search = || {
        reader.begin_object().ok()?;
        while !is_wanted(&reader.next_key_bytes().ok()??) {
            reader.skip().ok()?;
        }
        Some(())
    };
    search().is_some()
}

/// The kind of the first item, if the next value is a list that has one. A text in base64 is a string.
pub fn first_item(mut reader: Reader<'_>) -> Option<Kind> {
    reader.begin_list().ok()?;
    reader.next_item().ok().filter(|has_item| *has_item)?;
    if reader.at_base64() { Some(Kind::String) } else { reader.peek().ok() }
}

/// Of the first record, in a list or on a line.
pub(crate) fn first_keys(text: &[u8]) -> Vec<String> {
    let mut reader = Reader::new(text, Dialect::TensorFlow);
    let mut keys = || -> Result<Vec<String>> {
        if reader.peek()? == Kind::List {
            reader.begin_list()?;
            reader.next_item()?;
        }
        let is_cell = |(_, value): &(_, Reader<'_>)| value.clone().peek() != Ok(Kind::List);
        Ok(fields(&mut reader)?.into_iter().filter(is_cell).map(|(key, _)| key.into_owned()).collect())
    };
    keys().unwrap_or_default()
}

/// An object's keys, each with a reader at its value.
type Fields<'a> = Vec<(Cow<'a, str>, Reader<'a>)>;

fn fields<'a>(reader: &mut Reader<'a>) -> Result<Fields<'a>> {
    let mut fields = Vec::new();
    reader.begin_object()?;
    while let Some(key) = reader.next_key()? {
        if fields.len() == MAX_COLUMNS {
            return Err(TableError::new(format!("an object has more than {MAX_COLUMNS} keys")));
        }
        fields.push((key, reader.clone()));
        reader.skip()?;
    }
    Ok(fields)
}

fn list_under<'a>(name: &str, fields: &Fields<'a>) -> Option<Reader<'a>> {
    let mut value = fields.iter().find(|(key, _)| key == name)?.1.clone();
    (value.peek() == Ok(Kind::List)).then_some(value)
}

fn read_list(reader: &mut Reader<'_>, layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    reader.begin_list()?;
    if !reader.next_item()? {
        return Err(TableError::no_rows());
    }
    let plan =
        row::plan(reader.clone(), layout, options).map_err(|error| error.at_position(reader.position()))?;
    let (mut batch, mut rows) = (Batch::new(&plan, options, BadRows::Fail), RowReader::default());
    let are_records = at_record(reader)?;
    loop {
        let read = rows
            .read(reader, &mut batch)
            .map_err(|error| error.at(format_args!("row {}", batch.rows.count + 1)));
        batch.end_row(read, Origin::default())?;
        if !reader.next_item()? {
            return batch.finish();
        }
        if at_record(reader)? != are_records {
            return Err(unlike_first(reader));
        }
    }
}

fn unlike_first(reader: &Reader<'_>) -> TableError {
    TableError::new("some rows are objects, and some are not").at_position(reader.position())
}

fn read_object(reader: &mut Reader<'_>, layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    let mut start = reader.clone();
    let fields = fields(reader)?;
    let is_column = |key: &str| match layout.schema() {
        Some(schema) => schema.place_of(key.as_bytes()).is_some_and(|place| !schema.columns()[place].unread),
        None => layout.needs_names() && layout.names().any(|name| name == key),
    };
    let under = |name: &str| list_under(name, &fields).filter(|_| !is_column(name));
    // Any other key beside `data` may be its heading, under a name that is not known.
    let is_bare = fields.iter().all(|(key, _)| ["data", "index", "schema"].contains(&&**key));
    match (under("columns"), under("data"), layout.lone().and_then(|input| under(&input.name))) {
        (Some(names), Some(rows), _) => return columns::read_split(names, rows, layout, options),
        (None, Some(mut rows), _) if is_bare => return read_list(&mut rows, layout, options),
        (_, _, Some(mut rows)) => return read_list(&mut rows, layout, options),
        _ => {}
    }
    let first = fields.iter().find(|(key, _)| is_column(key)).or(fields.first());
    match first.map(|(_, value)| value.clone().peek()).transpose()? {
        Some(Kind::List) => columns::read_lists(&fields, layout, options),
        Some(Kind::Object) => Err(TableError::new(format!(
            "the keys {} hold objects, which is no form of table that is read",
            listed(fields.iter().map(|(key, _)| key))
        ))
        .with_hint("from pandas, use `to_json(orient=\"records\")` or `orient=\"split\"`")),
        _ => {
            let plan = row::plan(start.clone(), layout, options)?;
            let mut batch = Batch::new(&plan, options, BadRows::Fail);
            let read = RowReader::default().read(&mut start, &mut batch);
            batch.end_row(read, Origin::default())?;
            batch.finish()
        }
    }
}

pub(crate) fn read_lines(text: &[u8], layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    Lines::find(text, layout, options)?.decode(text, 1, options, BadRows::Fail)
}

/// A file with a row on each line.
#[derive(Debug)]
pub(crate) struct Lines {
    plan: Plan,
    are_records: bool,
}

/// The lines that hold anything.
fn lines(text: &[u8], first: u64) -> impl Iterator<Item = (Origin, Reader<'_>)> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.zip(first..).filter_map(move |(end, line)| {
        let from = std::mem::replace(&mut start, end + 1);
        let row = text[from..end].trim_ascii_end();
        let origin = Origin { line, text: from..from + row.len() };
        (!row.is_empty()).then(|| (origin, Reader::new(row, Dialect::TensorFlow)))
    })
}

impl Lines {
    /// By the first line that is JSON, so that a damaged one costs only itself.
    pub fn find(text: &[u8], layout: &Layout, options: &ReadOptions) -> Result<Self> {
        let first = lines(text, 1).take(100).find(|(_, reader)| reader.clone().skip().is_ok());
        let (Origin { line, .. }, mut reader) =
            first.or_else(|| lines(text, 1).next()).ok_or_else(TableError::no_rows)?;
        let mut find = || {
            reader.clone().skip()?;
            let (plan, are_records) = (row::plan(reader.clone(), layout, options)?, at_record(&mut reader)?);
            let keys = if are_records { fields(&mut reader)? } else { Vec::new() };
            match options.keep.iter().find(|name| keys.iter().all(|(key, _)| key != *name)) {
                Some(name) => Err(TableError::new(format!("the row has no key {} to keep", quoted(name)))),
                None => Ok(Self { plan, are_records }),
            }
        };
        find().map_err(|error| error.at_position((1, 1)).located(line))
    }

    pub fn decode(&self, text: &[u8], line: u64, options: &ReadOptions, bad_rows: BadRows) -> Result<Rows> {
        let (mut batch, mut rows) = (Batch::new(&self.plan, options, bad_rows), RowReader::default());
        for (origin, mut reader) in lines(text, line) {
            let mut read = || {
                if at_record(&mut reader)? != self.are_records {
                    return Err(unlike_first(&reader));
                }
                rows.read(&mut reader, &mut batch)?;
                Ok(reader.finish()?)
            };
            let read = read().map_err(|error| error.located(origin.line));
            batch.end_row(read, origin)?;
        }
        batch.finish()
    }
}
