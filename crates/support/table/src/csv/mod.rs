//! CSV as people save it. Its first rows settle how all the others are read.

mod records;
mod sample;

use self::records::{Field, Record, Records};
use infermux_tensor::schema::{Category, Missing};

pub(crate) use self::records::{count_lines, whole_lines};
use crate::batch::{BadRows, Batch};
use crate::cell::{Cell, utf8};
use crate::decimals::Notation;
use crate::heading::{Binding, bind};
use crate::options::Setting;
use crate::plan::Slot;
use crate::{DecimalMark, Layout, Origin, ReadOptions, Result, Rows, TableError};

pub(crate) fn read(text: &[u8], layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    let (table, start) = Table::find(text, layout, options)?;
    let (before, rest) = text.split_at(start);
    let mut rows =
        table.decode(rest, 1 + count_lines(before), true, table.binding.batch(options, BadRows::Fail)?)?;
    rows.notes.splice(..0, table.binding.notes);
    Ok(rows)
}

#[derive(Debug)]
pub(crate) struct Table {
    pub binding: Binding,
    notation: Notation,
    /// A row has at least this many cells, and nothing in any further ones.
    width: usize,
    /// Places within `width` that had no heading and no values, and must stay empty.
    gaps: Vec<usize>,
    /// A space follows every delimiter, and is no part of a text.
    is_spaced: bool,
}

impl Table {
    /// From the start of a file, in whole records. Also gives the place of its first row.
    pub fn find(whole: &[u8], layout: &Layout, options: &ReadOptions) -> Result<(Self, usize)> {
        if whole.iter().take(1024).any(|&byte| byte == 0) {
            return Err(TableError::new("it is not UTF-8 text").with_hint("save it as CSV, in UTF-8"));
        }
        // Excel takes a first line such as `sep=;` as the delimiter.
        let (stated, text) = match whole {
            [b's', b'e', b'p', b'=', stated @ (b'\t' | b';' | b'|' | b','), b'\r' | b'\n', ..] => {
                (Some(*stated), &whole[5..])
            }
            _ => (None, whole),
        };
        let delimiter = options.delimiter.or(stated).unwrap_or_else(|| sample::delimiter(text));
        let (mut rows, error) = sample::first_rows(text, delimiter);
        let titles = sample::titles(&rows, layout);
        let after_titles = rows[..titles].last().map_or(0, |row| row.end);
        let titles = rows.drain(..titles);
        let notes: Vec<_> = titles.map(|row| format!("skipped line {}, as a title", row.line)).collect();
        let first = rows.first().ok_or_else(|| error.unwrap_or_else(TableError::no_rows))?;
        let at_first = |error: TableError| error.at(format_args!("line {}", first.line));
        utf8(&text[first.start..first.end]).map_err(at_first)?;

        let has_heading = sample::has_heading(first, layout, options)?;
        let is_whole = |width| layout.schema().is_some_and(|schema| schema.columns().len() == width);
        let is_used = |place: &usize| rows.iter().any(|row| row.is_filled(*place));
        let used: Vec<_> = match first.cells.len() {
            width if !has_heading && is_whole(width) => (0..width).collect(),
            width => (0..width).filter(is_used).collect(),
        };
        let names = if has_heading { &first.cells[..] } else { &[] };
        let mut binding = bind(layout, names, &used, options).map_err(at_first)?;
        binding.notes.splice(..0, notes);

        let width = used.iter().chain(&binding.kept).max().map_or(1, |last| last + 1);
        let later = first.cells.get(1..width).unwrap_or_default();
        // A model that was fitted on such a file, spaces and all, has them in its names and texts too.
        let has_spaces = binding.plan.schema.columns().iter().any(|column| {
            let is_spaced = |it: &Category| matches!(it, Category::Text(text) if text.starts_with(' '));
            column.name.starts_with(' ') || column.categories.iter().any(is_spaced)
        });
        let mut table = Self {
            binding,
            notation: Notation { mark: options.decimal, delimiter },
            width,
            gaps: (0..width).filter(|place| used.binary_search(place).is_err()).collect(),
            is_spaced: !has_spaces && !later.is_empty() && later.iter().all(|cell| cell.starts_with(' ')),
        };
        let start = if has_heading { first.end } else { after_titles };
        table.notation.mark = options.decimal.or_else(|| table.decimal_mark(&text[start..]));
        Ok((table, whole.len() - text.len() + start))
    }

