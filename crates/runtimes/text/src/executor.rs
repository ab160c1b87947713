//! Takes requests from the engine, and runs the batches that the queue forms of their texts.
//!
//! A thread is borrowed for each busy instance, and given back when the queue is empty.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use futures_util::future::BoxFuture;
use infermux_model::{
    Code, Error, Job, ModelSource, Parameter, Payload, RequestExecutor, Responder, Response, Result, Slot,
};
use infermux_system::environment;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::backend::Instance;
use crate::counts::Counts;
use crate::inputs::Inputs;
use crate::model::TextModel;
use crate::parameters::Options;
use crate::queue::Queue;
use crate::sequence::Sequence;
use crate::signatures::Method;

/// A request up to this size is tokenized where it arrives, which is quicker than waking a thread.
const INLINE_BYTES: usize = 512;
const LARGE_BYTES: usize = 64 << 10;
const MAX_QUEUED_TOKENS: usize = 4 << 20;

/// Tokenizing takes several times a text's size, so only so many large requests do it at once.
static LARGE_REQUESTS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(environment::cores()));

pub struct TextExecutor(Arc<Shared>);

struct Shared {
    model: TextModel,
    /// The index of the model's first text signature.
    first_signature: usize,
    instances: usize,
    threads: Handle,
    state: Mutex<State>,
    /// Requests of which no text has run.
    waiting: Arc<AtomicUsize>,
    counts: Counts,
}

struct State {
    queue: Queue<Arc<Pending>>,
    idle: Vec<Instance>,
}

/// A tokenized request.
struct Pending {
    method: Method,
    options: Options,
    inputs: Inputs,
    /// `None` once it has been answered.
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    responder: Responder,
    waiting: Option<Waiting>,
    results: Vec<f32>,
    texts_left: usize,
}

/// Counts a request as waiting until it is dropped.
struct Waiting(Arc<AtomicUsize>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl TextExecutor {
    /// The tokio runtime's handle must be current.
    pub fn new(source: &ModelSource, model: TextModel, first_signature: usize, instances: usize) -> Self {
        let state = State {
            queue: Queue::new(model.info.batch_tokens),
            idle: (0..instances).map(Instance::new).collect(),
        };
        let (waiting, counts) = (Arc::default(), Counts::new(source));
        Self(Arc::new(Shared {
            model,
            first_signature,
            instances,
            threads: Handle::current(),
            state: state.into(),
            waiting,
            counts,
        }))
    }
}

impl RequestExecutor for TextExecutor {
    fn execute(&self, slot: Slot, jobs: Vec<Job>) {
        drop(slot);
        for job in jobs {
            self.0.waiting.fetch_add(1, Relaxed);
            let waiting = Waiting(self.0.waiting.clone());
            let bytes = job.request.payload.byte_size();
            if bytes <= INLINE_BYTES {
                self.0.admit(job, waiting);
                continue;
            }
            let shared = self.0.clone();
            self.0.threads.spawn(async move {
                let permit = if bytes > LARGE_BYTES { LARGE_REQUESTS.acquire().await.ok() } else { None };
                if !job.responder.is_cancelled() {
                    tokio::task::spawn_blocking(move || {
                        shared.admit(job, waiting);
                        drop(permit);
                    });
                }
            });
        }
    }

    fn waiting(&self) -> usize {
        self.0.waiting.load(Relaxed)
    }

    fn metrics(&self) -> BoxFuture<'_, String> {
        Box::pin(std::future::ready(self.0.counts.page()))
    }
}

impl Shared {
    fn admit(self: &Arc<Self>, Job { request, responder }: Job, waiting: Waiting) {
        let method = Method::all(&self.model.info)[request.signature - self.first_signature];
        if method == Method::Tokenize {
            let outputs =
                guarded(|| self.model.tokenize(&request.payload, &Options::read(&request.parameters)?));
            return responder.finish(outputs.map(|outputs| Payload::Tensors(outputs).into()));
        }
        let read = guarded(|| {
            self.check_room()?;
            let options = Options::read(&request.parameters)?;
            self.model.check(&options)?;
            Ok((self.model.read(method, &request.payload, &options)?, options))
        });
        let (inputs, options) = match read {
            Ok(read) => read,
            Err(error) => return responder.finish(Err(error)),
        };
        self.counts.truncated.fetch_add(inputs.truncated as u64, Relaxed);
        let progress = Progress {
            responder,
            waiting: Some(waiting),
            results: Vec::new(),
            texts_left: inputs.sequences.len(),
        };
        let pending = Arc::new(Pending { method, options, inputs, progress: Some(progress).into() });
        let mut state = self.state.lock();
        state.queue.push(pending.clone(), pending.inputs.sequences.iter().map(|sequence| sequence.ids.len()));
        self.wake(&mut state);
    }

