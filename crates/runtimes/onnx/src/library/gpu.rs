//! A model with instances on GPUs, each with a session of its own.

use std::sync::Arc;

use infermux_gpu::{Device, Feed, Placement, diagnose};
use infermux_model::{BatchExecutor, Call, Code, Error, Result};
use infermux_tensor::{DataType, NamedTensor, Tensor, rows};

use super::Library;
use super::bound::OnGpu;
use super::gpu_errors::gpu_load_error;
use super::session::Session;
use crate::graph::Graph;
use crate::indices::Bounds;
use crate::settings::Settings;
use crate::{index_guard, plans};

struct Instances {
    all: Vec<Instance>,
    /// TensorRT takes any size within its profile at no cost, and a larger one at a great cost.
    plans_for_each_size: bool,
    bounds: Bounds,
    /// Of the inputs that `bounds` covers.
    index_types: Vec<DataType>,
}

struct Instance {
    session: Arc<Session>,
    /// `None` for one on the CPU.
    gpu: Option<OnGpu>,
}

impl Library {
    pub fn load_on_gpus(
        &'static self,
        mut graph: Graph,
        settings: &Settings,
        placement: &Placement,
    ) -> Result<Box<dyn BatchExecutor>> {
        let plans_for_each_size = settings.providers.tensorrt.is_none() && plans::are_made_for(&graph.body);
        let (bounds, uncovered) = Bounds::find(&graph.body, &graph.signature);
        // TensorRT would take the nodes into an engine, which fixes its shapes or drops what no output needs.
        if !uncovered.is_empty() && settings.providers.tensorrt.is_none() {
            let guard = index_guard::encode(&uncovered);
            graph.append(&guard)?;
        }
        let indices = graph.signature.inputs.iter().filter(|input| bounds.covers(&input.name));
        let index_types = indices.map(|input| input.datatype).collect();
        let (path, repaired, mut graph) = (graph.path.clone(), graph.repaired.clone(), Some(graph));
        let failed = |failure| diagnose(gpu_load_error(failure, &path));
        let mut instances: Vec<Instance> = Vec::new();
        for index in 0..placement.instances().unwrap_or(1) {
            let gpu = match placement.device(index) {
                Device::Gpu(id) => Some(infermux_gpu::gpu(id as i64)?),
                Device::Cpu | Device::Model => None,
            };
            let (_current, id) = (gpu.map(|gpu| gpu.enter()).transpose()?, gpu.map(|gpu| gpu.id()));
            let on_cpu = instances.iter().find(|other| other.gpu.is_none() && gpu.is_none());
            let session = match (graph.take(), on_cpu) {
                (Some(graph), _) => Arc::new(self.session(graph, settings, id).map_err(failed)?),
                (None, Some(other)) => Arc::clone(&other.session),
                (None, None) => Arc::new(
                    instances[0].session.again(&path, repaired.as_deref(), settings, id).map_err(failed)?,
                ),
            };
            let gpu = gpu.map(|gpu| OnGpu::new(self, Feed::new(gpu, &placement.config))).transpose();
            instances.push(Instance { session, gpu: gpu.map_err(failed)? });
        }
        Ok(Box::new(Instances { all: instances, plans_for_each_size, bounds, index_types }))
    }
}

impl BatchExecutor for Instances {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        match &self.all[call.instance] {
            Instance { session, gpu: Some(gpu) } => {
                self.bounds.check(call.inputs)?;
                gpu.run(session, call).map_err(diagnose)
            }
            Instance { session, gpu: None } => session.run(call),
        }
    }

    /// An I/O thread never waits for a GPU.
    fn has_fixed_cost(&self, _signature: usize) -> bool {
        false
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.all[0].session.couples_rows_by()
    }

    fn wants_to_regroup_rows(&self) -> bool {
        self.plans_for_each_size
    }

    fn may_regroup_rows(&self) {
        if self.plans_for_each_size {
            self.all.iter().flat_map(|instance| &instance.gpu).for_each(OnGpu::regroup_rows);
        }
    }

    fn is_fatal(&self, error: &Error) -> bool {
        error.code() == Code::FailedPrecondition
    }

    fn gpu_instances(&self) -> usize {
        self.all.len()
    }

    fn takes_device_tensors(&self) -> bool {
        self.all.iter().all(|instance| instance.gpu.is_some())
    }

    fn gather(&self, instance: usize, parts: &[&Tensor]) -> Result<Tensor> {
        // What may be indices goes to the GPU only once it has been checked, and so need not come back.
        let is_unchecked =
            |part: &&Tensor| self.index_types.contains(&part.datatype()) && part.device_slice().is_none();
        if parts.iter().all(is_unchecked) {
            return rows::join(parts).map_err(|error| Error::invalid(error.to_string()));
        }
        let gpu =
            self.all[instance].gpu.as_ref().ok_or_else(|| Error::internal("this instance has no GPU"))?;
        gpu.feed.gather(parts)
    }
}
