//! JSON that names each column once: pandas' `split` form, and a list for each column.

use std::borrow::Cow;

use infermux_tensor::json::{Kind, Reader};

use super::row::read_cell;
use crate::batch::BadRows;
use crate::error::quoted;
use crate::heading::bind;
use crate::{Layout, MAX_COLUMNS, Origin, ReadOptions, Result, Rows, TableError};

/// `{"columns": names, "data": rows}`
pub(super) fn read_split(
    mut names: Reader<'_>,
    mut rows: Reader<'_>,
    layout: &Layout,
    options: &ReadOptions,
) -> Result<Rows> {
    let (mut heading, position) = (Vec::new(), names.position());
    names.begin_list()?;
    while names.next_item()? {
        if heading.len() == MAX_COLUMNS {
            return Err(TableError::new(format!("the table has more than {MAX_COLUMNS} columns")));
        }
        heading.push(match names.peek()? {
            Kind::String => names.string()?.into_owned(),
            _ => String::from_utf8_lossy(names.skip()?).into_owned(),
        });
    }
    let all = Vec::from_iter(0..heading.len());
    let binding = bind(layout, &heading, &all, options).map_err(|error| error.at_position(position))?;
    let mut places = vec![None; heading.len()];
    binding.sources.iter().for_each(|&(source, place)| places[source] = Some(place));

    let mut batch = binding.batch(options, BadRows::Fail)?;
    rows.begin_list()?;
    while rows.next_item()? {
        let (start, mut count) = (rows.clone(), 0);
        rows.begin_list()?;
        while rows.next_item()? {
            match places.get(count) {
                Some(&Some(place)) => read_cell(&mut rows, place, &mut batch)?,
                _ => drop(rows.skip()?),
            }
            count += 1;
        }
        if count != heading.len() {
            let message = format!("the row has {count} values, where `columns` has {}", heading.len());
            return Err(TableError::new(message).at_position(start.position()));
        }
        batch.end_row(Ok(()), Origin::default())?;
    }
    Ok(Rows { notes: binding.notes.clone(), ..batch.finish()? })
}

/// `{"name": values, …}`
pub(super) fn read_lists(
    fields: &[(Cow<'_, str>, Reader<'_>)],
    layout: &Layout,
    options: &ReadOptions,
) -> Result<Rows> {
    let heading: Vec<_> = fields.iter().map(|(key, _)| key.to_string()).collect();
    // An object's keys have no order, so no position is offered.
    let binding = bind(layout, &heading, &[], options)?;
    let mut lists: Vec<_> = binding.sources.iter().map(|&(source, _)| fields[source].1.clone()).collect();
    lists.iter_mut().try_for_each(Reader::begin_list)?;

    let mut batch = binding.batch(options, BadRows::Fail)?;
    loop {
        let mut goes_on = None;
        for (list, &(source, place)) in lists.iter_mut().zip(&binding.sources) {
            let has_item = list.next_item()?;
            if *goes_on.get_or_insert(has_item) != has_item {
                let (name, first) = (quoted(&heading[source]), quoted(&heading[binding.sources[0].0]));
                let message = format!("the columns {first} and {name} differ in length");
                return Err(TableError::new(message).at_position(list.position()));
            }
            if has_item {
                read_cell(list, place, &mut batch)?;
            }
        }
        if goes_on != Some(true) {
            return batch.finish();
        }
        batch.end_row(Ok(()), Origin::default())?;
    }
}
