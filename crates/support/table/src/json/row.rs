//! One row in JSON: an object by name, a list by position, or a lone value.

use std::borrow::Cow;

use foldhash::HashMap;
use infermux_tensor::DataType;
use infermux_tensor::json::{Builder, Kind, Number, Reader};

use crate::batch::Batch;
use crate::cell::Cell;
use crate::error::{listed, quoted};
use crate::heading::{is_misspelling, misspelt};
use crate::layout::wrong_width;
use crate::plan::{Plan, Slot};
use crate::{Layout, MAX_COLUMNS, ReadOptions, Result, TableError, Value};

/// Whether the next value is an object, and not a text in base64.
#[inline]
pub(super) fn at_record(reader: &mut Reader<'_>) -> Result<bool> {
    Ok(reader.peek()? == Kind::Object && !reader.at_base64())
}

/// The plan for a table whose first row `reader` is at.
pub(super) fn plan(mut reader: Reader<'_>, layout: &Layout, options: &ReadOptions) -> Result<Plan> {
    let own_width = layout.schema().map(|schema| schema.columns().len());
    let is_record = at_record(&mut reader)?;
    if is_record && let Err(error) = layout.check_categories() {
        let is_matrix = |key: &[u8]| {
            layout.lone().is_some_and(|input| input.name.as_bytes() == key)
                && layout.schema().is_some_and(|schema| schema.place_of(key).is_none())
        };
        if !super::has_key(reader.clone(), is_matrix) {
            return Err(error);
        }
    }
    if let (Some(width), Some(schema)) = (own_width, layout.schema())
        && (!is_record || (schema.has_names() && options.columns.is_empty()))
    {
        return layout.plan_by_position(width, options);
    }
    if !is_record {
        return layout.plan_by_position(length(reader)?, options);
    }
    let fields = super::fields(&mut reader)?;
    let whole_row = layout.lone().and_then(|input| fields.iter().find(|(key, _)| input.name == **key));
    match (layout.plan_by_name(|name| fields.iter().any(|(key, _)| key == name), options)?, whole_row) {
        (Some(plan), _) => Ok(plan),
        (None, Some((_, value))) => {
            layout.plan_by_position(own_width.unwrap_or(length(value.clone())?), options)
        }
        (None, None) => {
            let keys = listed(fields.iter().map(|(key, _)| key));
            Err(TableError::new(format!("the row has the keys {keys}, but the model has no column names"))
                .with_hint("send each row as a list, in the model's order"))
        }
    }
}

fn length(mut reader: Reader<'_>) -> Result<usize> {
    if reader.peek()? != Kind::List {
        return Ok(1);
    }
    reader.begin_list()?;
    let mut count = 0;
    while reader.next_item()? {
        reader.skip()?;
        count += 1;
    }
    Ok(count)
}

/// Reads the next value as a cell, and hands it to `use_cell`.
#[inline(always)]
fn with_cell<T>(reader: &mut Reader<'_>, use_cell: impl FnOnce(Cell<'_>) -> Result<T>) -> Result<T> {
    let start = reader.clone();
    let text;
    let cell = match reader.peek()? {
        Kind::Number => match reader.number()? {
            Number::Float(value) => Cell::Float(value),
            Number::Int(value) => Cell::Integer(value.into()),
            Number::Uint(value) => Cell::Integer(value.into()),
        },
        Kind::Null if reader.null() => Cell::Missing,
        Kind::Bool => Cell::Boolean(reader.bool()?),
        Kind::String => {
            text = reader.bytes()?;
            Cell::Text(&text)
        }
        Kind::Object if reader.at_base64() => {
            text = base64(reader)?;
            Cell::Text(&text)
        }
        _ => return Err(reader.wrong_kind("a number, a text, true, false or null").into()),
    };
    use_cell(cell).map_err(|error| error.at_position(start.position()))
}

