//! A model with instances on GPUs, each with a session of its own.
//!
//! An instance holds two batches at a time, and only the run itself takes turns. So one batch's
//! inputs are copied in, or its outputs copied out, while the other is computed.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use infermux_core::{Call, Code, Error, NativeModel, Result};
use infermux_gpu::{Device, Feed, Placement};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use ort::sys::{
    OrtAllocatorType, OrtIoBinding, OrtMemType, OrtMemoryInfo, OrtMemoryInfoDeviceType, OrtValue,
};
use parking_lot::Mutex;

use super::Library;
use super::cuda::GPU_WHEEL;
use super::handle::{Failure, Handle};
use super::session::{Port, Session, load_error};
use crate::graph::Graph;
use crate::run_error;
use crate::settings::Settings;

/// How the arena, CUDA and its libraries say that the card is full.
const FULL: [&str; 5] = [
    "Failed to allocate memory",
    "is smaller than requested bytes",
    "out of memory",
    "ALLOC_FAILED",
    "DEVICE_ALLOCATION_FAILED",
];
/// Libraries that are opened only when an operator first needs them.
const MISSING: [&str; 4] =
    ["cuDNN is unavailable", "cuDNN is not available", "cuFFT is unavailable", "SUBLIBRARY_LOADING_FAILED"];
/// Faults of the card or the driver, and not of a request.
const BROKEN: [&str; 7] = [
    "CUDA failure",
    "CUDA error",
    "CUBLAS failure",
    "CUDNN_STATUS_EXECUTION_FAILED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "TensorRT EP failed to create",
    "TensorRT EP execution context enqueue failed",
];

struct Instances(Vec<Instance>);

struct Instance {
    session: Arc<Session>,
    /// `None` for one on the CPU.
    gpu: Option<OnGpu>,
}

struct OnGpu {
    feed: Feed,
    memory: Handle<OrtMemoryInfo>,
    turn: Mutex<()>,
}

impl Library {
    pub fn load_on_gpus(
        &'static self,
        graph: Graph,
        settings: &Settings,
        placement: &Placement,
    ) -> Result<Box<dyn NativeModel>> {
        let (path, repaired, mut graph) = (graph.path.clone(), graph.repaired.clone(), Some(graph));
        let failed = |failure: Failure| match is_any(&FULL, &failure.message) {
            true => gpu_error(failure),
            false => load_error(failure, &path),
        };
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
            let gpu = gpu.map(|gpu| self.on_gpu(Feed::new(gpu, &placement.config))).transpose();
            instances.push(Instance { session, gpu: gpu.map_err(failed)? });
        }
        Ok(Box::new(Instances(instances)))
    }

    fn on_gpu(&self, feed: Feed) -> Result<OnGpu, Failure> {
        let (api, id) = (self.api, feed.gpu().id() as i32);
        let (allocator, kind) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
        // SAFETY: the name is static.
        let memory = unsafe {
            api.create(api.ReleaseMemoryInfo, |out| {
                (api.CreateMemoryInfo)(c"Cuda".as_ptr(), allocator, id, kind, out)
            })?
        };
        Ok(OnGpu { feed, memory, turn: Mutex::new(()) })
    }
}

impl OnGpu {
    fn run(&self, session: &Arc<Session>, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let _current = self.feed.gpu().enter()?;
        let mut inputs = Vec::with_capacity(call.inputs.len());
        for NamedTensor { name, tensor } in call.inputs {
            if let Some(port) = session.inputs.iter().find(|port| port.name == name) {
                let tensor = self.feed.gather(&[&tensor])?;
                inputs.push((port, self.feed.address(&tensor)?, tensor));
            }
        }
        let wanted: Vec<&Port> =
            session.outputs.iter().filter(|it| call.outputs.contains(&it.name)).collect();
        let values = self.evaluate(session, &inputs, &wanted).map_err(gpu_error)?;
        let outputs = wanted.iter().zip(values).map(|(port, value)| {
            let mut tensor = self.output(session, port, value).map_err(gpu_error)?;
            if !(port.is_computed && call.device_outputs.contains(&port.name)) {
                let failed = |error| Error::internal(format!("output '{}': {error}", port.name));
                tensor.move_to_host().map_err(failed)?;
            }
            Ok(NamedTensor::new(port.name.clone(), tensor))
        });
        outputs.collect()
    }

