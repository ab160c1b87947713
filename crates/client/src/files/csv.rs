//! A table as inputs: each row of the file is a row of the batch.

use infermux_tensor::{DataType, NamedTensor, Tensor};

use super::table::{Row, Table};
use super::{DecimalMark, only};
use crate::error::{Context, fail, printable};
use crate::{Result, Spec};

/// Each is worked out from the file if it is absent.
#[derive(Debug, Clone, Default)]
pub struct CsvOptions {
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub decimal: Option<DecimalMark>,
    /// The columns that make up a lone input, by their names in the header.
    pub columns: Vec<String>,
    /// What the model calls the columns of its lone input, if it knows.
    pub fitted_columns: Vec<String>,
}

pub fn read(
    text: &str,
    specs: &[Spec],
    options: &CsvOptions,
    notes: &mut Vec<String>,
) -> Result<Vec<NamedTensor>> {
    let Table { delimiter, mut rows, places } = Table::find(text, options.delimiter, notes)?;
    let has_header = options.has_header.map_or_else(|| has_header(&rows[0], specs, options), Ok)?;
    let header = if has_header { rows.remove(0).cells } else { Vec::new() };
    let Some(width) = rows.first().map(|row| row.cells.len()) else { fail!("it holds a header and no rows") };

    let mut columns = Vec::new();
    for spec in specs {
        columns.push(match (specs.len(), options.columns.as_slice()) {
            (1, []) if has_header && !options.fitted_columns.is_empty() => {
                fitted_columns(&header, &options.fitted_columns)?
            }
            (1, []) => all_columns(spec, &header, width, notes),
            (1, names) => names.iter().map(|name| column(&header, name)).collect::<Result<_>>()?,
            (_, []) => vec![column(&header, &spec.name)?],
            _ => return only(specs).map(|_| Vec::new()),
        });
    }
    let numeric = specs.iter().zip(&columns).filter(|(spec, _)| spec.datatype != DataType::Bytes);
    let cells =
        numeric.flat_map(|it| it.1).flat_map(|&column| rows.iter().map(move |row| &*row.cells[column]));
    let mark = match options.decimal.map_or_else(|| DecimalMark::of(cells, delimiter), Ok) {
        Ok(mark) => mark,
        Err(cell) => fail!(
            "line {}: `{}` could be a fraction or a number in the thousands\n\
             hint: name the decimal mark, with `--decimal point` or `--decimal comma`",
            rows.iter().find(|row| row.cells.iter().any(|it| it == cell)).map_or(0, |row| row.line),
            cell.trim()
        ),
    };
    let input = |(spec, columns): (&Spec, &Vec<usize>)| {
        Ok(NamedTensor::new(spec.name.as_str(), tensor(spec, &rows, columns, &places, mark)?))
    };
    specs.iter().zip(&columns).map(input).collect()
}

fn same_name(cell: &str, name: &str) -> bool {
    cell.trim().to_lowercase() == name.trim().to_lowercase()
}

fn has_header(first: &Row, specs: &[Spec], options: &CsvOptions) -> Result<bool> {
    if specs.len() > 1 || !options.columns.is_empty() {
        return Ok(true);
    }
    let spec = only(specs)?;
    let is_number =
        |cell: &String| DecimalMark::Point.parse(cell).or(DecimalMark::Comma.parse(cell)).is_some();
    // A table from pandas with unnamed columns is headed 0, 1, 2, after an empty cell for its index.
    let names = first.cells.strip_prefix(&[String::new()]).unwrap_or(&first.cells);
    let counts_up =
        names.len() > 1 && names.iter().enumerate().all(|(index, cell)| *cell == index.to_string());
    if first.cells.iter().any(|cell| same_name(cell, &spec.name)) || (counts_up && names != first.cells) {
        return Ok(true);
    }
    if spec.datatype == DataType::Bytes || counts_up {
        fail!(
            "line {} could be a header or data\nhint: say which, with `--csv-header yes` or `no`",
            first.line
        );
    }
    Ok(!first.cells.iter().any(is_number))
}

