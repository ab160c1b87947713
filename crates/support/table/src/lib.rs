//! Tables to a model's input tensors, and its outputs to tables: CSV, JSON and Parquet.
//!
//! Every format goes the same way. Its heading is matched to the model's [`Layout`], and each cell is then
//! converted by its column's type, straight into the tensors' buffers. A table that could be read in two
//! ways is refused, with the setting that would settle it.
//!
//! [`read`] takes a table that is in memory. [`Stream`] cuts a file of any size into chunks, which other
//! threads decode.

mod batch;
mod cell;
mod csv;
mod dates;
mod decimals;
mod error;
mod heading;
mod json;
mod layout;
mod options;
mod parquet;
mod plan;
mod preview;
mod stream;
mod write;

use bytes::Bytes;
use infermux_tensor::json::{Dialect, Reader};

pub use self::batch::{Origin, Rows};
pub use self::cell::Value;
pub use self::decimals::DecimalMark;
pub use self::error::TableError;
pub use self::json::{first_item, has_key, is_split, read_json};
pub use self::layout::{Input, Layout};
pub use self::options::{Format, ReadOptions, Source};
pub use self::preview::{Preview, ShownColumn, preview};
pub use self::stream::{Chunk, Decoder, Stream};
pub use self::write::{Answers, Output, Piece, Writer, write_csv};

/// The most columns in a heading or a row of CSV, and the most keys that a model does not know.
const MAX_COLUMNS: usize = 100_000;

type Result<T> = std::result::Result<T, TableError>;

/// Reads a whole table. Its first bad row is an error.
pub fn read(body: Bytes, format: Format, layout: &Layout, options: &ReadOptions) -> Result<Rows> {
    match format {
        Format::Parquet => parquet::read(body, layout, options),
        Format::Csv => csv::read(&to_utf8(&body), layout, options),
        Format::JsonLines => json::read_lines(&to_utf8(&body), layout, options),
        Format::Json => {
            let text = to_utf8(&body);
            let mut reader = Reader::new(&text, Dialect::TensorFlow);
            let rows = read_json(&mut reader, layout, options)?;
            reader.finish()?;
            Ok(rows)
        }
    }
}

/// Only a byte order mark makes it be read as UTF-16.
fn to_utf8(text: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(text) {
        None => text.into(),
        Some((encoding, mark)) if encoding == encoding_rs::UTF_8 => text[mark..].into(),
        Some((encoding, _)) => encoding.decode_with_bom_removal(text).0.into_owned().into_bytes().into(),
    }
}
