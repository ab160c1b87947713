//! Where tensors may be on a GPU, and where they must come back to the host.
//!
//! An input is on a GPU only if an ensemble's earlier step or a client's CUDA region put it there,
//! and it is brought back at admission unless the model takes it there. An output stays on a GPU
//! only for a request that asks, so front ends and the cache see host memory alone.

use infermux_tensor::{Name, NamedTensor};

use crate::{Error, Payload, Request, Result};

/// Which of a request's `outputs`, by position, may be left on a GPU. Any past the 32nd are not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DeviceOutputs(u32);

impl FromIterator<bool> for DeviceOutputs {
    fn from_iter<I: IntoIterator<Item = bool>>(may_stay: I) -> Self {
        Self((0..u32::BITS).zip(may_stay).map(|(position, may)| u32::from(may) << position).sum())
    }
}

impl Request {
    pub fn may_stay_on_device(&self, output: &str) -> bool {
        let DeviceOutputs(bits) = self.device_outputs;
        let is_it = |(position, name): (u32, &Name)| bits >> position & 1 == 1 && name == output;
        bits != 0 && (0..u32::BITS).zip(&self.outputs).any(is_it)
    }

    /// For a model that reads only host memory.
    pub fn move_to_host(&mut self) -> Result<()> {
        let Payload::Tensors(inputs) = &mut self.payload else { return Ok(()) };
        inputs.iter_mut().filter(|input| input.tensor.device_slice().is_some()).try_for_each(to_host)
    }

    /// Brings back the outputs that it did not ask to have on a GPU.
    pub fn receive(&self, outputs: &mut Vec<NamedTensor>) -> Result<()> {
        let is_wanted = |name: &Name| self.outputs.is_empty() || self.outputs.contains(name);
        outputs.retain(|output| output.tensor.device_slice().is_none() || is_wanted(&output.name));
        outputs.iter_mut().filter(|output| !self.may_stay_on_device(&output.name)).try_for_each(to_host)
    }
}

fn to_host(NamedTensor { name, tensor }: &mut NamedTensor) -> Result<()> {
    tensor.move_to_host().map_err(|error| Error::internal(format!("tensor '{name}': {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_outputs_that_ask_may_stay() {
        let outputs: Vec<Name> = (0..40).map(|n| n.to_string().into()).collect();
        let device_outputs = (0..40).map(|n| n % 2 == 1).collect();
        let request = Request { outputs, device_outputs, ..Request::default() };
        let may_stay = ["0", "1", "31", "33", "other"].map(|name| request.may_stay_on_device(name));
        assert_eq!(may_stay, [false, true, true, false, false]);
    }
}
