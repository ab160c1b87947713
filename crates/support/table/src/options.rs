//! A table's format, and what its sender may say about it.

use std::path::Path;

use crate::error::quoted;
use crate::{DecimalMark, Result, TableError};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    /// A list of records or of lists, pandas' `split` form, or a list for each column.
    Json,
    /// A record or a list on each line.
    JsonLines,
    Parquet,
}

impl Format {
    /// `None` for JSON too, since only its shape shows whether it is a table.
    pub fn of_content_type(content_type: &str) -> Option<Self> {
        const TYPES: [(&str, Format); 9] = [
            ("text/csv", Format::Csv),
            ("application/csv", Format::Csv),
            ("text/tab-separated-values", Format::Csv),
            ("application/jsonl", Format::JsonLines),
            ("application/jsonlines", Format::JsonLines),
            ("application/x-ndjson", Format::JsonLines),
            ("application/vnd.apache.parquet", Format::Parquet),
            ("application/parquet", Format::Parquet),
            ("application/x-parquet", Format::Parquet),
        ];
        let name = content_type.split(';').next()?.trim();
        TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, format)| *format)
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "csv" | "tsv" => Some(Self::Csv),
            "json" => Some(Self::Json),
            "jsonl" | "ndjson" => Some(Self::JsonLines),
            "parquet" | "pq" => Some(Self::Parquet),
            _ => None,
        }
    }

    pub fn is_parquet(body: &[u8]) -> bool {
        body.starts_with(b"PAR1") && body.ends_with(b"PAR1")
    }
}

/// Where a table comes from, which decides how a hint spells a setting.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Source {
    /// A request's body. Nothing in it is trusted, and its settings are parameters of its content type.
    #[default]
    Request,
    /// A request for a preview, whose settings come from the console's controls.
    Console,
    /// The user's own file, with flags for its settings.
    File,
}

/// Each of CSV's settings is worked out from the table if it is absent.
#[derive(Debug, Clone)]
pub struct ReadOptions {
    pub source: Source,
    pub has_header: Option<bool>,
    pub delimiter: Option<u8>,
    pub decimal: Option<DecimalMark>,
    /// The table's names for the model's columns, in the model's order.
    pub columns: Vec<String>,
    /// Columns whose values are handed back beside the tensors.
    pub keep: Vec<String>,
    /// The most that the tensors may take, and apart from them a Parquet file's pages.
    pub max_bytes: usize,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            source: Source::Request,
            has_header: None,
            delimiter: None,
            decimal: None,
            columns: Vec::new(),
            keep: Vec::new(),
            max_bytes: 1 << 30,
        }
    }
}

impl ReadOptions {
    /// Takes `header`, `delimiter`, `decimal` and `columns` from a content type's parameters.
    pub fn follow_content_type(&mut self, content_type: &str) -> Result<()> {
        for (key, value) in content_type.split(';').skip(1).filter_map(|it| it.split_once('=')) {
            let (key, value) = (key.trim().to_ascii_lowercase(), value.trim().trim_matches('"'));
            match (key.as_str(), value.to_ascii_lowercase().as_str()) {
                ("header", "present") => self.has_header = Some(true),
                ("header", "absent") => self.has_header = Some(false),
                ("decimal", "point") => self.decimal = Some(DecimalMark::Point),
                ("decimal", "comma") => self.decimal = Some(DecimalMark::Comma),
                ("delimiter", "comma") => self.delimiter = Some(b','),
                ("delimiter", "semicolon") => self.delimiter = Some(b';'),
                ("delimiter", "bar") => self.delimiter = Some(b'|'),
                ("delimiter", "tab") => self.delimiter = Some(b'\t'),
                ("columns", _) => self.columns = value.split(',').map(|name| name.trim().into()).collect(),
                ("header" | "decimal" | "delimiter", _) => {
                    return Err(TableError::new(format!(
                        "the content type's `{key}` cannot be {}",
                        quoted(value)
                    ))
                    .with_hint(
                        "`header` is present or absent, `decimal` is point or comma, and `delimiter` is \
                             comma, semicolon, bar or tab",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// How the user gives `setting`, to follow "with" in a hint.
    pub(crate) fn spell(&self, setting: Setting) -> &'static str {
        match (setting, self.source) {
            (Setting::Header, Source::File) => "`--csv-header yes` or `no`",
            (Setting::Header, Source::Request) => {
                "the content type `text/csv; header=present` or `header=absent`"
            }
            (Setting::Decimal, Source::File) => "`--decimal point` or `--decimal comma`",
            (Setting::Decimal, Source::Request) => {
                "the content type `text/csv; decimal=point` or `decimal=comma`"
            }
            (Setting::Delimiter, Source::File) => "`--delimiter`",
            (Setting::Delimiter, Source::Request) => "a content type such as `text/csv; delimiter=semicolon`",
            (Setting::Columns, Source::File) => "`--columns A,B`",
            (Setting::Columns, Source::Request) => "`; columns=\"A,B\"` after the content type",
            (Setting::Header, Source::Console) => "the Header menu",
            (Setting::Decimal, Source::Console) => "the Decimals menu",
            (Setting::Delimiter, Source::Console) => "the Separator menu",
            (Setting::Columns, Source::Console) => "the Columns box",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Setting {
    Header,
    Decimal,
    Delimiter,
    Columns,
}
