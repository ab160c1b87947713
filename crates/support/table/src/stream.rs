//! Cuts a file of any size into chunks of whole rows.
//!
//! Cutting is cheap and in order. Decoding is most of the work, and any thread can do it.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use crate::batch::BadRows;
use crate::parquet::{Columns, ParquetFile};
use crate::{Format, Layout, Origin, ReadOptions, Result, Rows, TableError, csv, json, parquet};

const CHUNK_BYTES: usize = 1 << 20;
const MAX_ROW_BYTES: usize = 64 << 20;

pub struct Stream {
    source: Cutter,
    decoder: Arc<Decoder>,
}

enum Cutter {
    Text(Box<TextFile>),
    Parquet(Box<ParquetFile<File>>),
}

#[derive(Debug)]
pub struct Decoder {
    table: Table,
    options: ReadOptions,
}

#[derive(Debug)]
enum Table {
    Csv(csv::Table),
    Lines(json::Lines),
    Parquet(parquet::Table),
}

#[derive(Debug)]
pub struct Chunk(Content);

#[derive(Debug)]
enum Content {
    Text { text: Vec<u8>, line: u64, is_last: bool },
    Columns(Columns),
}

impl Chunk {
    /// A row as the file has it. Parquet's have no text.
    pub fn text_of(&self, origin: &Origin) -> &[u8] {
        match &self.0 {
            Content::Text { text, .. } => text.get(origin.text.clone()).unwrap_or_default(),
            Content::Columns(_) => &[],
        }
    }
}

impl Stream {
    /// Reads enough to match the file's columns to the model's.
    pub fn open(file: File, format: Format, layout: &Layout, options: ReadOptions) -> Result<Self> {
        let (source, table) = if format == Format::Parquet {
            let (file, table) = ParquetFile::open(file, layout, &options)?;
            (Cutter::Parquet(Box::new(file)), Table::Parquet(table))
        } else {
            let mut file = Box::new(TextFile::open(file)?);
            let length = file.fill(csv::whole_lines)?;
            let start = &file.text[..length];
            let table = if format == Format::Csv {
                let (table, heading) = csv::Table::find(start, layout, &options)?;
                file.cut(heading);
                Table::Csv(table)
            } else if format == Format::Json && start.trim_ascii_start().starts_with(b"[") {
                return Err(TableError::new("one JSON list cannot be read in parts").with_hint(
                    "save a row on each line, as pandas' `to_json(orient=\"records\", lines=True)` does",
                ));
            } else {
                Table::Lines(json::Lines::find(start, layout, &options)?)
            };
            (Cutter::Text(file), table)
        };
        Ok(Self { source, decoder: Arc::new(Decoder { table, options }) })
    }

    pub fn decoder(&self) -> &Arc<Decoder> {
        &self.decoder
    }

    /// How much has been cut, and how much there is: bytes of text, or rows of Parquet.
    pub fn progress(&self) -> (u64, u64) {
        match &self.source {
            Cutter::Text(file) => (file.bytes_read, file.size),
            Cutter::Parquet(file) => (file.rows_read, file.row_count()),
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        match &mut self.source {
            Cutter::Parquet(file) => Ok(file.next()?.map(|columns| Chunk(Content::Columns(columns)))),
            Cutter::Text(file) => {
                let length = match &self.decoder.table {
                    Table::Csv(table) => file.fill(|text| table.whole_records(text))?,
                    _ => file.fill(|text| memchr::memrchr(b'\n', text).map_or(0, |end| end + 1))?,
                };
                let (line, is_last) = (file.line, file.is_at_end);
                Ok((length > 0).then(|| Chunk(Content::Text { text: file.cut(length), line, is_last })))
            }
        }
    }
}

impl Decoder {
    /// What was assumed about the file's heading.
    pub fn notes(&self) -> &[String] {
        match &self.table {
            Table::Csv(table) => &table.binding.notes,
            Table::Parquet(table) => &table.binding.notes,
            Table::Lines(_) => &[],
        }
    }

    /// Rows that cannot be read are set aside. An error means that the rest of the file cannot be trusted.
    pub fn decode(&self, chunk: &Chunk) -> Result<Rows> {
        let options = &self.options;
        match (&self.table, &chunk.0) {
            (Table::Csv(table), Content::Text { text, line, is_last }) => {
                table.decode(text, *line, *is_last, table.binding.batch(options, BadRows::SetAside)?)
            }
            (Table::Lines(table), Content::Text { text, line, .. }) => {
                table.decode(text, *line, options, BadRows::SetAside)
            }
            (Table::Parquet(table), Content::Columns(columns)) => table.decode(columns, options),
            _ => Err(TableError::new("the chunk is from another file")),
        }
    }
}

struct TextFile {
    file: File,
    /// Set if the file is UTF-16.
    transcoder: Option<encoding_rs::Decoder>,
    /// Read, in UTF-8, and not yet cut off.
    text: Vec<u8>,
    /// On which `text` starts.
    line: u64,
    is_at_end: bool,
    bytes_read: u64,
    size: u64,
}

impl TextFile {
    fn open(mut file: File) -> Result<Self> {
        let mut start = Vec::new();
        let bytes_read = Read::by_ref(&mut file).take(3).read_to_end(&mut start)? as u64;
        let (encoding, mark) = encoding_rs::Encoding::for_bom(&start).unwrap_or((encoding_rs::UTF_8, 0));
        let transcoder =
            (encoding != encoding_rs::UTF_8).then(|| encoding.new_decoder_without_bom_handling());
        let size = file.metadata()?.len();
        let mut opened =
            Self { file, transcoder, text: Vec::new(), line: 1, is_at_end: false, bytes_read, size };
        opened.text = start.split_off(mark);
        opened.transcode_from(0);
        Ok(opened)
    }

    /// Reads until `whole` finds some whole rows in the text, and gives their length.
    fn fill(&mut self, whole: impl Fn(&[u8]) -> usize) -> Result<usize> {
        let mut wanted = CHUNK_BYTES;
        loop {
            while self.text.len() < wanted && !self.is_at_end {
                let (start, count) = (self.text.len(), wanted - self.text.len());
                self.text.reserve_exact(count);
                let read = Read::by_ref(&mut self.file).take(count as u64).read_to_end(&mut self.text)?;
                self.bytes_read += read as u64;
                self.is_at_end = read < count;
                self.transcode_from(start);
            }
            if self.is_at_end {
                return Ok(self.text.len());
            }
            match whole(&self.text) {
                0 if wanted < MAX_ROW_BYTES => wanted *= 2,
                0 => {
                    let message =
                        format!("line {}: a row is longer than {} MiB", self.line, MAX_ROW_BYTES >> 20);
                    return Err(TableError::new(message).with_hint("look for a quote that never closes"));
                }
                length => return Ok(length),
            }
        }
    }

    fn transcode_from(&mut self, start: usize) {
        let Some(transcoder) = &mut self.transcoder else { return };
        let raw = self.text.split_off(start);
        let mut text = String::with_capacity(transcoder.max_utf8_buffer_length(raw.len()).unwrap_or(0));
        let _ = transcoder.decode_to_string(&raw, &mut text, self.is_at_end);
        self.text.extend_from_slice(text.as_bytes());
    }

    fn cut(&mut self, length: usize) -> Vec<u8> {
        let rest = self.text.split_off(length);
        self.line += csv::count_lines(&self.text);
        std::mem::replace(&mut self.text, rest)
    }
}
