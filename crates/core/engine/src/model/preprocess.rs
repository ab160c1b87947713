//! Serves the signature that a [`Preprocess`] adds. It has no queue of its own: its files become requests to the
//! default signature, and so share batches with requests that bring tensors.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use infermux_model::scheduling::RowRule;
use infermux_model::{Error, ModelSpec, Payload, Preprocess, Reply, Request, Response, Result};
use infermux_system::environment::cores;
use infermux_system::memory::Reservation;
use infermux_tensor::{NamedTensor, Tensor, rows};
use tokio::sync::Semaphore;

use super::Model;
use crate::contract::Contract;
use crate::padding::Padder;
use crate::statistics::{ApiKind, Stage};

/// The most prepared input that goes to the model as one request.
const MAX_PIECE_BYTES: usize = 64 << 20;

/// More threads than cores would only hold more half-decoded files in memory.
static THREADS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

pub(super) struct Preprocessor {
    pub preprocess: Arc<dyn Preprocess>,
    contract: Contract,
    /// How many of a request's files go to the model together.
    piece_rows: usize,
    /// Pieces whose files are not yet prepared.
    waiting: AtomicUsize,
}

impl Preprocessor {
    /// Adds its signature to `spec`.
    pub fn new(preprocess: Arc<dyn Preprocess>, spec: &mut ModelSpec) -> Arc<Self> {
        let fitting = preprocess.row_bytes().map_or(1, |bytes| MAX_PIECE_BYTES / bytes.max(1));
        let piece_rows = fitting.min(spec.signatures[0].max_batch_size).max(1);
        spec.preprocessed = Some(spec.signatures.len());
        spec.signatures.push(preprocess.signature());
        spec.schedules.push(spec.schedules[0].clone());
        let contract = Contract {
            rows: RowRule::None,
            layout: Default::default(),
            padder: Padder::None,
            is_service: false,
        };
        Arc::new(Self { preprocess, contract, piece_rows, waiting: AtomicUsize::new(0) })
    }

    pub fn waiting(&self) -> usize {
        self.waiting.load(Relaxed)
    }

    pub fn submit(self: &Arc<Self>, model: &Arc<Model>, mut request: Request) -> Reply {
        let files = match self.admit(model, &mut request) {
            Ok(files) => files,
            Err(error) => return Reply::ready(Err(count_refusal(model, &request, error))),
        };
        let (mut senders, reply) = Reply::channel(false, request.deadline);
        model.backlog.hold(files.tensor.byte_size());
        let work = Work { model: Arc::clone(model), preprocessor: Arc::clone(self), request, files };
        model.serving.runtime.spawn(async move {
            let last = tokio::select! {
                biased;
                () = senders.last.closed() => return,
                last = work.run() => last,
            };
            drop(work);
            drop(senders.last.send(last));
        });
        reply
    }

    /// Takes the files out of `request`.
    fn admit(&self, model: &Model, request: &mut Request) -> Result<NamedTensor> {
        let (name, signature) = (model.name(), &model.signatures()[request.signature]);
        let measure = self.contract.check(name, signature, request)?;
        let files = std::mem::take(&mut request.payload).into_tensors().pop();
        let files = files.ok_or_else(|| Error::invalid(format!("model '{name}' takes tensors")))?;
        let (count, most) = (files.tensor.element_count(), signature.max_batch_size.max(1));
        if !(1..=most).contains(&count) {
            let (input, allowed) = (&files.name, if most > 1 { format!("1 to {most}") } else { "1".into() });
            let message =
                format!("input '{input}' has {count} files, and model '{name}' takes {allowed} at a time");
            return Err(Error::invalid(message).with_any_hint((count > 0).then_some("split the request")));
        }
        if request.callers.is_empty() {
            let admitted = model.backlog.check(name, measure.bytes);
            admitted.inspect_err(|error| model.recorder.fail(error.code(), false, Default::default()))?;
        }
        if count > self.piece_rows {
            request.device_outputs = Default::default();
        }
        request.signature = 0;
        Ok(files)
    }
}

/// A client's request is counted by its front end.
#[cold]
fn count_refusal(model: &Model, request: &Request, error: Error) -> Error {
    if !request.callers.is_empty() {
        model.recorder.requests.add(ApiKind::INTERNAL, error.code().http_status());
    }
    error
}

/// An admitted request. Its files count against the backlog until it is dropped.
struct Work {
    model: Arc<Model>,
    preprocessor: Arc<Preprocessor>,
    /// For the default signature, with no payload.
    request: Request,
    files: NamedTensor,
}

