//! Rows as CSV and as JSON records.

use infermux_tensor::json::{ByteStrings, Elements, Floats, Style, write_string};
use infermux_tensor::{DataType, cast};

use super::{Answers, Output};
use crate::{Result, TableError, Value};

const STYLE: Style = Style { floats: Floats::Shortest, strings: ByteStrings::TextOrBase64 };

fn write_element(out: &mut Vec<u8>, elements: &mut Elements<'_>) -> Result<()> {
    elements.write(out, &[]).map_err(|error| TableError::new(format!("an output cannot be written: {error}")))
}

/// A value that is neither a text nor missing, as both formats spell it.
pub(super) fn write_plain(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Boolean(value) => out.extend_from_slice(if *value { b"true" } else { b"false" }),
        Value::Integer(value) => out.extend_from_slice(itoa::Buffer::new().format(*value).as_bytes()),
        Value::Float(value) => out.extend_from_slice(format!("{value:?}").as_bytes()),
        Value::Text(text) => out.extend_from_slice(text.as_bytes()),
        Value::Missing => {}
    }
}

fn csv_text(out: &mut Vec<u8>, text: &str) {
    if text.is_empty() || text.contains([',', ';', '"', '\t', '\n', '\r']) || text.trim() != text {
        out.extend_from_slice(format!("\"{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(text.as_bytes());
    }
}

/// A spreadsheet would run text that starts like a formula, unless an apostrophe comes first.
fn guarded_text(out: &mut Vec<u8>, text: &str) {
    match text.trim_start().starts_with(['=', '+', '-', '@']) && cast::Number::parse(text).is_none() {
        true => csv_text(out, &format!("'{text}")),
        false => csv_text(out, text),
    }
}

/// Ends a line, in place of the comma after its last cell.
fn end_line(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'\n');
}

pub(super) fn csv_heading(out: &mut Vec<u8>, answers: &Answers) {
    for (name, _) in &answers.kept {
        csv_text(out, name);
        out.push(b',');
    }
    for output @ Output { name, labels, .. } in &answers.outputs {
        for index in 0..output.width() {
            match output.width() {
                1 => guarded_text(out, name),
                width if width == labels.len() => guarded_text(out, &format!("{name}[{}]", labels[index])),
                _ => guarded_text(out, &format!("{name}[{index}]")),
            }
            out.push(b',');
        }
    }
    end_line(out);
}

pub(super) fn csv_rows(out: &mut Vec<u8>, answers: &Answers) -> Result<()> {
    let mut cursors: Vec<_> = answers
        .outputs
        .iter()
        .map(|it| (it, Elements::new(&it.tensor, STYLE), it.tensor.strings()))
        .collect();
    for row in 0..answers.count {
        for (_, values) in &answers.kept {
            match &values[row] {
                // An id must still join with the file that it came from, so it gets no apostrophe.
                Value::Text(text) => csv_text(out, text),
                value => write_plain(out, value),
            }
            out.push(b',');
        }
        for (output, numbers, texts) in &mut cursors {
            for _ in 0..output.width() {
                if output.tensor.datatype() == DataType::Bytes {
                    let text = str::from_utf8(texts.next().unwrap_or_default()).map_err(|_| {
                        TableError::new("an output holds bytes that are not UTF-8, which CSV cannot carry")
                            .with_hint("take it as JSON")
                    })?;
                    guarded_text(out, text);
                } else {
                    write_element(out, numbers)?;
                }
                out.push(b',');
            }
        }
        end_line(out);
    }
    Ok(())
}

/// With `null` for what JSON has no number for.
pub(super) fn json_lines(out: &mut Vec<u8>, answers: &Answers) -> Result<()> {
    let mut cursors: Vec<_> =
        answers.outputs.iter().map(|it| (it, Elements::new(&it.tensor, STYLE))).collect();
    let key = |out: &mut Vec<u8>, name: &str| {
        write_string(out, name);
        out.push(b':');
    };
    for row in 0..answers.count {
        out.push(b'{');
        for (name, values) in &answers.kept {
            key(out, name);
            match &values[row] {
                Value::Text(text) => write_string(out, text),
                Value::Float(value) if !value.is_finite() => out.extend_from_slice(b"null"),
                Value::Missing => out.extend_from_slice(b"null"),
                value => write_plain(out, value),
            }
            out.push(b',');
        }
        for (output, elements) in &mut cursors {
            key(out, &output.name);
            json_nested(out, elements, output.row_shape())?;
            out.push(b',');
        }
        out.pop();
        out.extend_from_slice(b"}\n");
    }
    Ok(())
}

fn json_nested(out: &mut Vec<u8>, elements: &mut Elements<'_>, shape: &[usize]) -> Result<()> {
    let Some((&length, inner)) = shape.split_first() else {
        let start = out.len();
        write_element(out, elements)?;
        if matches!(&out[start..], b"NaN" | b"Infinity" | b"-Infinity") {
            out.truncate(start);
            out.extend_from_slice(b"null");
        }
        return Ok(());
    };
    out.push(b'[');
    for index in 0..length {
        out.extend((index > 0).then_some(b','));
        json_nested(out, elements, inner)?;
    }
    out.push(b']');
    Ok(())
}
