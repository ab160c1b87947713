//! Splits CSV text into records and cells, without copying.
//!
//! Unlike the usual CSV libraries it tells whether a cell was quoted, which sets an empty text apart from a
//! missing one, and it reports a quote that is never closed.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3, memrchr2};

use crate::{MAX_COLUMNS, Result, TableError};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Field<'a> {
    /// Without the quotes round it.
    raw: &'a [u8],
    pub is_quoted: bool,
}

impl<'a> Field<'a> {
    #[inline(always)]
    pub fn text(&self) -> Cow<'a, [u8]> {
        if self.is_quoted && self.raw.contains(&b'"') { self.unescaped().into() } else { self.raw.into() }
    }

    fn unescaped(&self) -> Vec<u8> {
        let mut is_second = true;
        let is_kept = |byte: &u8| {
            is_second ^= *byte == b'"';
            *byte != b'"' || is_second
        };
        self.raw.iter().copied().filter(is_kept).collect()
    }

    pub fn is_blank(&self) -> bool {
        self.raw.trim_ascii().is_empty()
    }
}

pub(super) struct Record {
    /// On which it starts.
    pub line: u64,
    /// Without its line end.
    pub text: Range<usize>,
}

#[derive(Clone)]
pub(super) struct Records<'a> {
    text: &'a [u8],
    pub at: usize,
    pub line: u64,
    delimiter: u8,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], line: u64, delimiter: u8) -> Self {
        Self { text, at: 0, line, delimiter }
    }

    /// Puts the next record's cells in `fields`. After an error, nothing more can be read.
    #[inline]
    pub fn next(&mut self, fields: &mut Vec<Field<'a>>) -> Result<Option<Record>> {
        fields.clear();
        let (line, start) = (self.line, self.at);
        if start >= self.text.len() {
            return Ok(None);
        }
        loop {
            if fields.len() == MAX_COLUMNS {
                return Err(TableError::new(format!("line {line} has more than {MAX_COLUMNS} cells")));
            }
            let rest = &self.text[self.at..];
            let quoted = match rest.first() {
                Some(b'"' | b' ') => self.quoted(rest, fields.len())?,
                _ => None,
            };
            let (field, length) = quoted.unwrap_or_else(|| {
                let length = memchr3(self.delimiter, b'\n', b'\r', rest).unwrap_or(rest.len());
                (Field { raw: &rest[..length], is_quoted: false }, length)
            });
            fields.push(field);
            let end = self.at + length;
            self.at = self.text.len().min(end + 1);
            if self.text.get(end) != Some(&self.delimiter) {
                self.at += usize::from(self.text[end..].starts_with(b"\r\n"));
                self.line += 1;
                return Ok(Some(Record { line, text: start..end }));
            }
        }
    }

    /// The cell that `rest` starts with, and its length, if quotes enclose all of it.
    fn quoted(&mut self, rest: &'a [u8], column: usize) -> Result<Option<(Field<'a>, usize)>> {
        let spaces = |from: usize| from + rest[from..].iter().take_while(|&&byte| byte == b' ').count();
        let start = spaces(0) + 1;
        if rest.get(start - 1) != Some(&b'"') {
            return Ok(None);
        }
        let mut end = start;
        loop {
            end += memchr(b'"', &rest[end..]).ok_or_else(|| {
                TableError::new(format!(
                    "line {}, column {}: a quote opens and never closes",
                    self.line,
                    column + 1
                ))
                .with_hint("put quotes round the whole cell, and double those inside it")
            })?;
            if rest.get(end + 1) != Some(&b'"') {
                break;
            }
            end += 2;
        }
        let length = spaces(end + 1);
        if rest.get(length).is_some_and(|&byte| ![self.delimiter, b'\n', b'\r'].contains(&byte)) {
            return Ok(None);
        }
        let raw = &rest[start..end];
        self.line += count_lines(raw);
        Ok(Some((Field { raw, is_quoted: true }, length)))
    }
}

/// Lines end in LF, CRLF or CR.
pub(crate) fn count_lines(text: &[u8]) -> u64 {
    let lone_returns = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

/// How much of `text`, which more will follow, is whole lines.
pub(crate) fn whole_lines(text: &[u8]) -> usize {
    let sure = text.strip_suffix(b"\r").unwrap_or(text);
    memrchr2(b'\n', b'\r', sure).map_or(0, |end| end + 1)
}

/// As [`whole_lines`], but a line end within quotes does not count.
pub(super) fn whole_records(text: &[u8], delimiter: u8) -> usize {
    if memchr(b'"', text).is_none() {
        return whole_lines(text);
    }
    let (mut records, mut fields, mut length) = (Records::new(text, 1, delimiter), Vec::new(), 0);
    while matches!(records.next(&mut fields), Ok(Some(_))) && records.at < text.len() {
        length = records.at;
    }
    length
}