impl Drop for Work {
    fn drop(&mut self) {
        self.model.backlog.release(self.files.tensor.byte_size());
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Work {
    async fn run(&self) -> Result<Response> {
        let (tensor, rows) = (&self.files.tensor, self.preprocessor.piece_rows);
        let files: Vec<_> = tensor.strings().map(|file| tensor.data().slice_ref(file)).collect();
        if files.len() <= rows {
            return self.run_piece(0, &files).await;
        }
        // One piece is prepared while another runs, and no more are held than keep the cores busy.
        let pieces = files.chunks(rows).enumerate().map(|(piece, files)| self.run_piece(piece * rows, files));
        let pieces: Vec<_> = pieces.collect();
        let mut pieces = stream::iter(pieces).buffered(cores() / rows + 2);
        // Outputs that are too small for their runs to count still add up.
        let (mut answers, mut bytes, mut room) = (Vec::<Response>::new(), 0, Reservation::default());
        while let Some(answer) = pieces.try_next().await? {
            bytes += answer.payload.byte_size();
            if answers.is_empty() {
                // The outputs will be held twice while they are joined. A request that has no room for that
                // is refused now, before it has taken the room of others.
                drop(Reservation::new(bytes.saturating_mul(2 * files.len()) / rows, [])?);
            }
            answers.push(answer);
            room.grow_to(bytes, answers.iter().flat_map(|answer| answer.payload.tensors()))?;
        }
        drop(room);
        self.join_answers(answers)
    }

    /// `first` is the index of its first file.
    async fn run_piece(&self, first: usize, files: &[Bytes]) -> Result<Response> {
        self.preprocessor.waiting.fetch_add(1, Relaxed);
        let waiting = Waiting(&self.preprocessor.waiting);
        let prepared =
            try_join_all((first..).zip(files.iter().cloned()).map(|(index, file)| self.prepare(index, file)))
                .await;
        let input = prepared.and_then(join_inputs);
        let input = input.map_err(|error| count_refusal(&self.model, &self.request, error))?;
        drop(waiting);
        let request = Request { payload: Payload::Tensors(vec![input]), ..self.request.clone() };
        self.model.submit(request).single().await
    }

    async fn prepare(&self, index: usize, file: Bytes) -> Result<NamedTensor> {
        let permit = THREADS.acquire().await;
        let preprocess = Arc::clone(&self.preprocessor.preprocess);
        let task = tokio::task::spawn_blocking(move || {
            let (_permit, started) = (permit, Instant::now());
            (preprocess.prepare(&file), started.elapsed())
        });
        let (prepared, took) = task.await.map_err(|_| Error::internal("the server failed on a file"))?;
        self.model.recorder.stage(Stage::Preprocess, took);
        prepared.map_err(|error| match self.files.tensor.element_count() {
            1 => error.prefixed(format_args!("input '{}': ", self.files.name)),
            count => {
                error.prefixed(format_args!("input '{}', file {} of {count}: ", self.files.name, index + 1))
            }
        })
    }

    fn join_answers(&self, mut answers: Vec<Response>) -> Result<Response> {
        let (count, piece_rows) = (self.files.tensor.element_count(), self.preprocessor.piece_rows);
        let outputs = || answers.iter().flat_map(|answer| answer.payload.tensors());
        let _room = Reservation::new(outputs().map(|output| output.tensor.byte_size()).sum(), outputs())?;
        let join = |NamedTensor { name, .. }: &NamedTensor| {
            let parts: Vec<&Tensor> = outputs().filter(|it| it.name == *name).map(|it| &it.tensor).collect();
            let expected = (0..count).step_by(piece_rows).map(|start| Some(piece_rows.min(count - start)));
            let has_rows = parts.iter().map(|part| part.shape().first().copied()).eq(expected);
            let joined = has_rows.then(|| rows::join(&parts).ok()).flatten();
            joined.map(|tensor| NamedTensor::new(name.clone(), tensor)).ok_or_else(|| {
                Error::invalid(format!(
                    "output '{name}' does not have one row of the same shape for each file"
                ))
                .with_hint("send one file in each request")
            })
        };
        let first = answers.first().map(|answer| answer.payload.tensors()).unwrap_or_default();
        let payload = Payload::Tensors(first.iter().map(join).collect::<Result<_>>()?);
        Ok(Response { payload, ..answers.pop().unwrap_or_default() })
    }
}

fn join_inputs(inputs: Vec<NamedTensor>) -> Result<NamedTensor> {
    let parts: Vec<&Tensor> = inputs.iter().map(|input| &input.tensor).collect();
    let copied = if parts.len() > 1 { parts.iter().map(|part| part.byte_size()).sum() } else { 0 };
    let _room = Reservation::new(copied, &inputs)?;
    let tensor = rows::join(&parts)?;
    Ok(NamedTensor::new(inputs[0].name.clone(), tensor))
}
