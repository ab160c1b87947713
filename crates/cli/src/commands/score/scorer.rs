//! Takes a file's chunks through the model on all cores, and writes their answers in order.
//!
//! Each thread cuts a chunk, decodes, runs and encodes it, and waits for its turn to write. So no more chunks are
//! in memory than there are threads, however long the file.

use std::ops::Range;
use std::sync::Arc;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use infermux_engine::{Code, Error, ModelHandle, Payload, Request, Result, Server, environment};
use infermux_table::{Answers, Chunk, Decoder, Format, Origin, Piece, Rows, Stream, TableError};
use infermux_tensor::NamedTensor;
use infermux_web::rows;
use parking_lot::{Condvar, Mutex};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::files::{Rejection, Sink, Tally};

/// Enough to make a call's own cost small, and few enough to find a bad row among them quickly.
const REQUEST_ROWS: usize = 1024;
/// Few enough that all threads' requests stay within a text model's limits on tokens.
const REQUEST_TEXTS: usize = 32;

pub struct Scorer {
    pub server: Server,
    pub model: ModelHandle,
    pub signature: usize,
    pub input_name: String,
    pub keep: Vec<String>,
}

/// What the threads share.
struct Progress {
    /// With the number of the next chunk.
    input: Mutex<(Stream, u64)>,
    /// With the number of the chunk whose turn it is. `None` once the run has ended.
    output: Mutex<Option<(Sink, u64)>>,
    turn_changed: Condvar,
    bar: ProgressBar,
}

/// Stops the threads when it is dropped, as after a failure or a signal.
struct StopOnDrop(Arc<Progress>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.output.lock().take();
        self.0.turn_changed.notify_all();
        self.0.bar.finish_and_clear();
    }
}

/// What became of one chunk.
#[derive(Default)]
struct Scored {
    pieces: Vec<Piece>,
    count: u64,
    rejections: Vec<Rejection>,
}

/// One chunk on its way through the model.
struct Work<'a> {
    chunk: &'a Chunk,
    rows: Rows,
    format: Format,
    scored: Scored,
}

impl Work<'_> {
    fn reject(&mut self, origin: &Origin, error: Error) {
        let row = String::from_utf8_lossy(self.chunk.text_of(origin)).into_owned();
        self.scored.rejections.push(Rejection { line: origin.line, row, error });
    }
}

impl Scorer {
    pub async fn run(self, stream: Stream, sink: Sink) -> Result<Tally> {
        let style = ProgressStyle::with_template("{wide_bar} {percent}% {eta}");
        let bar = ProgressBar::new(stream.progress().1).with_finish(ProgressFinish::AndClear);
        let (decoder, format) = (stream.decoder().clone(), sink.format);
        let progress = StopOnDrop(Arc::new(Progress {
            input: Mutex::new((stream, 0)),
            output: Mutex::new(Some((sink, 0))),
            turn_changed: Condvar::new(),
            bar: bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
        }));
        let (scorer, mut threads) = (Arc::new(self), JoinSet::new());
        // While one waits for the model or for its turn, another has the core.
        for _ in 0..(2 * environment::cores()).min(256) {
            let (scorer, progress, decoder) = (scorer.clone(), progress.0.clone(), decoder.clone());
            threads.spawn_blocking(move || scorer.work(&progress, &decoder, format));
        }
        while let Some(ended) = threads.join_next().await {
            ended.map_err(|error| Error::internal(format!("scoring failed: {error}")))??;
        }
        let sink = progress.0.output.lock().take();
        sink.ok_or_else(|| Error::internal("scoring was stopped"))?.0.finish()
    }

    fn work(&self, progress: &Progress, decoder: &Decoder, format: Format) -> Result<()> {
        loop {
            let (chunk, number, position) = {
                let (stream, next) = &mut *progress.input.lock();
                let Some(chunk) = stream.next_chunk().map_err(|error| self.unreadable(error))? else {
                    return Ok(());
                };
                *next += 1;
                (chunk, *next - 1, stream.progress().0)
            };
            let scored = self.score(&chunk, decoder, format);
            drop(chunk);

            let mut output = progress.output.lock();
            progress
                .turn_changed
                .wait_while(&mut output, |it| it.as_ref().is_some_and(|(_, turn)| *turn != number));
            let Some((sink, turn)) = &mut *output else { return Ok(()) };
            // A failure waits for its turn too, so that the first in the file is the one that is told.
            let Scored { pieces, count, rejections } = scored?;
            sink.write(pieces, count, &rejections)?;
            *turn += 1;
            progress.turn_changed.notify_all();
            progress.bar.set_position(position);
        }
    }

