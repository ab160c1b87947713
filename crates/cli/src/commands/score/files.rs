//! The output and the file of rejected rows. Each is written under another name, and renamed once it is whole.

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use infermux_engine::{Error, Result};
use infermux_table::{Answers, Format, Output, Piece, TableError, Value, Writer};
use infermux_tensor::{NamedTensor, Tensor};
use infermux_web::rows;
use tempfile::NamedTempFile;

use crate::logging::Escaped;
use crate::startup;

const REJECTED_HEADING: &[u8] = b"line,row,reason\n";
/// If this many rows fail before any is scored, the fault is not in the rows.
const MAX_LEADING_FAILURES: u64 = 1000;

#[derive(Debug, Clone, Copy, Default)]
pub struct Tally {
    pub scored: u64,
    pub rejected: u64,
}

pub struct Rejection {
    pub line: u64,
    /// As the input has it.
    pub row: String,
    pub error: Error,
}

/// A file that is deleted unless it is published.
struct Draft {
    path: PathBuf,
    file: NamedTempFile,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot write {}: {cause}", path.display()))
}

impl Draft {
    fn new(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Err(unwritable(path, "it is a folder"));
        }
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
        // A file that is replaced keeps its permissions. A new one gets the usual ones, less the umask.
        let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut builder = tempfile::Builder::new();
        let file = builder.prefix(".infermux-").suffix(".part").permissions(permissions).tempfile_in(folder);
        Ok(Self { path: path.into(), file: file.map_err(|cause| unwritable(path, cause.kind()))? })
    }

    fn writer(&self) -> Result<(PathBuf, Writer<BufWriter<File>>)> {
        let file = self.file.as_file().try_clone().map_err(|cause| unwritable(&self.path, cause))?;
        Ok((self.path.clone(), Writer::new(BufWriter::new(file))))
    }

    fn publish(self) -> Result<()> {
        self.file.as_file().sync_all().map_err(|cause| unwritable(&self.path, cause))?;
        self.file.persist(&self.path).map(drop).map_err(|failure| unwritable(&self.path, failure.error))
    }
}

pub struct Destinations {
    format: Format,
    output: Draft,
    rejected: Draft,
}

impl Destinations {
    pub fn new(input: &Path, output: &Path, rejected: Option<&Path>) -> Result<Self> {
        let is_tabbed = output.extension().is_some_and(|it| it.eq_ignore_ascii_case("tsv"));
        let format = Format::of_path(output).filter(|format| *format != Format::Json && !is_tabbed);
        let format = format.ok_or_else(|| {
            unwritable(output, "its format is not known")
                .with_hint("end its name in .csv, .jsonl or .parquet")
        })?;
        let rejected = rejected.map_or_else(|| output.with_extension("rejected.csv"), Path::to_owned);
        let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        if [real(output), real(&rejected)].contains(&real(input)) || real(output) == real(&rejected) {
            return Err(Error::invalid(
                "the input, the output and the rejected rows must be three different files",
            ));
        }
        Ok(Self { format, output: Draft::new(output)?, rejected: Draft::new(&rejected)? })
    }

    pub fn sink(&self) -> Result<Sink> {
        let (output, rejected) = (self.output.writer()?, self.rejected.writer()?);
        Ok(Sink { format: self.format, output, rejected, tally: Tally::default(), first_error: None })
    }

    /// The output comes last, so that whoever waits for it finds the rejected rows too.
    pub fn publish(self, Tally { scored, rejected }: Tally) -> Result<()> {
        let (output_path, rejected_path) = (self.output.path.clone(), self.rejected.path.clone());
        let mut summary = format!("scored {scored} rows into {}", output_path.display());
        if rejected > 0 {
            self.rejected.publish()?;
            summary += &format!("; {rejected} could not be, and are in {}", rejected_path.display());
        } else if holds_rejected_rows(&rejected_path) {
            // An earlier run's would be taken for this one's.
            fs::remove_file(&rejected_path).map_err(|cause| unwritable(&rejected_path, cause))?;
        }
        self.output.publish()?;
        startup::print_stderr(&format!("{}\n", Escaped(&summary)));
        Ok(())
    }
}

fn holds_rejected_rows(path: &Path) -> bool {
    let mut start = [0; REJECTED_HEADING.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == REJECTED_HEADING
}

/// Takes the results of chunks, in order.
pub struct Sink {
    pub format: Format,
    output: (PathBuf, Writer<BufWriter<File>>),
    rejected: (PathBuf, Writer<BufWriter<File>>),
    tally: Tally,
    first_error: Option<Error>,
}

fn blame(path: &Path) -> impl Fn(TableError) -> Error {
    move |error| rows::error(error).prefixed(format_args!("cannot write {}: ", path.display()))
}

impl Sink {
    pub fn write(&mut self, pieces: Vec<Piece>, scored: u64, rejections: &[Rejection]) -> Result<()> {
        let (path, writer) = &mut self.output;
        pieces.into_iter().try_for_each(|piece| writer.write(piece)).map_err(blame(path))?;
        self.tally.scored += scored;
        self.tally.rejected += rejections.len() as u64;
        if let Some(first) = rejections.first() {
            self.first_error.get_or_insert_with(|| first.error.clone());
            let (path, writer) = &mut self.rejected;
            encode(rejections).and_then(|piece| writer.write(piece)).map_err(blame(path))?;
        }
        match self.tally {
            Tally { scored: 0, rejected: MAX_LEADING_FAILURES.. } => Err(self.nothing_scored()),
            _ => Ok(()),
        }
    }

    fn nothing_scored(&self) -> Error {
        match self.first_error.clone() {
            Some(error) => error
                .prefixed(format_args!("none of the first {} rows could be scored: ", self.tally.rejected)),
            None => Error::invalid("the input holds no rows"),
        }
    }

    pub fn finish(self) -> Result<Tally> {
        if self.tally.scored == 0 {
            return Err(self.nothing_scored());
        }
        for (path, writer) in [self.output, self.rejected] {
            writer.finish().map_err(blame(&path))?;
        }
        Ok(self.tally)
    }
}

fn encode(rejections: &[Rejection]) -> Result<Piece, TableError> {
    let reasons = Tensor::from_strings(&[rejections.len()], rejections.iter().map(|it| it.error.message()))?;
    let mut table = Answers::new([Output::from(&NamedTensor::new("reason", reasons))])?;
    table.keep("line", rejections.iter().map(|it| Value::Integer(it.line as i64)).collect());
    table.keep("row", rejections.iter().map(|it| Value::Text(it.row.as_str().into())).collect());
    table.encode(Format::Csv)
}
