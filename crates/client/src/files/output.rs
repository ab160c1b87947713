//! A model's outputs, for a terminal or a file.

use std::path::Path;

use infermux_tensor::json::{self, ByteStrings, Elements, Floats, Style};
use infermux_tensor::{NamedTensor, Tensor};

use super::{extension, npy, npz};
use crate::Result;
use crate::error::{Context, fail, printable};

const STYLE: Style = Style { floats: Floats::Shortest, strings: ByteStrings::TextOrBase64 };
const SHOWN_ROWS: usize = 20;
const SHOWN_COLUMNS: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Csv,
    Npy,
    Npz,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "json" => Ok(Self::Json),
            "csv" => Ok(Self::Csv),
            "npy" => Ok(Self::Npy),
            "npz" => Ok(Self::Npz),
            _ => fail!("cannot save as {}\nhint: end the name in .json, .csv, .npy or .npz", path.display()),
        }
    }

    pub fn write(self, outputs: &[NamedTensor]) -> Result<Vec<u8>> {
        match (self, outputs) {
            (Self::Json, _) => to_json(outputs),
            (Self::Csv, _) => to_csv(outputs),
            (Self::Npz, _) => npz::write(outputs),
            (Self::Npy, [output]) => npy::write(&output.tensor),
            (Self::Npy, _) => {
                fail!("an .npy holds one array, and {} came\nhint: save as .npz", outputs.len())
            }
        }
    }
}

fn to_json(outputs: &[NamedTensor]) -> Result<Vec<u8>> {
    let mut out = vec![b'{'];
    for (index, NamedTensor { name, tensor }) in outputs.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        json::write_string(&mut out, name);
        out.push(b':');
        json::write_nested(&mut out, tensor, STYLE).context(name)?;
    }
    out.extend(b"}\n");
    Ok(out)
}

/// A tensor as rows of the batch, and the elements in each.
fn rows_and_columns(tensor: &Tensor) -> (usize, usize) {
    let rows = tensor.shape().first().copied().unwrap_or(1);
    (rows, tensor.shape().iter().skip(1).product())
}

fn next_json(elements: &mut Elements<'_>) -> Result<String> {
    let mut out = Vec::new();
    elements.write(&mut out, &[]).context("an output")?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

fn to_csv(outputs: &[NamedTensor]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    if let Err(error) = infermux_table::write_csv(&mut out, outputs.iter().map(Into::into)) {
        fail!("{}\nhint: save as .npz or .json", error.message());
    }
    // Without the mark, Excel reads anything beyond ASCII in the system's old code page.
    Ok(if out.is_ascii() { out } else { ["\u{feff}".as_bytes(), &out].concat() })
}

fn heading(NamedTensor { name, tensor }: &NamedTensor) -> String {
    format!("{} {} {:?}\n", printable(name, 100), tensor.datatype(), tensor.shape())
}

/// Each output's type and shape.
pub fn shapes(outputs: &[NamedTensor]) -> String {
    outputs.iter().map(heading).collect()
}

/// Each output's type and shape, and its first rows and columns.
pub fn summary(outputs: &[NamedTensor]) -> Result<String> {
    let mut out = String::new();
    for output @ NamedTensor { tensor, .. } in outputs {
        out += &heading(output);
        let (rows, width) = rows_and_columns(tensor);
        let mut elements = Elements::new(tensor, STYLE);
        for _ in 0..rows.min(SHOWN_ROWS) {
            let cells: Vec<_> = (0..width).map(|_| next_json(&mut elements)).collect::<Result<_>>()?;
            let more = if width > SHOWN_COLUMNS {
                format!(" ... {} more", width - SHOWN_COLUMNS)
            } else {
                String::new()
            };
            out +=
                &format!("  {}{more}\n", printable(&cells[..width.min(SHOWN_COLUMNS)].join(" "), usize::MAX));
        }
        if rows > SHOWN_ROWS {
            out += &format!("  ... {} more rows\n", rows - SHOWN_ROWS);
        }
    }
    Ok(out)
}