fn column(header: &[String], name: &str) -> Result<usize> {
    let like = |same: fn(&str, &str) -> bool| -> Vec<_> {
        (0..header.len()).filter(|&it| same(&header[it], name)).collect()
    };
    match (like(|cell, name| cell == name).as_slice(), like(same_name).as_slice()) {
        (&[column], _) | ([], &[column]) => Ok(column),
        ([], []) => {
            fail!("no column is headed `{name}`; the header is {}", printable(&header.join(", "), 500))
        }
        _ => fail!("more than one column is headed `{name}`"),
    }
}

fn fitted_columns(header: &[String], names: &[String]) -> Result<Vec<usize>> {
    match names.iter().map(|name| column(header, name)).collect() {
        Ok(columns) => Ok(columns),
        Err(error) => fail!(
            "{error}\nhint: the model was fitted on {}; use those headings, or list yours in that order with `--columns`",
            printable(&names.join(", "), 500)
        ),
    }
}

/// Every column but an index, unless one is named after an input that takes no more.
fn all_columns(spec: &Spec, header: &[String], width: usize, notes: &mut Vec<String>) -> Vec<usize> {
    if let Ok(column) = column(header, &spec.name)
        && spec.shape.iter().skip(1).all(|&length| length == Some(1))
    {
        return vec![column];
    }
    let has_index = width > 1 && header.first().is_some_and(|cell| cell.trim().is_empty());
    if has_index {
        notes.push("skipped the first column, which has no heading, as an index".into());
    }
    if !header.is_empty() {
        let names = printable(&header[usize::from(has_index)..].join(", "), 200);
        notes.push(format!("columns are sent in the file's order ({names}); `--columns` sets another"));
    }
    (usize::from(has_index)..width).collect()
}

fn tensor(
    spec: &Spec,
    rows: &[Row],
    columns: &[usize],
    places: &[usize],
    mark: DecimalMark,
) -> Result<Tensor> {
    let shape = shape(spec, rows.len(), columns.len())?;
    let cells = rows.iter().flat_map(|row| columns.iter().map(move |&column| (row, column)));
    if spec.datatype == DataType::Bytes {
        return Ok(Tensor::from_strings(&shape, cells.map(|(row, column)| &row.cells[column]))?);
    }
    let mut data = Vec::new();
    for (row, column) in cells {
        let (cell, line, column) = (&row.cells[column], row.line, places[column] + 1);
        let Some(number) = mark.parse(cell) else {
            let found = if cell.trim().is_empty() {
                "an empty cell".into()
            } else {
                format!("`{}`", printable(cell, 40))
            };
            fail!(
                "line {line}, column {column}: {found} is not a number\n\
                 hint: save numbers plainly, write NaN for a missing one, or choose columns with `--columns`"
            );
        };
        number.push(spec.datatype, &mut data).context(format_args!("line {line}, column {column}"))?;
    }
    Ok(Tensor::new(spec.datatype, &shape, data)?)
}

fn shape(spec: &Spec, rows: usize, columns: usize) -> Result<Vec<usize>> {
    let inner = spec.shape.iter().skip(1);
    let fixed = inner.clone().flatten().fold(1usize, |product, &length| product.saturating_mul(length));
    let by_row =
        std::iter::once(rows).chain(inner.map(|length| length.unwrap_or(columns / fixed.max(1)))).collect();
    let fits = |shape: &Vec<usize>| {
        spec.accepts(shape) && infermux_tensor::element_count(shape) == Ok(rows * columns)
    };
    match [by_row, vec![1, rows, columns], vec![columns], vec![]].into_iter().find(fits) {
        Some(shape) => Ok(shape),
        None => fail!(
            "{rows} rows of {columns} columns do not fit {spec}\n\
             hint: choose columns with `--columns A,B`, or name the `--delimiter`"
        ),
    }
}
