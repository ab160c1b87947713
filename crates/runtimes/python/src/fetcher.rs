//! Puts a batch's inputs where a worker on a GPU can read them, or can do so sooner.

use std::sync::Arc;

use infermux_engine::{Job, Payload};
use infermux_gpu::Exchange;
use infermux_tensor::{DataType, Tensor};

use crate::sharing::{input_to_host, warn_of_detour};

/// From this size, pinned memory gets an input to the GPU sooner than the worker's socket does.
const LEAST_UPLOAD: usize = 128 << 10;

#[derive(Clone)]
pub struct Fetcher {
    pub exchange: Arc<Exchange>,
    /// Whether the worker would only copy inputs from the host to its GPU.
    pub uploads: bool,
}

impl Fetcher {
    pub fn has_work(&self, jobs: &[Job]) -> bool {
        jobs.iter().flat_map(|job| job.request.payload.tensors()).any(|input| self.wants(&input.tensor))
    }

    /// Those in a client's region, in a runtime's memory or on another GPU, and large ones on the host.
    fn wants(&self, tensor: &Tensor) -> bool {
        match tensor.device_slice() {
            slice if !self.exchange.is_usable() => slice.is_some(),
            Some(_) => self.exchange.place(tensor).is_none(),
            None => {
                self.uploads && tensor.byte_size() >= LEAST_UPLOAD && tensor.datatype() != DataType::Bytes
            }
        }
    }

    /// Copies them to the exchange, or else to the host, and fails the jobs whose inputs cannot be
    /// read. It blocks.
    pub fn fetch(&self, jobs: &mut Vec<Job>) {
        if self.exchange.is_usable() {
            let tensors = jobs.iter_mut().flat_map(|job| self.wanted(job)).filter(|it| it.byte_size() > 0);
            self.exchange.take_in(&mut tensors.collect::<Vec<_>>()).unwrap_or_else(|it| warn_of_detour(&it));
        }
        for mut job in std::mem::take(jobs) {
            let moved = self.wanted(&mut job).try_for_each(input_to_host);
            match moved {
                Ok(()) => jobs.push(job),
                Err(error) => job.responder.finish(Err(error)),
            }
        }
    }

    fn wanted<'a>(&self, job: &'a mut Job) -> impl Iterator<Item = &'a mut Tensor> {
        let inputs = match &mut job.request.payload {
            Payload::Tensors(inputs) => &mut inputs[..],
            _ => &mut [],
        };
        inputs.iter_mut().map(|input| &mut input.tensor).filter(|tensor| self.wants(tensor))
    }
}
