//! Parquet, a few thousand rows at a time. Only the columns that are wanted are unpacked.

mod column;
mod limits;
mod thrift;
mod zones;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use self::column::{Column, Meaning};
use self::limits::Allowance;
use crate::batch::{BadRows, Batch};
use crate::error::quoted;
use crate::heading::{Binding, bind};
use crate::{Layout, Origin, ReadOptions, Result, Rows, TableError};

const CHUNK_ROWS: usize = 8192;
const CHUNK_CELLS: usize = 1 << 18;

fn unreadable(cause: impl Display) -> TableError {
    TableError::new(format!("the Parquet file cannot be read: {cause}"))
}

/// The library panics on some damaged files.
fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(unreadable("it is damaged")))
}

pub(crate) fn read(body: Bytes, layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    let (mut file, table) = ParquetFile::open(body, layout, options)?;
    let plan = &table.binding.plan;
    let row_bytes = (plan.blank.len() + 4 * plan.text_count).max(1);
    if file.row_count().saturating_mul(row_bytes as u64) > options.max_bytes as u64 {
        return Err(TableError::too_large(
            format_args!("as tensors, {} rows", file.row_count()),
            options.max_bytes,
        ));
    }
    let mut batch = table.binding.batch(options, BadRows::Fail)?;
    while let Some(chunk) = file.next()? {
        table.add(&chunk, &mut batch)?;
    }
    Ok(Rows { notes: table.binding.notes.clone(), ..batch.finish()? })
}

/// Which of a file's columns go where.
#[derive(Debug)]
pub(crate) struct Table {
    pub binding: Binding,
    /// Of the columns in a chunk: first the model's, and then the kept ones.
    names: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Columns {
    /// The number of the first row, from 1.
    first: u64,
    rows: usize,
    columns: Vec<Column>,
}

pub(crate) struct ParquetFile<R> {
    file: Arc<R>,
    metadata: ParquetMetaData,
    /// The columns to read, by their places among the schema's leaves.
    leaves: Vec<(usize, Meaning)>,
    allowance: Allowance,
    next_group: usize,
    readers: Vec<ColumnReader>,
    left_in_group: usize,
    pub rows_read: u64,
}

impl<R: ChunkReader + 'static> ParquetFile<R> {
    pub fn open(file: R, layout: &Layout, options: &ReadOptions) -> Result<(Self, Table)> {
        limits::check_footer(&file, options)?;
        let metadata = guarded(|| ParquetMetaDataReader::new().parse_and_finish(&file).map_err(unreadable))?;
        let schema = metadata.file_metadata().schema_descr();
        let fields = if schema.root_schema().is_group() { schema.root_schema().get_fields() } else { &[] };
        let heading: Vec<_> = fields.iter().map(|field| field.name().to_owned()).collect();
        let binding = bind(layout, &heading, &Vec::from_iter(0..heading.len()), options)?;

        let mut flat = vec![None; heading.len()];
        for (leaf, column) in schema.columns().iter().enumerate() {
            if column.path().parts().len() == 1 && column.max_rep_level() == 0 {
                flat[schema.get_column_root_idx(leaf)] = Some((leaf, Meaning::of(column)));
            }
        }
        let wanted = binding.sources.iter().map(|(source, _)| *source).chain(binding.kept.iter().copied());
        let leaf = |source: usize| {
            flat[source].ok_or_else(|| {
                TableError::new(format!("the column {} holds lists or records", quoted(&heading[source])))
                    .with_hint("give each value a column of its own")
            })
        };
        let leaves = wanted.clone().map(leaf).collect::<Result<_>>()?;
        let names: Vec<_> = wanted.map(|source| heading[source].clone()).collect();
        zones::check(metadata.file_metadata(), &heading, binding.sources.iter().map(|(source, _)| *source))?;
        let file = Self {
            file: Arc::new(file),
            metadata,
            leaves,
            allowance: Allowance::new(options),
            next_group: 0,
            readers: Vec::new(),
            left_in_group: 0,
            rows_read: 0,
        };
        Ok((file, Table { binding, names }))
    }

    pub fn row_count(&self) -> u64 {
        let counts = self.metadata.row_groups().iter().map(|group| group.num_rows().max(0) as u64);
        counts.fold(0, u64::saturating_add)
    }

    pub fn next(&mut self) -> Result<Option<Columns>> {
        guarded(|| {
            while self.left_in_group == 0 {
                if self.next_group == self.metadata.num_row_groups() {
                    return Ok(None);
                }
                self.open_group()?;
            }
            let rows = (CHUNK_CELLS / self.leaves.len().max(1)).clamp(1, CHUNK_ROWS).min(self.left_in_group);
            let read = |(reader, (_, meaning)): (_, &(usize, Meaning))| Column::read(reader, *meaning, rows);
            let columns = self.readers.iter_mut().zip(&self.leaves).map(read).collect::<Result<_>>()?;
            let first = self.rows_read + 1;
            self.rows_read += rows as u64;
            self.left_in_group -= rows;
            Ok(Some(Columns { first, rows, columns }))
        })
    }

    fn open_group(&mut self) -> Result<()> {
        let group = self.metadata.row_group(self.next_group);
        self.next_group += 1;
        self.left_in_group = group.num_rows().try_into().map_err(unreadable)?;
        self.readers.clear();
        for (leaf, _) in self.leaves.iter().filter(|_| self.left_in_group > 0) {
            let chunk = group.columns().get(*leaf).ok_or_else(|| unreadable("a column is absent"))?;
            self.allowance.check_pages(&*self.file, chunk)?;
            let pages = SerializedPageReader::new(self.file.clone(), chunk, self.left_in_group, None);
            self.readers
                .push(get_column_reader(chunk.column_descr_ptr(), Box::new(pages.map_err(unreadable)?)));
        }
        Ok(())
    }
}

impl Table {
    pub fn decode(&self, chunk: &Columns, options: &ReadOptions) -> Result<Rows> {
        let mut batch = self.binding.batch(options, BadRows::SetAside)?;
        self.add(chunk, &mut batch)?;
        batch.finish()
    }

    fn add(&self, chunk: &Columns, batch: &mut Batch<'_>) -> Result<()> {
        let (mut next, mut spelling) = (vec![0; chunk.columns.len()], String::new());
        let sources = &self.binding.sources;
        for (row, line) in (0..chunk.rows).zip(chunk.first..) {
            let mut read = Ok(());
            // Every column moves on, also after one has failed.
            for (index, (column, next)) in chunk.columns.iter().zip(&mut next).enumerate() {
                let set = match (column.cell(column.advance(row, next), &mut spelling), sources.get(index)) {
                    (Ok(cell), Some(&(_, place))) => batch.set(place, cell),
                    (Ok(cell), None) => cell.to_value().map(|value| batch.keep(index - sources.len(), value)),
                    (Err(error), _) => Err(error),
                };
                if let (Err(error), Ok(())) = (set, &read) {
                    read = Err(error.at(format_args!("row {line}, column {}", quoted(&self.names[index]))));
                }
            }
            batch.end_row(read, Origin { line, text: 0..0 })?;
        }
        Ok(())
    }
}