    fn check_room(&self) -> Result<()> {
        let tokens = self.state.lock().queue.tokens();
        if tokens < MAX_QUEUED_TOKENS {
            return Ok(());
        }
        let message =
            format!("Exceeds maximum queue size: {tokens} tokens wait, and the limit is {MAX_QUEUED_TOKENS}");
        Err(Error::new(Code::Overloaded, message).with_hint("retry later, or add replicas"))
    }

    /// Starts one more instance if there is work for it. That one starts the next.
    fn wake(self: &Arc<Self>, state: &mut State) {
        if state.queue.tokens() > 0
            && let Some(instance) = state.idle.pop()
        {
            let shared = self.clone();
            self.threads.spawn_blocking(move || shared.work(instance));
        }
    }

    fn work(self: Arc<Self>, mut instance: Instance) {
        loop {
            let mut unwanted = Vec::new();
            let mut state = self.state.lock();
            let batch = state.queue.next_batch(self.instances, |pending| {
                let is_wanted = pending.is_wanted();
                unwanted.extend((!is_wanted).then(|| pending.clone()));
                is_wanted
            });
            if batch.is_empty() && unwanted.is_empty() {
                return state.idle.push(instance);
            }
            self.wake(&mut state);
            // Answering a request may submit another.
            drop(state);
            unwanted.into_iter().for_each(|pending| pending.fail(Error::cancelled()));
            if !batch.is_empty() {
                Pending::start(&batch);
                self.run(&batch, &mut instance);
            }
        }
    }

    fn run(&self, batch: &[(Arc<Pending>, usize)], instance: &mut Instance) {
        let sequences: Vec<&Sequence> =
            batch.iter().map(|(pending, text)| &pending.inputs.sequences[*text]).collect();
        let requests = || batch.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
        match guarded(|| self.model.backend.run(&sequences, instance)) {
            Ok(values) => {
                self.counts.batches.fetch_add(1, Relaxed);
                self.counts.texts.fetch_add(batch.len() as u64, Relaxed);
                self.counts.tokens.fetch_add(sequences.iter().map(|it| it.ids.len() as u64).sum(), Relaxed);
                for ((pending, text), row) in
                    batch.iter().zip(values.chunks_exact(self.model.backend.width()))
                {
                    pending.record(&self.model, *text, row);
                }
            }
            // One request must not fail its batch mates.
            Err(_) if requests().count() > 1 => requests().for_each(|texts| self.run(texts, instance)),
            Err(error) => batch[0].0.fail(error),
        }
    }
}

impl Pending {
    fn is_wanted(&self) -> bool {
        self.progress.lock().as_ref().is_some_and(|progress| !progress.responder.is_cancelled())
    }

    fn fail(&self, error: Error) {
        let progress = self.progress.lock().take();
        if let Some(progress) = progress {
            progress.responder.finish(Err(error));
        }
    }

    /// Ends the wait of the requests whose first batch this is.
    fn start(batch: &[(Arc<Self>, usize)]) {
        let is_new = |pending: &&Arc<Self>| {
            pending.progress.lock().as_mut().and_then(|it| it.waiting.take()).is_some()
        };
        let new: Vec<_> = batch.iter().map(|(pending, _)| pending).filter(is_new).collect();
        for (index, pending) in new.iter().enumerate() {
            if let Some(progress) = &mut *pending.progress.lock() {
                progress.responder.start((index == 0).then_some(new.len()));
            }
        }
    }

    /// Answers the request if this was its last text.
    fn record(&self, model: &TextModel, text: usize, row: &[f32]) {
        let finished = self.progress.lock().take_if(|progress| {
            progress.results.resize(self.inputs.sequences.len() * row.len(), 0.0);
            progress.results[text * row.len()..][..row.len()].copy_from_slice(row);
            progress.texts_left -= 1;
            progress.texts_left == 0
        });
        let Some(Progress { responder, results, .. }) = finished else { return };
        let response = |outputs| Response {
            parameters: vec![("prompt_tokens".into(), Parameter::Int(self.inputs.tokens as i64))],
            ..Payload::Tensors(outputs).into()
        };
        responder.finish(model.outputs(self.method, &self.options, results).map(response));
    }
}

/// A library's panic fails the work in hand, and not the thread or the instance.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(Code::Aborted, "the runtime crashed while running the model")))
}