    fn evaluate(
        &self,
        session: &Session,
        inputs: &[(&Port, Option<u64>, Tensor)],
        wanted: &[&Port],
    ) -> Result<Vec<Handle<OrtValue>>, Failure> {
        let (library, api) = (session.library, session.library.api);
        // SAFETY: the binding is this call's alone, and is dropped before the session. It shares the
        // values that it is given, whose memory `inputs` holds. A run has ended on the GPU when it returns.
        unsafe {
            let binding =
                api.create(api.ReleaseIoBinding, |out| (api.CreateIoBinding)(session.session.get(), out))?;
            for (port, address, tensor) in inputs {
                let bind = |value: &Handle<OrtValue>| {
                    api.check((api.BindInput)(binding.get(), port.terminated_name.as_ptr(), value.get()))
                };
                match address {
                    Some(address) => bind(&library.lend(&self.memory, *address as *const c_void, tensor)?)?,
                    // Strings are copied, and an empty tensor has nothing to point to.
                    None => bind(&library.input(tensor)?.value)?,
                }
            }
            for port in wanted {
                let memory =
                    if port.datatype == DataType::Bytes { &library.host_memory } else { &self.memory };
                api.check((api.BindOutputToDevice)(
                    binding.get(),
                    port.terminated_name.as_ptr(),
                    memory.get(),
                ))?;
            }
            let turn = self.turn.lock();
            api.check((api.RunWithBinding)(session.session.get(), session.run_options.get(), binding.get()))?;
            drop(turn);
            library.bound_outputs(&binding)
        }
    }

    fn output(
        &self,
        session: &Arc<Session>,
        port: &Port,
        value: Handle<OrtValue>,
    ) -> Result<Tensor, Failure> {
        let (library, api) = (session.library, session.library.api);
        let shape = library.shape_of(&value, port.datatype)?;
        let (mut memory, mut place) = (ptr::null(), OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU);
        // SAFETY: the value is a tensor, since it has a shape, and owns the description of its memory.
        unsafe {
            api.check((api.GetTensorMemoryInfo)(value.get(), &mut memory))?;
            (api.MemoryInfoGetDeviceType)(memory, &mut place);
        }
        if shape.contains(&0) || matches!(place, OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU) {
            return library.output(value, port.datatype, false);
        }
        let mut start = ptr::null_mut();
        // SAFETY: the elements are on this GPU, and last as long as the value and its session do. Those
        // of an output that is not computed may be an input's, and are copied before that is dropped.
        unsafe {
            api.check((api.GetTensorMutableData)(value.get(), &mut start))?;
            Ok(self.feed.adopt(port.datatype, &shape, start as u64, (value, Arc::clone(session)))?)
        }
    }
}

impl Library {
    /// In the order in which they were bound.
    fn bound_outputs(&self, binding: &Handle<OrtIoBinding>) -> Result<Vec<Handle<OrtValue>>, Failure> {
        let (api, allocator, mut list, mut count) = (self.api, self.allocator.get(), ptr::null_mut(), 0);
        // SAFETY: the library gives a list of `count` values that become ours, in memory from `allocator`.
        unsafe {
            api.check((api.GetBoundOutputValues)(binding.get(), allocator, &mut list, &mut count))?;
            if list.is_null() {
                return Ok(Vec::new());
            }
            let values =
                slice::from_raw_parts(list, count).iter().map(|&it| Handle::new(it, api.ReleaseValue));
            let values = values.collect();
            api.check((api.AllocatorFree)(allocator, list.cast())).map(|()| values)
        }
    }
}

impl NativeModel for Instances {
    fn run(&self, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        match &self.0[call.instance] {
            Instance { session, gpu: Some(gpu) } => gpu.run(session, call),
            Instance { session, gpu: None } => session.run(call),
        }
    }

    /// An I/O thread never waits for a GPU.
    fn has_fixed_cost(&self, _signature: usize) -> bool {
        false
    }

    fn couples_rows_by(&self) -> Option<&str> {
        self.0[0].session.couples_rows_by()
    }

    fn is_fatal(&self, error: &Error) -> bool {
        error.code() == Code::FailedPrecondition
    }

    fn gpu_instances(&self) -> usize {
        self.0.len()
    }

    fn takes_device_tensors(&self) -> bool {
        self.0.iter().all(|instance| instance.gpu.is_some())
    }

    fn gather(&self, instance: usize, parts: &[&Tensor]) -> Result<Tensor> {
        let gpu = self.0[instance].gpu.as_ref().ok_or_else(|| Error::internal("this instance has no GPU"))?;
        gpu.feed.gather(parts)
    }
}

fn is_any(signs: &[&str], message: &str) -> bool {
    signs.iter().any(|sign| message.contains(sign))
}

fn gpu_error(Failure { message }: Failure) -> Error {
    if is_any(&FULL, &message) {
        Error::new(Code::ResourceExhausted, format!("the GPU is out of memory: {message}"))
            .with_hint("send fewer rows, or put fewer instances and models on this GPU")
    } else if is_any(&MISSING, &message) {
        Error::new(Code::FailedPrecondition, message).with_hint(GPU_WHEEL)
    } else if is_any(&BROKEN, &message) {
        Error::internal(format!("the GPU failed: {message}"))
    } else {
        run_error(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_not_blamed_for_the_card() {
        let code = |message: &str| gpu_error(Failure { message: message.into() }).code();
        assert_eq!(code("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), Code::ResourceExhausted);
        assert_eq!(code("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED"), Code::Internal);
        assert_eq!(code("TensorRT EP failed to create engine from network."), Code::Internal);
        assert_eq!(code("CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM"), Code::InvalidArgument);
    }
}
