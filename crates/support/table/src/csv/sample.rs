//! What a CSV file's first rows show: its delimiter, any title above it, and whether it has a heading.

use foldhash::HashSet;
use infermux_tensor::DataType;

use super::records::Records;
use crate::cell::is_missing_word;
use crate::decimals::is_number;
use crate::heading::normalised;
use crate::options::Setting;
use crate::{Layout, ReadOptions, Result, TableError, dates};

/// A comma is last, since it may be a decimal mark in files that use the others.
const DELIMITERS: [u8; 4] = *b"\t;|,";
const MAX_ROWS: usize = 100;
const MAX_BYTES: usize = 256 << 10;

pub(super) struct Row {
    pub line: u64,
    /// Where it starts in the text, and where the next does.
    pub start: usize,
    pub end: usize,
    pub cells: Vec<String>,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    pub fn is_filled(&self, place: usize) -> bool {
        self.cells.get(place).is_some_and(|cell| !cell.trim().is_empty())
    }

    fn names_any(&self, layout: &Layout) -> bool {
        let names: HashSet<_> = layout.names().map(|name| normalised(name)).collect();
        self.filled().any(|cell| names.contains(&normalised(cell)) && !is_number(cell))
    }

    fn has_value(&self) -> bool {
        self.filled().any(|cell| is_number(cell) || is_missing_word(cell) || dates::is_iso(cell))
    }
}

/// The first rows that hold anything, and the error that ended them.
pub(super) fn first_rows(text: &[u8], delimiter: u8) -> (Vec<Row>, Option<TableError>) {
    let (mut records, mut fields) = (Records::new(text, 1, delimiter), Vec::new());
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while rows.len() < 3 || (rows.len() < MAX_ROWS && bytes < MAX_BYTES) {
        match records.next(&mut fields) {
            Ok(Some(_)) if fields.iter().all(|field| field.is_blank() && !field.is_quoted) => {}
            Ok(Some(record)) => {
                let cells =
                    fields.iter().map(|it| String::from_utf8_lossy(&it.text()).into_owned()).collect();
                bytes += record.text.len();
                rows.push(Row { line: record.line, start: record.text.start, end: records.at, cells });
            }
            other => return (rows, other.err()),
        }
    }
    (rows, None)
}

/// Of those that split most rows, the one that leaves the fewest rows unlike the others in width.
pub(super) fn delimiter(text: &[u8]) -> u8 {
    let score = |delimiter| {
        let widths: Vec<_> = first_rows(text, delimiter).0.iter().map(|row| row.cells.len()).collect();
        let split = widths.iter().filter(|&&width| width > 1);
        let alike = split.clone().map(|width| widths.iter().filter(|it| *it == width).count()).max()?;
        (2 * split.count() > widths.len()).then_some((widths.len() - alike, delimiter))
    };
    let scores = DELIMITERS.into_iter().filter_map(score);
    scores.min_by_key(|(unlike, _)| *unlike).map_or(b',', |(_, delimiter)| delimiter)
}

/// How many of `rows` are a title above the table.
pub(super) fn titles(rows: &[Row], layout: &Layout) -> usize {
    let is_title = |row: &&Row| row.filled().count() == 1 && !row.has_value() && !row.names_any(layout);
    let count = rows.iter().take_while(is_title).count();
    let is_table = match &rows[count..] {
        [] => false,
        // A row of a table with texts may itself have one text and nothing else.
        [next, ..] if layout.takes(|datatype| datatype == DataType::Bytes) => {
            next.filled().count() > 1 && next.names_any(layout)
        }
        // A heading whose first cell is empty also has one filled cell, but then the table has two columns.
        // There, a title shows by the heading below it, and the numbers below that.
        [heading, first, ..] if heading.filled().count() == 2 => !heading.has_value() && first.has_value(),
        [next, ..] => next.filled().count() > 2,
    };
    if is_table { count } else { 0 }
}

pub(super) fn has_heading(first: &Row, layout: &Layout, options: &ReadOptions) -> Result<bool> {
    if let Some(stated) = options.has_header {
        return Ok(stated);
    }
    if layout.needs_names()
        || !options.columns.is_empty()
        || !options.keep.is_empty()
        || first.names_any(layout)
    {
        return Ok(true);
    }
    let doubt = || {
        let error = TableError::new(format!("line {} could be a header or data", first.line));
        Err(error.with_hint(format!("say which, with {}", options.spell(Setting::Header))))
    };
    // A table from pandas with unnamed columns is headed 0, 1, 2, after an empty cell for its index.
    let has_index = !first.is_filled(0);
    let names = &first.cells[usize::from(has_index)..];
    let counts_up =
        names.len() > 1 && names.iter().enumerate().all(|(index, cell)| cell.trim() == index.to_string());
    let schema = layout.schema();
    let has_names = schema.is_some_and(|schema| schema.has_names());
    // A model's names may themselves be numbers, such as years.
    let is_headed_by_numbers = schema.is_some_and(|schema| {
        let places: HashSet<_> = first.filled().filter_map(|cell| schema.place_of(cell.as_bytes())).collect();
        places.len() == schema.columns().len()
    });
    if counts_up || is_headed_by_numbers {
        let is_wider = schema.is_none_or(|schema| first.cells.len() > schema.columns().len());
        return if has_index && is_wider { Ok(true) } else { doubt() };
    }
    let has_category = schema.is_some_and(|schema| {
        let mut cells = first.cells.iter().take(schema.columns().len()).enumerate();
        cells.any(|(place, cell)| schema.code_of_text(place, cell.trim().as_bytes()).is_some())
    });
    let takes_numbers = layout.takes(|datatype| datatype != DataType::Bytes);
    let takes_texts = layout.takes(|datatype| datatype == DataType::Bytes);
    match () {
        () if has_category || (takes_numbers && first.has_value()) => Ok(false),
        // It is then refused, with both lists of names.
        () if has_names => Ok(true),
        () if takes_texts && (!takes_numbers || first.filled().count() < first.cells.len()) => doubt(),
        () => Ok(true),
    }
}
