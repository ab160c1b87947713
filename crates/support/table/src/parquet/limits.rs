//! Checks what a Parquet file says of its sizes, before the library allocates by them.
//!
//! A file of a hundred bytes can declare gigabytes of pages, or a schema that is nested too deeply for the stack.

use std::io::{self, Read};

use parquet::basic::Compression;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;

use super::thrift::{self, Item};
use super::unreadable;
use crate::{ReadOptions, Result, Source, TableError};

const MAX_NESTING: usize = 32;
const MAX_SCHEMA_ITEMS: u64 = 20_000;
const MAX_LIST_ITEMS: u64 = 100_000;
/// The library's structures take up to 32 bytes for each byte of a footer, or for each value of a dictionary.
const EXPANSION: usize = 32;
/// `DELTA_LENGTH_BYTE_ARRAY` and `DELTA_BYTE_ARRAY`, whose sizes are inside the compressed page.
const DELTA_TEXT: [usize; 2] = [6, 7];

pub(super) fn check_footer(file: &impl ChunkReader, options: &ReadOptions) -> Result<()> {
    let tail = file.len().checked_sub(8).and_then(|start| file.get_bytes(start, 8).ok());
    let Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) = tail.as_deref() else {
        return Err(
            unreadable("it does not end as one does").with_hint("check that it is whole, and not encrypted")
        );
    };
    let length = u32::from_le_bytes([a, b, c, d]) as usize;
    let start = (file.len() - 8).checked_sub(length as u64).ok_or_else(|| unreadable("it is cut short"))?;
    if options.source != Source::File && length * EXPANSION > options.max_bytes {
        return Err(TableError::too_large("the Parquet file's metadata", options.max_bytes));
    }
    // The schema is a flat list, in which each group says how many children follow it.
    let (mut children, mut awaited) = (0, Vec::<i64>::new());
    let mut visit = |path: &[i64], item| match (path, item) {
        ([2], Item::List(length)) => length <= MAX_SCHEMA_ITEMS,
        ([2, 5], Item::Integer(count)) => {
            children = count;
            i32::try_from(count).is_ok()
        }
        ([2], Item::Struct) => {
            while awaited.pop_if(|left| *left <= 0).is_some() {}
            if let Some(left) = awaited.last_mut() {
                *left -= 1;
            }
            awaited.push(std::mem::take(&mut children));
            awaited.len() <= MAX_NESTING
        }
        ([2, 1..=3 | 5..=9] | [1 | 3], item) => matches!(item, Item::Integer(_)),
        ([2], _) => false,
        (_, Item::List(length)) => length <= MAX_LIST_ITEMS,
        _ => true,
    };
    let footer = file.get_bytes(start, length).map_err(unreadable)?;
    thrift::walk(&footer[..], &mut visit).map(drop).map_err(|error| {
        unreadable(error)
            .with_hint(format!("it may have {MAX_SCHEMA_ITEMS} columns, nested {MAX_NESTING} deep"))
    })
}

#[derive(Default)]
struct PageHeader {
    length: u64,
    size: usize,
    stored_size: usize,
    dictionary_values: usize,
    has_delta_text: bool,
    /// Version 2 keeps its levels before the compressed part.
    level_sizes: [usize; 2],
    is_stored_plain: bool,
}

impl PageHeader {
    fn read(source: impl Read) -> io::Result<Self> {
        let mut header = Self::default();
        let mut visit = |path: &[i64], item| {
            let count = match item {
                Item::Integer(value) => {
                    i32::try_from(value).ok().and_then(|value| usize::try_from(value).ok())
                }
                _ => None,
            };
            match (path, count) {
                ([2], Some(count)) => header.size = count,
                ([3], Some(count)) => header.stored_size = count,
                ([7, 1], Some(count)) => header.dictionary_values = count,
                ([5, 2] | [8, 4], Some(count)) => header.has_delta_text |= DELTA_TEXT.contains(&count),
                ([8, 5], Some(count)) => header.level_sizes[0] = count,
                ([8, 6], Some(count)) => header.level_sizes[1] = count,
                ([8, 7], Some(count)) => header.is_stored_plain = count == 0,
                ([1..=3] | [5, 1..=4] | [7, _] | [8, 1..=7], None) => return false,
                ([4], _) => return matches!(item, Item::Integer(_)),
                ([5..=8], _) => return matches!(item, Item::Struct),
                _ => {}
            }
            true
        };
        let length = thrift::walk(source, &mut visit)?;
        Ok(Self { length, ..header })
    }
}

/// What the pages of a file may still take. A request has one allowance for them all, and a file one for each.
pub(super) struct Allowance {
    left: usize,
    limit: usize,
    source: Source,
}

impl Allowance {
    pub fn new(options: &ReadOptions) -> Self {
        Self { left: options.max_bytes, limit: options.max_bytes, source: options.source }
    }

    pub fn check_pages(&mut self, file: &impl ChunkReader, chunk: &ColumnChunkMetaData) -> Result<()> {
        if matches!(chunk.compression(), Compression::LZO | Compression::LZ4 | Compression::BROTLI(_)) {
            return Err(unreadable(format_args!("it is compressed with {}", chunk.compression_codec()))
                .with_hint("save it with snappy, zstd, gzip or lz4_raw"));
        }
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let range = u64::try_from(start).ok().zip(u64::try_from(chunk.compressed_size()).ok());
        let (mut at, end) = (range.map(|(start, length)| (start, start + length)))
            .filter(|(_, end)| *end <= file.len())
            .ok_or_else(|| unreadable("a column lies outside it"))?;
        while at < end {
            let page = PageHeader::read(file.get_read(at).map_err(unreadable)?).map_err(unreadable)?;
            self.take(
                page.length as usize + page.size.max(page.stored_size) + page.dictionary_values * EXPANSION,
            )?;
            at += page.length;
            if self.source != Source::File {
                check_untrusted(file, at, &page, chunk.compression())?;
            }
            at += page.stored_size as u64;
        }
        Ok(())
    }

    fn take(&mut self, bytes: usize) -> Result<()> {
        let left = self.left.checked_sub(bytes);
        let left =
            left.ok_or_else(|| TableError::too_large("unpacked, the Parquet file's pages", self.limit))?;
        if self.source != Source::File {
            self.left = left;
        }
        Ok(())
    }
}

/// For the two ways in which the library lets a page grow beyond its declared size.
fn check_untrusted(
    file: &impl ChunkReader,
    start: u64,
    page: &PageHeader,
    compression: Compression,
) -> Result<()> {
    if page.has_delta_text {
        return Err(unreadable("its texts have a delta encoding, whose size cannot be checked beforehand")
            .with_hint("save it with the plain or dictionary encoding, as pandas does"));
    }
    let levels = page.level_sizes[0] + page.level_sizes[1];
    if matches!(compression, Compression::GZIP(_)) && !page.is_stored_plain && page.size > levels {
        let stored = file.get_bytes(start, page.stored_size).map_err(unreadable)?;
        let inflated = flate2::read::MultiGzDecoder::new(stored.get(levels..).unwrap_or_default());
        let size = io::copy(&mut inflated.take(page.size as u64 + 1), &mut io::sink()).map_err(unreadable)?;
        if size > page.size as u64 {
            return Err(unreadable("a page is larger than it says"));
        }
    }
    Ok(())
}
