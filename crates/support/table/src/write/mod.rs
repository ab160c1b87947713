//! A model's outputs as a table, with a row for each of theirs.

mod parquet;
mod text;

use std::io::Write;
use std::sync::Arc;

use infermux_tensor::{DataType, Name, NamedTensor, Tensor};

use self::parquet::ParquetWriter;
use crate::error::quoted;
use crate::{Format, Result, TableError, Value};

#[derive(Debug, Clone)]
pub struct Output {
    pub name: Name,
    pub tensor: Tensor,
    /// If a row has a score for each class, their names.
    pub labels: Arc<[String]>,
}

impl From<&NamedTensor> for Output {
    fn from(NamedTensor { name, tensor }: &NamedTensor) -> Self {
        Self { name: name.clone(), tensor: tensor.clone(), labels: Arc::default() }
    }
}

impl Output {
    /// The number of values in a row.
    fn width(&self) -> usize {
        self.row_shape().iter().product()
    }

    fn row_shape(&self) -> &[usize] {
        self.tensor.shape().get(1..).unwrap_or_default()
    }
}

/// Some rows of the table.
#[derive(Debug, Clone)]
pub struct Answers {
    count: usize,
    kept: Vec<(Name, Vec<Value>)>,
    outputs: Vec<Output>,
}

impl Answers {
    /// Outputs that hold nothing are left out.
    pub fn new(outputs: impl IntoIterator<Item = Output>) -> Result<Self> {
        let outputs: Vec<_> =
            outputs.into_iter().filter(|output| output.tensor.element_count() > 0).collect();
        let rows = |output: &Output| output.tensor.shape().first().copied().unwrap_or(1);
        let count = outputs.first().map_or(0, rows);
        if let Some(other) = outputs.iter().find(|output| rows(output) != count) {
            let (first, other) = (quoted(outputs[0].name.as_bytes()), quoted(other.name.as_bytes()));
            return Err(TableError::new(format!(
                "the outputs {first} and {other} differ in their number of rows"
            )));
        }
        let is_complex =
            |it: &&Output| matches!(it.tensor.datatype(), DataType::Complex64 | DataType::Complex128);
        match outputs.iter().find(is_complex) {
            Some(output) => {
                Err(TableError::new(format!("the output {} is complex", quoted(output.name.as_bytes()))))
            }
            None => Ok(Self { count, kept: Vec::new(), outputs }),
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Puts a column of the input, with a value for each row, before the outputs.
    pub fn keep(&mut self, name: &str, mut values: Vec<Value>) {
        let is_taken = self.outputs.iter().any(|output| output.name == name);
        values.resize(self.count, Value::Missing);
        self.kept.push((if is_taken { format!("input_{name}").into() } else { name.into() }, values));
    }

    /// Does the part of writing that needs no order, so that any thread can do it.
    pub fn encode(self, format: Format) -> Result<Piece> {
        let (mut heading, mut rows) = (Vec::new(), Vec::new());
        match format {
            Format::Parquet => return Ok(Piece(Encoded::Columns(self))),
            Format::Csv => {
                text::csv_heading(&mut heading, &self);
                text::csv_rows(&mut rows, &self)?;
            }
            Format::Json | Format::JsonLines => text::json_lines(&mut rows, &self)?,
        }
        Ok(Piece(Encoded::Text { heading, rows }))
    }
}

#[derive(Debug)]
pub struct Piece(Encoded);

#[derive(Debug)]
enum Encoded {
    Text { heading: Vec<u8>, rows: Vec<u8> },
    Columns(Answers),
}

/// Joins pieces of one format into a file.
pub struct Writer<W: Write + Send> {
    /// Until Parquet's writer takes it.
    out: Option<W>,
    heading: Option<Vec<u8>>,
    parquet: Option<ParquetWriter<W>>,
}

fn changed_columns() -> TableError {
    TableError::new("the model's outputs change in their names, types or lengths from row to row")
        .with_hint("save them as JSON lines")
}

impl<W: Write + Send> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out: Some(out), heading: None, parquet: None }
    }

    pub fn write(&mut self, piece: Piece) -> Result<()> {
        match piece.0 {
            Encoded::Text { heading, rows } => {
                let out = self.out.as_mut().ok_or_else(changed_columns)?;
                match &self.heading {
                    Some(first) if *first != heading => return Err(changed_columns()),
                    Some(_) => {}
                    None => out.write_all(self.heading.insert(heading))?,
                }
                Ok(out.write_all(&rows)?)
            }
            Encoded::Columns(answers) => {
                if let Some(out) = self.out.take() {
                    self.parquet = Some(ParquetWriter::new(out));
                }
                self.parquet.as_mut().ok_or_else(changed_columns)?.write(answers)
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        match (self.parquet, self.out) {
            (Some(parquet), _) => parquet.finish(),
            (None, out) => Ok(out.map_or(Ok(()), |mut out| out.flush())?),
        }
    }
}

/// With a heading, and a column for each value of a row.
pub fn write_csv(out: &mut Vec<u8>, outputs: impl IntoIterator<Item = Output>) -> Result<()> {
    let answers = Answers::new(outputs)?;
    text::csv_heading(out, &answers);
    text::csv_rows(out, &answers)
}