    /// That of the first number that shows one.
    fn decimal_mark(&self, text: &[u8]) -> Option<DecimalMark> {
        let Binding { plan, sources, .. } = &self.binding;
        let is_number = |place: usize| !matches!(plan.slots[place], Slot::Text(_) | Slot::Unread);
        let (mut records, mut fields) = (Records::new(text, 1, self.notation.delimiter), Vec::new());
        while records.next(&mut fields).ok()?.is_some() {
            for &(source, _) in sources.iter().filter(|(_, place)| is_number(*place)) {
                let cell = fields.get(source).map(Field::text).unwrap_or_default();
                if cell.iter().any(|byte| b".,".contains(byte))
                    && let Some(mark) = str::from_utf8(&cell).ok().and_then(DecimalMark::shown_by)
                {
                    return Some(mark);
                }
            }
        }
        None
    }

    pub fn whole_records(&self, text: &[u8]) -> usize {
        records::whole_records(text, self.notation.delimiter)
    }

    /// `text` is whole records, from `line` on. If it `is_last`, blank lines at its end are no rows.
    pub fn decode(&self, text: &[u8], line: u64, is_last: bool, mut batch: Batch<'_>) -> Result<Rows> {
        let (mut records, mut fields) = (Records::new(text, line, self.notation.delimiter), Vec::new());
        // Where the empty rows since the last other row begin.
        let mut empty_from = None;
        loop {
            let before = records.clone();
            let Some(record) = records.next(&mut fields)? else { break };
            let is_quoted_text = self.width == 1 && fields[0].is_quoted;
            if !is_quoted_text && fields.iter().all(Field::is_blank) {
                empty_from.get_or_insert(before);
                continue;
            }
            if let Some(empty) = empty_from.take() {
                self.skip_empty_rows(empty, before.at, &mut batch)?;
            }
            let read = self.read_row(&fields, record.line, &mut batch);
            batch.end_row(read, Origin { line: record.line, text: record.text })?;
        }
        if let Some(empty) = empty_from.filter(|_| !is_last || (self.width > 1 && self.takes_missing())) {
            self.skip_empty_rows(empty, text.len(), &mut batch)?;
        }
        batch.finish()
    }

    fn takes_missing(&self) -> bool {
        self.binding.plan.schema.columns().iter().any(|column| column.missing != Missing::Refused)
    }

    /// Spreadsheets write an empty row just as pandas writes a row of missing values, and a wrong guess would
    /// lose a row, or move the answers after it. So where the model takes missing values, such a row is refused.
    fn skip_empty_rows(&self, mut records: Records<'_>, end: usize, batch: &mut Batch<'_>) -> Result<()> {
        let mut fields = Vec::new();
        let takes_missing = self.takes_missing();
        while records.at < end
            && let Some(Record { line, text }) = records.next(&mut fields)?
        {
            if fields.len() >= self.width && takes_missing {
                let error =
                    TableError::new(format!("line {line} could be an empty row or a row of missing values"));
                batch.reject(
                    Origin { line, text },
                    error.with_hint("delete it, or write NaN in one of its cells"),
                )?;
            } else if batch.rows.notes.is_empty() {
                batch.rows.notes.push(format!("skipped empty rows, from line {line}; they get no answer"));
            }
        }
        Ok(())
    }

    #[inline]
    fn read_row(&self, fields: &[Field<'_>], line: u64, batch: &mut Batch<'_>) -> Result<()> {
        let mut spare = self.gaps.iter().copied().chain(self.width..fields.len());
        if fields.len() < self.width || spare.any(|place| !fields[place].is_blank()) {
            return Err(self.uneven(fields, line, batch.options));
        }
        let located =
            |error: TableError, source: usize| error.at(format_args!("line {line}, column {}", source + 1));
        for &(source, place) in &self.binding.sources {
            let text = fields[source].text();
            batch.set(place, self.cell(&text, fields[source])).map_err(|error| located(error, source))?;
        }
        for (index, &source) in self.binding.kept.iter().enumerate() {
            let value = self.cell(&fields[source].text(), fields[source]).to_value();
            batch.keep(index, value.map_err(|error| located(error, source))?);
        }
        Ok(())
    }

    #[inline(always)]
    fn cell<'a>(&self, text: &'a [u8], Field { is_quoted, .. }: Field<'_>) -> Cell<'a> {
        let text = if self.is_spaced && !is_quoted { text.trim_ascii_start() } else { text };
        Cell::Csv { text, is_quoted, notation: self.notation }
    }

    #[cold]
    fn uneven(&self, fields: &[Field<'_>], line: u64, options: &ReadOptions) -> TableError {
        let message =
            match self.gaps.iter().find(|&&place| fields.get(place).is_some_and(|it| !it.is_blank())) {
                Some(place) => {
                    format!("line {line}, column {}: the rows above have nothing in this column", place + 1)
                }
                None => format!("line {line} has {} cells, where the first has {}", fields.len(), self.width),
            };
        TableError::new(message).with_hint(format!(
            "remove what is not part of the table, put quotes round text that holds {:?}, or name the delimiter with {}",
            char::from(self.notation.delimiter),
            options.spell(Setting::Delimiter)
        ))
    }
}
