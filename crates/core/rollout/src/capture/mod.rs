//! Keeps a share of a model's requests, with their answers.
//!
//! A request only puts its tensors in a bounded queue, or finds it full and counts that. A thread of the
//! capture's own spells them as a `line` and writes the `files`, so no destination can slow a request.

mod files;
mod line;
mod read;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use infermux_engine::Model;
use infermux_model::{ClientContext, Error, Payload, Request, Response, Result};
use infermux_tensor::{Name, NamedTensor, Tensor};
use parking_lot::{Condvar, Mutex};

use self::files::Files;
pub use self::line::Sample;
pub(crate) use self::line::tensors_as_json;
pub use self::read::read_samples;
use crate::settings::CaptureSettings;
use crate::tap::is_on_host;

const MAX_QUEUED: usize = 16_384;
const MAX_QUEUED_BYTES: usize = 32 << 20;
const MAX_SAMPLE_BYTES: usize = 4 << 20;
/// A smaller tensor is copied, since it may be part of a connection's or a batch's far larger buffer.
const LARGEST_COPIED: usize = 4 << 10;
const WRITE_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Capture {
    pub settings: CaptureSettings,
    pub counts: Counts,
    model: Name,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub written: AtomicU64,
    pub dropped: AtomicU64,
    /// Those that a line cannot hold.
    pub unsupported: AtomicU64,
}

#[derive(Default)]
struct Queue {
    samples: Vec<Sample>,
    bytes: usize,
    is_closed: bool,
    is_written: bool,
}

/// A request that is captured if it gets an answer.
pub(crate) struct Sampled {
    capture: Arc<Capture>,
    sample: Box<Sample>,
}

impl Capture {
    pub fn start(model: Name, settings: CaptureSettings) -> Result<Arc<Self>> {
        let (counts, queue, changed) = Default::default();
        let capture = Arc::new(Self { settings, counts, model, queue, changed });
        let writer = capture.clone();
        let thread = std::thread::Builder::new().name("capture".into()).spawn(move || writer.write());
        thread.map(|_| capture).map_err(|error| Error::internal(format!("cannot start a thread: {error}")))
    }

    #[inline]
    pub fn sample(self: &Arc<Self>, model: &Model, request: &Request) -> Option<Sampled> {
        if fastrand::f64() < self.settings.share { self.begin(model, request) } else { None }
    }

    #[cold]
    fn begin(self: &Arc<Self>, model: &Model, request: &Request) -> Option<Sampled> {
        let signature = model.signatures().get(request.signature)?;
        let is_step = request.sequence.is_some() && model.spec().may_keep_sequences();
        let inputs = self.kept(&request.payload, !signature.streams && !is_step)?;
        let request_id = ClientContext::of(request).unwrap_or_default().request_id;
        let sample = Sample::of(request, inputs, &request_id);
        let (model, version, signature) =
            (self.model.to_string(), model.version(), signature.name.to_string());
        Some(Sampled {
            capture: self.clone(),
            sample: Box::new(Sample { model, version, signature, ..sample }),
        })
    }

    /// An opaque payload is an HTTP message, with its headers.
    fn kept(&self, payload: &Payload, is_supported: bool) -> Option<Vec<NamedTensor>> {
        let fits = is_on_host(payload) && payload.byte_size() <= MAX_SAMPLE_BYTES;
        let (Payload::Tensors(tensors), true) = (payload, is_supported && fits) else {
            self.counts.unsupported.fetch_add(1, Relaxed);
            return None;
        };
        let kept = |NamedTensor { name, tensor }: &NamedTensor| {
            let copy = (tensor.byte_size() <= LARGEST_COPIED)
                .then(|| Tensor::new(tensor.datatype(), tensor.shape(), tensor.data().to_vec()));
            NamedTensor::new(name.clone(), copy.and_then(|copy| copy.ok()).unwrap_or_else(|| tensor.clone()))
        };
        Some(tensors.iter().map(kept).collect())
    }

    fn push(&self, sample: Sample) {
        let (bytes, mut queue) = (sample.byte_size(), self.queue.lock());
        if queue.is_closed || queue.samples.len() >= MAX_QUEUED || queue.bytes + bytes > MAX_QUEUED_BYTES {
            self.counts.dropped.fetch_add(1, Relaxed);
            return;
        }
        queue.samples.push(sample);
        queue.bytes += bytes;
        if queue.is_half_full() {
            self.changed.notify_all();
        }
    }

    fn write(&self) {
        let mut files = Files::new(&self.model, &self.settings, &self.counts);
        loop {
            let (samples, is_last) = {
                let mut queue = self.queue.lock();
                self.changed.wait_while_for(
                    &mut queue,
                    |it| !it.is_closed && !it.is_half_full(),
                    WRITE_EVERY,
                );
                queue.bytes = 0;
                (std::mem::take(&mut queue.samples), queue.is_closed)
            };
            for sample in samples {
                match sample.to_line() {
                    Some(line) => files.push(&line),
                    None => _ = self.counts.unsupported.fetch_add(1, Relaxed),
                }
            }
            files.flush(is_last);
            if is_last {
                self.queue.lock().is_written = true;
                self.changed.notify_all();
                return;
            }
        }
    }

    /// Takes no more samples, and has those in memory written.
    pub fn close(&self) {
        self.queue.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn wait_until_written(&self, deadline: Instant) {
        let mut queue = self.queue.lock();
        if self.changed.wait_while_until(&mut queue, |it| !it.is_written, deadline).timed_out() {
            tracing::warn!(model = %self.model, "capture: the last samples could not be written in time");
        }
    }
}

impl Queue {
    fn is_half_full(&self) -> bool {
        self.samples.len() >= MAX_QUEUED / 2 || self.bytes >= MAX_QUEUED_BYTES / 2
    }
}

impl Sampled {
    pub fn answered(self, response: &Response) {
        if let Some(outputs) = self.capture.kept(&response.payload, true) {
            self.capture.push(Sample { outputs, ..*self.sample });
        }
    }
}
