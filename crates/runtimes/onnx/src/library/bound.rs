//! Runs a session on its GPU, with its inputs and outputs bound there.
//!
//! An instance holds two batches at a time, which take turns with the session. So one batch's inputs
//! are copied in, or its outputs copied out, while the other is computed. Nothing orders the streams
//! of those copies with the provider's, and nothing need: each copy and run has ended when it returns.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use infermux_gpu::Feed;
use infermux_model::{Call, Error, Result, RunContext};
use infermux_tensor::{DataType, NamedTensor, Tensor};
use ort::sys::{
    OrtAllocatorType, OrtIoBinding, OrtMemType, OrtMemoryInfo, OrtMemoryInfoDeviceType, OrtValue,
};
use parking_lot::Mutex;

use super::Library;
use super::gpu_errors::gpu_error;
use super::handle::{Failure, Handle};
use super::session::{Port, Session};
use crate::plans::Plans;

pub(super) struct OnGpu {
    pub feed: Feed,
    memory: Handle<OrtMemoryInfo>,
    /// Held while binding too. That borrows a stream from the session, which would make a second one,
    /// with cuBLAS and cuDNN handles of its own, if a run had the first.
    turn: Mutex<Plans>,
}

impl OnGpu {
    pub fn new(library: &Library, feed: Feed) -> Result<Self, Failure> {
        let (api, id) = (library.api, feed.gpu().id() as i32);
        let (allocator, kind) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
        // SAFETY: the name is static.
        let memory = unsafe {
            api.create(api.ReleaseMemoryInfo, |out| {
                (api.CreateMemoryInfo)(c"Cuda".as_ptr(), allocator, id, kind, out)
            })?
        };
        Ok(Self { feed, memory, turn: Mutex::default() })
    }

    pub fn regroup_rows(&self) {
        self.turn.lock().may_regroup = true;
    }

    pub fn run(&self, session: &Arc<Session>, call: Call<'_>) -> Result<Vec<NamedTensor>> {
        let _current = self.feed.gpu().enter()?;
        let inputs = self.place(session, call.inputs)?;
        let wanted: Vec<&Port> =
            session.outputs.iter().filter(|it| call.outputs.contains(&it.name)).collect();
        let gather = |parts: &[&Tensor]| parts[0].device_slice().map(|_| self.feed.gather(parts));
        let mut outputs = self
            .turn
            .lock()
            .run(inputs, gather, |inputs| self.evaluate(session, inputs, &wanted, call.context))?;
        outputs.iter_mut().filter(|it| !call.device_outputs.contains(&it.name)).try_for_each(to_host)?;
        Ok(outputs)
    }

    /// The session's inputs, in its order and where its kernels can read them.
    fn place(&self, session: &Session, inputs: &[NamedTensor]) -> Result<Vec<NamedTensor>> {
        let given = session.inputs.iter().filter_map(|port| inputs.iter().find(|it| it.name == port.name));
        given.map(|it| Ok(NamedTensor::new(it.name.clone(), self.feed.gather(&[&it.tensor])?))).collect()
    }

    fn evaluate(
        &self,
        session: &Arc<Session>,
        inputs: &[NamedTensor],
        wanted: &[&Port],
        context: RunContext<'_>,
    ) -> Result<Vec<NamedTensor>> {
        let inputs = self.place(session, inputs)?;
        let values = self.bind_and_run(session, &inputs, wanted, context).map_err(gpu_error)?;
        let outputs = wanted.iter().zip(values).map(|(port, value)| {
            let tensor = self.output(session, port, value).map_err(gpu_error)?;
            let mut output = NamedTensor::new(port.name.clone(), tensor);
            if !port.is_computed {
                to_host(&mut output)?;
            }
            Ok(output)
        });
        outputs.collect()
    }

    /// An input that a kernel reads on the host, such as a shape, is fetched by the binding.
    fn bind_and_run(
        &self,
        session: &Session,
        inputs: &[NamedTensor],
        wanted: &[&Port],
        context: RunContext<'_>,
    ) -> Result<Vec<Handle<OrtValue>>, Failure> {
        let (library, api) = (session.library, session.library.api);
        // SAFETY: the binding is this call's alone, and is dropped before the session. It shares the
        // values that it is given, whose memory `inputs` holds. A run has ended on the GPU when it returns.
        unsafe {
            let binding =
                api.create(api.ReleaseIoBinding, |out| (api.CreateIoBinding)(session.session.get(), out))?;
            for port in &session.inputs {
                let Some(NamedTensor { tensor, .. }) = inputs.iter().find(|it| it.name == port.name) else {
                    continue;
                };
                let bind = |value: &Handle<OrtValue>| {
                    api.check((api.BindInput)(binding.get(), port.terminated_name.as_ptr(), value.get()))
                };
                match self.feed.address(tensor)? {
                    Some(address) => bind(&library.lend(&self.memory, address as *const c_void, tensor)?)?,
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
            let run = |options| (api.RunWithBinding)(session.session.get(), options, binding.get());
            api.check(session.under(context, inputs, run)?)?;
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

fn to_host(NamedTensor { name, tensor }: &mut NamedTensor) -> Result<()> {
    tensor.move_to_host().map_err(|error| Error::internal(format!("output '{name}': {error}")))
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