    fn unreadable(&self, error: TableError) -> Error {
        rows::error(error).prefixed(format_args!("{}: ", self.input_name))
    }

    fn score(&self, chunk: &Chunk, decoder: &Decoder, format: Format) -> Result<Scored> {
        let rows = decoder.decode(chunk).map_err(|error| self.unreadable(error))?;
        let mut work = Work { chunk, rows, format, scored: Scored::default() };
        for (origin, error) in std::mem::take(&mut work.rows.rejected) {
            work.reject(&origin, rows::error(error));
        }
        let (inputs, count) = (std::mem::take(&mut work.rows.inputs), work.rows.count);
        if count > 0 {
            self.run_in_parts(&inputs, 0..count, self.request_rows(), &mut work)?;
        }
        work.scored.rejections.sort_by_key(|rejection| rejection.line);
        Ok(work.scored)
    }

    fn request_rows(&self) -> usize {
        if self.model.interface().text().is_some() {
            return REQUEST_TEXTS;
        }
        let inputs = self.model.signatures()[self.signature].inputs.iter().filter(|spec| !spec.optional);
        let fixed = inputs.filter_map(|spec| usize::try_from(*spec.dims.as_ref()?.first()?).ok()).min();
        fixed.or(self.model.row_limit().map(|limit| limit.min(REQUEST_ROWS))).unwrap_or(REQUEST_ROWS).max(1)
    }

    /// Runs `inputs`, which are the chunk's rows in `range`, `size` rows at a time.
    fn run_in_parts(
        &self,
        inputs: &[NamedTensor],
        range: Range<usize>,
        size: usize,
        work: &mut Work<'_>,
    ) -> Result<()> {
        let parts: Vec<_> =
            range.clone().step_by(size).map(|start| start..range.end.min(start + size)).collect();
        let counts: Vec<_> = parts.iter().map(Range::len).collect();
        let mut requests = vec![Vec::new(); parts.len()];
        for NamedTensor { name, tensor } in inputs {
            let pieces = infermux_tensor::rows::split(tensor, &counts)
                .map_err(|it| Error::internal(it.to_string()))?;
            requests
                .iter_mut()
                .zip(pieces)
                .for_each(|(request, it)| request.push(NamedTensor::new(name.clone(), it)));
        }
        for (inputs, part) in requests.into_iter().zip(parts) {
            match self.infer(inputs.clone()) {
                Ok(outputs) => self.accept(&outputs, part, work)?,
                Err(error) if !may_be_the_rows(&error) => return Err(error),
                // Halving finds the rows that the model refuses, and spares the others.
                Err(_) if part.len() > 1 => {
                    self.run_in_parts(&inputs, part.clone(), part.len().div_ceil(2), work)?
                }
                Err(error) => work.reject(&work.rows.origins[part.start].clone(), error),
            }
        }
        Ok(())
    }

    fn infer(&self, inputs: Vec<NamedTensor>) -> Result<Vec<NamedTensor>> {
        let request =
            Request { signature: self.signature, payload: Payload::Tensors(inputs), ..Request::default() };
        Ok(Handle::current()
            .block_on(self.server.infer(&self.model, request).single())?
            .payload
            .into_tensors())
    }

    fn accept(&self, outputs: &[NamedTensor], part: Range<usize>, work: &mut Work<'_>) -> Result<()> {
        let signature = &self.model.signatures()[self.signature];
        let mut answers = Answers::new(rows::labelled(signature, outputs)).map_err(rows::error)?;
        if answers.count() != part.len() {
            let (name, given, sent) = (self.model.name(), answers.count(), part.len());
            return Err(Error::invalid(format!(
                "model '{name}' gave {given} rows of answers for {sent} rows"
            ))
            .with_hint("only a model that answers each row can score a file"));
        }
        for (name, values) in self.keep.iter().zip(&mut work.rows.kept) {
            answers.keep(name, values[part.clone()].iter_mut().map(std::mem::take).collect());
        }
        work.scored.count += part.len() as u64;
        work.scored.pieces.push(answers.encode(work.format).map_err(rows::error)?);
        Ok(())
    }
}

/// A model's own code fails as `Internal` or `Unknown`, whatever the cause.
fn may_be_the_rows(error: &Error) -> bool {
    use Code::*;
    matches!(error.code(), InvalidArgument | OutOfRange | TooLarge | Internal | Unknown)
}