fn base64(reader: &mut Reader<'_>) -> Result<Cow<'static, [u8]>> {
    let mut builder = Builder::new(DataType::Bytes);
    builder.read_flat(reader)?;
    Ok(builder.finish(&[])?.strings().next().unwrap_or_default().to_vec().into())
}

/// Reads the model's column at `place`. A tensor of shape `[-1, 1]` has its value in a list.
#[inline(always)]
pub(super) fn read_cell(reader: &mut Reader<'_>, place: usize, batch: &mut Batch<'_>) -> Result<()> {
    if matches!(batch.plan.slots[place], Slot::Unread) {
        return Ok(reader.skip().map(drop)?);
    }
    let is_wrapped = reader.peek()? == Kind::List && length(reader.clone())? == 1;
    if is_wrapped {
        reader.begin_list()?;
        reader.next_item()?;
    }
    with_cell(reader, |cell| batch.set(place, cell))?;
    if is_wrapped {
        reader.next_item()?;
    }
    Ok(())
}

/// A list or an object is kept as its JSON.
fn kept_value(mut reader: Reader<'_>) -> Result<Value> {
    match reader.peek()? {
        Kind::List | Kind::Object => Cell::Text(reader.skip()?).to_value(),
        _ => with_cell(&mut reader, |cell| cell.to_value()),
    }
}

/// What is remembered from one row to the next.
#[derive(Default)]
pub(super) struct RowReader {
    /// By place: whether the current record has had the column.
    seen: Vec<bool>,
    /// For each key that the model does not know, the optional columns that it resembles.
    resemblances: HashMap<Vec<u8>, Vec<usize>>,
}

impl RowReader {
    pub fn read(&mut self, reader: &mut Reader<'_>, batch: &mut Batch<'_>) -> Result<()> {
        let start = reader.clone();
        let read = if at_record(reader)? { self.record(reader, batch) } else { by_position(reader, batch) };
        read.map_err(|error| error.at_position(start.position()))
    }

    fn record(&mut self, reader: &mut Reader<'_>, batch: &mut Batch<'_>) -> Result<()> {
        let (plan, start) = (batch.plan, reader.clone());
        let (schema, width) = (&*plan.schema, plan.width());
        self.seen.clear();
        self.seen.resize(width, false);
        let (mut next, mut count, mut has_extras) = (0, 0, false);
        reader.begin_object()?;
        while let Some(key) = reader.next_key_bytes()? {
            if let Some(index) = batch.options.keep.iter().position(|name| name.as_bytes() == &*key) {
                batch.keep(index, kept_value(reader.clone())?);
            }
            // Keys usually come in the model's order.
            let is_next = next < width && schema.input_name(next).as_bytes() == &*key;
            match if is_next { Some(next) } else { place_of(plan, &key) } {
                Some(place) if std::mem::replace(&mut self.seen[place], true) => {
                    return Err(TableError::new(format!("the row has the key {} twice", quoted(&key))));
                }
                Some(place) => {
                    read_cell(reader, place, batch)?;
                    (next, count) = (place + 1, count + 1);
                }
                None if count == 0 && is_whole_row(plan, &key, reader)? => {
                    by_position(reader, batch)?;
                    self.seen.fill(true);
                    count = width;
                }
                None => {
                    reader.skip()?;
                    has_extras = true;
                }
            }
        }
        if count < width { self.fill_absent(start, has_extras, batch) } else { Ok(()) }
    }

    fn fill_absent(&mut self, mut record: Reader<'_>, has_extras: bool, batch: &mut Batch<'_>) -> Result<()> {
        let plan = batch.plan;
        let mut lacks_optional = false;
        for (place, column) in plan.schema.columns().iter().enumerate() {
            match () {
                () if self.seen[place] || column.unread => {}
                () if column.optional => {
                    lacks_optional = true;
                    batch.set_absent(place)?;
                }
                () => return Err(absent(plan, place, record)),
            }
        }
        if !(lacks_optional && has_extras) {
            return Ok(());
        }
        record.begin_object()?;
        while let Some(key) = record.next_key()? {
            record.skip()?;
            if place_of(plan, key.as_bytes()).is_some() {
                continue;
            }
            if !self.resemblances.contains_key(key.as_bytes()) {
                if self.resemblances.len() == MAX_COLUMNS {
                    return Err(TableError::new(format!(
                        "the rows have more than {MAX_COLUMNS} different keys"
                    )));
                }
                let optional =
                    plan.schema.columns().iter().enumerate().filter(|(_, it)| it.optional && !it.unread);
                let alike = optional.filter(|(_, column)| is_misspelling(&key, &column.name));
                self.resemblances.insert(key.as_bytes().into(), alike.map(|(place, _)| place).collect());
            }
            if let Some(&place) = self.resemblances[key.as_bytes()].iter().find(|&&place| !self.seen[place]) {
                return Err(misspelt(&key, plan.schema.input_name(place)));
            }
        }
        Ok(())
    }
}

/// LightGBM stores a name's spaces as underscores.
#[inline]
fn place_of(plan: &Plan, key: &[u8]) -> Option<usize> {
    plan.schema.place_of(key).or_else(|| {
        let respell = |byte: &u8| if *byte == b' ' { b'_' } else { *byte };
        key.contains(&b' ').then(|| plan.schema.place_of(&key.iter().map(respell).collect::<Vec<_>>()))?
    })
}

/// Whether the record holds the whole row under the name of the model's only input.
fn is_whole_row(plan: &Plan, key: &[u8], value: &mut Reader<'_>) -> Result<bool> {
    let is_named = matches!(&plan.parts[..], [part] if part.input.name.as_bytes() == key);
    Ok(is_named && (plan.width() == 1 || value.peek()? == Kind::List))
}

#[cold]
fn absent(plan: &Plan, place: usize, mut record: Reader<'_>) -> TableError {
    let (schema, name) = (&plan.schema, plan.schema.input_name(place));
    let fields = super::fields(&mut record).unwrap_or_default();
    let mut keys = fields.iter().map(|(key, _)| key);
    let hint = match keys.find(|key| place_of(plan, key.as_bytes()).is_none() && is_misspelling(key, name)) {
        Some(key) => format!("it has {}, which may be a misspelling", quoted(key.as_bytes())),
        None => {
            let names = listed((0..plan.width()).map(|place| schema.input_name(place)));
            let remedy = "; send null for a missing value, or list it in the model's `optional_columns`";
            format!("the model's columns are {names}{}", if plan.is_strict { "" } else { remedy })
        }
    };
    TableError::new(format!("the row has no key {}", quoted(name.as_bytes()))).with_hint(hint)
}

fn by_position(reader: &mut Reader<'_>, batch: &mut Batch<'_>) -> Result<()> {
    let (plan, start) = (batch.plan, reader.clone());
    if reader.peek()? != Kind::List {
        return match plan.width() {
            1 => read_cell(reader, 0, batch),
            _ => Err(wrong_width(&plan.schema, 1)
                .with_hint("a table is a list of rows, even if it has only one: wrap it in one more list")),
        };
    }
    reader.begin_list()?;
    let mut count = 0;
    while reader.next_item()? {
        if count == plan.width() {
            return Err(wrong_width(&plan.schema, length(start)?));
        }
        read_cell(reader, count, batch)?;
        count += 1;
    }
    if count == plan.width() { Ok(()) } else { Err(wrong_width(&plan.schema, count)) }
}
