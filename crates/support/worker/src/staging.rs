//! Copies a batch's inputs into GPU memory that the worker shares, before the batch is sent.

use std::sync::Arc;

use infermux_gpu::Exchange;
use infermux_model::{Job, Payload};
use infermux_tensor::{DataType, Tensor};

use crate::sharing::{input_to_host, warn_of_host_copy};

/// From this size, pinned memory gets an input to the GPU sooner than the worker's socket does.
const MIN_UPLOAD_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct InputStager {
    pub exchange: Arc<Exchange>,
    /// Whether the worker would only copy inputs from the host to its GPU.
    pub uploads: bool,
}

impl InputStager {
    pub fn has_work(&self, jobs: &[Job]) -> bool {
        jobs.iter().flat_map(|job| job.request.payload.tensors()).any(|input| self.needs_copy(&input.tensor))
    }

    /// True for a tensor in a client's region, in a runtime's memory or on another GPU, and for a
    /// large one on the host.
    fn needs_copy(&self, tensor: &Tensor) -> bool {
        match tensor.device_slice() {
            slice if !self.exchange.is_usable() => slice.is_some(),
            Some(_) => self.exchange.place(tensor).is_none(),
            None => {
                self.uploads && tensor.byte_size() >= MIN_UPLOAD_BYTES && tensor.datatype() != DataType::Bytes
            }
        }
    }

    /// Copies such inputs to the exchange, or else to the host, and fails the jobs whose inputs cannot
    /// be read. It blocks.
    pub fn stage(&self, jobs: &mut Vec<Job>) {
        if self.exchange.is_usable() {
            let tensors =
                jobs.iter_mut().flat_map(|job| self.inputs_to_copy(job)).filter(|it| it.byte_size() > 0);
            self.exchange
                .copy_in(&mut tensors.collect::<Vec<_>>())
                .unwrap_or_else(|it| warn_of_host_copy(&it));
        }
        for mut job in std::mem::take(jobs) {
            let moved = self.inputs_to_copy(&mut job).try_for_each(input_to_host);
            match moved {
                Ok(()) => jobs.push(job),
                Err(error) => job.responder.finish(Err(error)),
            }
        }
    }

    fn inputs_to_copy<'a>(&self, job: &'a mut Job) -> impl Iterator<Item = &'a mut Tensor> {
        let inputs = match &mut job.request.payload {
            Payload::Tensors(inputs) => &mut inputs[..],
            _ => &mut [],
        };
        inputs.iter_mut().map(|input| &mut input.tensor).filter(|tensor| self.needs_copy(tensor))
    }
}
