//! Gives each output the form that the request asked for.

use std::sync::Arc;
use std::time::Instant;

use infermux_engine::{DeviceOutputs, Error, Model, Payload, Result, Stage};
use infermux_tensor::{Name, NamedTensor};

use super::about;
use crate::classification::classify;
use crate::shared_memory::{RegionRange, Window};

pub(crate) struct Delivery {
    pub name: Name,
    pub binary: bool,
    /// Above 0, the output is replaced by this many of its highest scores.
    pub classes: usize,
    pub place: Option<RegionRange>,
    /// Keeps the region open, even if it is unregistered while the model runs.
    pub window: Option<Window>,
}

/// Those of `outputs` that go to a CUDA region.
pub(super) fn bound_for_gpus(outputs: &[Name], deliveries: &[Delivery]) -> DeviceOutputs {
    let window = |name: &Name| deliveries.iter().find(|delivery| delivery.name == *name)?.window.as_ref();
    outputs.iter().map(|name| window(name).is_some_and(Window::is_on_gpu)).collect()
}

/// What is needed to write a request's answers.
pub(crate) struct Outputs {
    pub model: Arc<Model>,
    pub signature: usize,
    pub id: Name,
    pub(super) deliveries: Vec<Delivery>,
    pub(super) binary_by_default: bool,
}

impl Outputs {
    /// Counts the time that `encode` takes in the model's statistics.
    pub fn timed<T>(&self, encode: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let encoded = encode();
        self.model.record(Stage::Encode, started);
        encoded
    }

    pub fn is_binary(&self, name: &Name) -> bool {
        self.binary_by_default || self.delivery(name).is_some_and(|delivery| delivery.binary)
    }

    /// Where the output was written, if not into the answer.
    pub fn place(&self, name: &Name) -> Option<&RegionRange> {
        self.delivery(name)?.place.as_ref()
    }

    /// About how many bytes of JSON could be parsed in the time that `payload` takes to send.
    pub fn cost(&self, payload: &Payload, as_json: bool) -> usize {
        let costs = payload.tensors().iter().map(|NamedTensor { name, tensor }| {
            let bytes = tensor.byte_size();
            match self.delivery(name) {
                Some(Delivery { classes: 1.., .. }) => bytes,
                Some(Delivery { window: Some(window), .. }) => window.cost(bytes),
                _ if as_json && !self.is_binary(name) => bytes * 3,
                _ => 0,
            }
        });
        costs.sum()
    }

    /// Classifies, and writes to shared memory.
    pub fn deliver(&self, payload: Payload) -> Result<Vec<NamedTensor>> {
        if matches!(payload, Payload::Opaque(_)) {
            return Err(Error::internal(format!(
                "model '{}' did not answer with tensors",
                self.model.name()
            )));
        }
        let mut tensors = payload.into_tensors();
        for NamedTensor { name, tensor } in &mut tensors {
            let with_name = |error| about("output", name, error);
            match self.delivery(name) {
                Some(Delivery { window: Some(window), .. }) => window.write(tensor).map_err(with_name)?,
                Some(&Delivery { classes: classes @ 1.., .. }) => {
                    let signature = &self.model.signatures()[self.signature];
                    let labels = signature.output(name).map_or(&[][..], |spec| &spec.labels);
                    *tensor =
                        classify(tensor, classes, signature.max_batch_size > 0, labels).map_err(with_name)?;
                }
                _ => {}
            }
        }
        Ok(tensors)
    }

    fn delivery(&self, name: &Name) -> Option<&Delivery> {
        self.deliveries.iter().find(|delivery| delivery.name == *name)
    }
}
