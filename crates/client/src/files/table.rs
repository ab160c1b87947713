//! Finds the table in a CSV file: its delimiter, and its rows without what a spreadsheet puts round them.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::Result;
use crate::error::fail;
use crate::number::Number;

/// A comma is last, since it may be a decimal mark in files that use the others.
const DELIMITERS: [u8; 4] = *b"\t;|,";

#[derive(Debug)]
pub struct Row {
    /// The line on which it ends.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
    fn first_line(&self) -> usize {
        self.line.saturating_sub(self.cells.iter().map(|cell| cell.matches('\n').count()).sum())
    }

    fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.trim().is_empty())
    }
}

#[derive(Debug)]
pub struct Table {
    pub delimiter: u8,
    /// At least one, and all of one width.
    pub rows: Vec<Row>,
    /// Where in the file each column is, since empty ones are left out.
    pub places: Vec<usize>,
}

impl Table {
    pub fn find(text: &str, delimiter: Option<u8>, notes: &mut Vec<String>) -> Result<Self> {
        // Excel takes a first line such as `sep=;` as the delimiter.
        let (stated, text) = match text.as_bytes() {
            [b's', b'e', b'p', b'=', stated, b'\r' | b'\n', ..] => (Some(*stated), &text[5..]),
            _ => (None, text),
        };
        let splits_most_rows = |&delimiter: &u8| {
            let rows = split(text, delimiter);
            2 * rows.iter().filter(|row| row.cells.len() > 1).count() > rows.len()
        };
        let delimiter = delimiter.or(stated).or_else(|| DELIMITERS.into_iter().find(splits_most_rows));
        let delimiter = delimiter.unwrap_or(b',');
        let mut rows = split(text, delimiter);

        let is_title = |row: &&Row| {
            row.filled().count() == 1 && row.filled().all(|it| Number::parse(it.trim()).is_none())
        };
        let titles = rows.iter().take_while(is_title).count();
        // A header whose first cell is empty also has one filled cell, but then the table has two columns.
        // There, a title shows by the header below it, and the numbers below that.
        let has_number =
            |row: &Row| row.filled().any(|cell| cell.trim().starts_with(|c: char| c.is_ascii_digit()));
        let is_table = match &rows[titles..] {
            [header, first, ..] if header.filled().count() == 2 => !has_number(header) && has_number(first),
            rest => rest.first().is_some_and(|row| row.filled().count() > 2),
        };
        if is_table {
            notes.extend(rows.drain(..titles).map(|row| format!("skipped line {}, as a title", row.line)));
        }

        let is_filled =
            |row: &Row, column: usize| row.cells.get(column).is_some_and(|it| !it.trim().is_empty());
        let is_used = |column: &usize| rows.iter().any(|row| is_filled(row, *column));
        let widest = rows.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let places: Vec<_> = (0..widest).filter(is_used).collect();
        let Some(width) = places.last().map(|last| last + 1) else { fail!("it holds no rows") };
        if let Some(pair) = rows.windows(2).find(|pair| pair[1].first_line() > pair[0].line + 1) {
            notes.push(format!("skipped empty rows, from line {}; they get no answer", pair[0].line + 1));
        }
        for row in &mut rows {
            if row.cells.len() < width {
                fail!(
                    "line {} has {} cells, where others have {width}\nhint: remove what is not part of the table, \
                     put quotes round text that holds {:?}, or name the `--delimiter`",
                    row.line,
                    row.cells.len(),
                    char::from(delimiter)
                );
            }
            row.cells = places.iter().map(|&place| std::mem::take(&mut row.cells[place])).collect();
        }
        Ok(Self { delimiter, rows, places })
    }
}

/// The rows that hold anything.
fn split(text: &str, delimiter: u8) -> Vec<Row> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let (mut rest, mut buffer) = (text.as_bytes(), [0; 1024]);
    let (mut rows, mut cells, mut cell) = (Vec::new(), Vec::new(), Vec::new());
    let mut line = 1;
    loop {
        let (result, read, written) = reader.read_field(rest, &mut buffer);
        // Counted here, since the reader's own count has passed a row's line feed but not its CRLF.
        let (taken, left) = rest.split_at(read);
        let row_line = line + taken.iter().rev().skip(1).filter(|&&byte| byte == b'\n').count();
        line += taken.iter().filter(|&&byte| byte == b'\n').count();
        rest = left;
        cell.extend_from_slice(&buffer[..written]);
        match result {
            ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
            ReadFieldResult::End => return rows,
            ReadFieldResult::Field { record_end } => {
                cells.push(String::from_utf8_lossy(&std::mem::take(&mut cell)).into_owned());
                if record_end {
                    let row = Row { line: row_line, cells: std::mem::take(&mut cells) };
                    if row.filled().next().is_some() {
                        rows.push(row);
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_an_even_table_or_an_error() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["1", "é", ",", ";", "\t", "\"", "\n", "\r\n", " ", "sep=", "2,5"];
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..20)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Ok(Table { rows, .. }) = Table::find(&text, None, &mut Vec::new()) {
                assert!(rows.iter().all(|row| row.cells.len() == rows[0].cells.len()), "{text:?}");
            }
        }
    }

    #[test]
    fn rows_know_their_lines() {
        for text in ["a,b\n\n1,2\n3,4", "a,b\r\n\r\n1,2\r\n3,4\r\n"] {
            assert_eq!(split(text, b',').iter().map(|row| row.line).collect::<Vec<_>>(), [1, 3, 4]);
        }
    }
}
