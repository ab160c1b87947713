//! A model on GPUs: one session for each device, which that device's instances share.

use infermux_gpu::{Device, Placement};
use infermux_model::{BatchExecutor, Call, Error, Result};
use infermux_tensor::{NamedTensor, Tensor};

use crate::model::Model;

pub struct Replicas {
    sessions: Vec<(Device, Model)>,
    /// For each instance, its place in `sessions`.
    homes: Vec<usize>,
}

impl Replicas {
    /// `first` is loaded already, for instance 0.
    pub fn load(
        first: Model,
        placement: &Placement,
        instances: usize,
        load: impl Fn(Device) -> Result<Model>,
    ) -> Result<Self> {
        let mut replicas = Self { sessions: vec![(placement.device(0), first)], homes: Vec::new() };
        for device in (0..instances).map(|instance| placement.device(instance)) {
            let home = replicas.sessions.iter().position(|(other, _)| *other == device);
            replicas.homes.push(home.unwrap_or(replicas.sessions.len()));
            if home.is_none() {
                replicas.sessions.push((device, load(device)?));
            }
        }
        Ok(replicas)
    }
}

impl BatchExecutor for Replicas {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        self.sessions[self.homes[call.instance]].1.run(call).map_err(infermux_gpu::diagnose)
    }

    /// An I/O thread never waits for a GPU.
    fn has_fixed_cost(&self, _signature: usize) -> bool {
        false
    }

    fn is_stateless(&self, signature: usize) -> bool {
        self.sessions[0].1.is_stateless(signature)
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.sessions[0].1.couples_rows_by()
    }

    fn is_fatal(&self, error: &Error) -> bool {
        self.sessions[0].1.is_fatal(error)
    }

    fn gpu_instances(&self) -> usize {
        self.homes.len()
    }

    fn takes_device_tensors(&self) -> bool {
        self.sessions.iter().all(|(_, model)| model.wires.is_some())
    }

    fn gather(&self, instance: usize, parts: &[&Tensor]) -> Result<Tensor> {
        let wires = self.sessions[self.homes[instance]].1.wires.as_ref();
        wires.ok_or_else(|| Error::internal("this instance takes no tensors on a GPU"))?.gather(parts)
    }
}
