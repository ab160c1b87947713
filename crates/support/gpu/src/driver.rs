//! Opens the CUDA driver, and lists its devices. The driver itself applies `CUDA_VISIBLE_DEVICES`,
//! so a device's number here is its number in every runtime and worker.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUcontext, CUdevice, CUdevice_attribute, CUresult};
use infermux_model::{Code, Error, Result};
use parking_lot::Mutex;

use crate::copy::Copier;

const LIBRARY: &str = "libcuda.so.1";

/// Every function that this crate calls. `cudarc` panics at the first use of one that is missing.
const FUNCTIONS: &[&str] = &[
    "cuCtxPopCurrent_v2",
    "cuCtxPushCurrent_v2",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDeviceGetPCIBusId",
    "cuDevicePrimaryCtxGetState",
    "cuDevicePrimaryCtxRetain",
    "cuGetErrorString",
    "cuInit",
    "cuIpcCloseMemHandle",
    "cuIpcGetMemHandle",
    "cuIpcOpenMemHandle_v2",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemGetAddressRange_v2",
    "cuMemHostAlloc",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemcpyPeerAsync",
    "cuStreamCreate",
    "cuStreamSynchronize",
];

/// A device. One exists only if the driver is open and has all of [`FUNCTIONS`].
pub struct Gpu {
    id: usize,
    name: String,
    pub(crate) pci_address: String,
    compute_capability: f64,
    handle: CUdevice,
    context: OnceLock<Context>,
    pub(crate) idle_copiers: Mutex<Vec<Copier>>,
}

#[derive(Clone, Copy)]
struct Context(CUcontext);

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// Keeps a GPU's context current on this thread, and puts back the one before.
pub struct Current(PhantomData<*const ()>);

static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();

/// The usable GPUs. If there are none, the error says what is missing.
pub fn gpus() -> Result<&'static [Gpu]> {
    GPUS.get_or_init(discover).as_deref().map_err(Error::clone)
}

/// [`gpus`], if anything has asked for them.
pub(crate) fn discovered() -> &'static [Gpu] {
    GPUS.get().and_then(|found| found.as_deref().ok()).unwrap_or_default()
}

/// The numbers of [`gpus`].
pub fn visible() -> Result<Vec<usize>> {
    Ok(gpus()?.iter().map(Gpu::id).collect())
}

pub fn gpu(id: i64) -> Result<&'static Gpu> {
    let found = gpus()?.iter().find(|gpu| gpu.id as i64 == id);
    found.ok_or_else(|| no_such_gpu(id, &visible().unwrap_or_default()))
}

pub(crate) fn no_such_gpu(id: i64, known: &[usize]) -> Error {
    Error::invalid(format!("invalid or unsupported gpu id {id}: the GPUs are {known:?}"))
        .with_hint("GPUs are numbered from 0, among those that the server's CUDA_VISIBLE_DEVICES names")
}

fn discover() -> Result<Vec<Gpu>> {
    open_driver()?;
    let none = || {
        Error::invalid("the CUDA driver finds no GPU")
            .with_hint("check `nvidia-smi`, and the server's CUDA_VISIBLE_DEVICES")
    };
    let mut count = 0;
    // SAFETY: the driver is open, and `count` outlives the call.
    let started = unsafe {
        match sys::cuInit(0) {
            CUresult::CUDA_ERROR_NO_DEVICE => return Err(none()),
            result => check(result, "start").and_then(|()| check(sys::cuDeviceGetCount(&mut count), "start")),
        }
    };
    let found: Result<Vec<Gpu>> = started.and_then(|()| (0..count).map(Gpu::describe).collect());
    let mut found = found.map_err(|error| {
        tracing::warn!("no GPU will be used: {error}");
        Error::invalid(error.message()).with_hint("check `nvidia-smi`")
    })?;
    let least = crate::options().min_compute_capability;
    for Gpu { id, name, compute_capability, .. } in &found {
        let verdict = if *compute_capability < least { "GPU is too old to be used" } else { "found a GPU" };
        tracing::info!(gpu = id, name, compute_capability, "{verdict}");
    }
    found.retain(|gpu| gpu.compute_capability >= least);
    match found.len() {
        0 if count == 0 => Err(none()),
        0 => Err(Error::invalid(format!("no GPU has a CUDA compute capability of {least} or more"))
            .with_hint("lower --min-supported-compute-capability")),
        _ => Ok(found),
    }
}

fn open_driver() -> Result<()> {
    // One name is tried first, since `cudarc` tries dozens and a machine without a GPU would pay.
    // SAFETY: this runs the initialisers of the system's driver.
    let Ok(_opened) = (unsafe { libloading::Library::new(LIBRARY) }) else {
        return Err(Error::invalid(format!("the CUDA driver ({LIBRARY}) is not installed"))
            .with_hint("install NVIDIA's driver; a container also needs to be given a GPU"));
    };
    // SAFETY: `LIBRARY` is among the names that `culib` tries, and no symbol is used here.
    let is_missing = |name: &&&str| unsafe { sys::culib().get::<*const ()>(name.as_bytes()).is_err() };
    FUNCTIONS.iter().find(is_missing).map_or(Ok(()), |name| {
        Err(Error::invalid(format!("the CUDA driver is too old: it has no {name}"))
            .with_hint("install a driver for CUDA 12 or later"))
    })
}

/// `action` completes "CUDA could not".
pub(crate) fn check(result: CUresult, action: &str) -> Result<()> {
    let number = result as u32;
    if number == CUresult::CUDA_SUCCESS as u32 {
        return Ok(());
    }
    let is_full = number == CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32;
    let code = if is_full { Code::ResourceExhausted } else { Code::Internal };
    Err(Error::new(code, format!("CUDA could not {action}: {}", describe(result))))
}

pub(crate) fn describe(result: CUresult) -> String {
    let mut text = ptr::null();
    // SAFETY: a result comes from an open driver, which stores a static string or null.
    let cause = unsafe {
        let _ = sys::cuGetErrorString(result, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    format!("{cause} ({})", result as u32)
}

impl Gpu {
    fn describe(ordinal: c_int) -> Result<Self> {
        const ACTION: &str = "describe a GPU";
        let mut handle = 0;
        // SAFETY: the driver has started, and `handle` outlives the call.
        check(unsafe { sys::cuDeviceGet(&mut handle, ordinal) }, ACTION)?;
        let text = |get: unsafe fn(*mut c_char, c_int, CUdevice) -> CUresult| {
            let mut buffer = [0u8; 257];
            // SAFETY: the driver writes at most the length given, which leaves the last zero.
            check(unsafe { get(buffer.as_mut_ptr().cast(), 256, handle) }, ACTION)?;
            Ok::<_, Error>(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into())
        };
        let number = |attribute| {
            let mut value = 0;
            // SAFETY: `value` outlives the call.
            check(unsafe { sys::cuDeviceGetAttribute(&mut value, attribute, handle) }, ACTION).map(|()| value)
        };
        let major = number(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = number(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok(Self {
            id: ordinal as usize,
            name: text(sys::cuDeviceGetName)?,
            pci_address: text(sys::cuDeviceGetPCIBusId)?,
            compute_capability: f64::from(major * 10 + minor) / 10.0,
            handle,
            context: OnceLock::new(),
            idle_copiers: Mutex::default(),
        })
    }

    pub fn id(&self) -> usize {
        self.id
    }

    /// Whether anything in this process, a runtime included, has opened its primary context.
    pub(crate) fn is_in_use(&self) -> bool {
        let (mut flags, mut is_active) = (0, 0);
        // SAFETY: both results outlive the call.
        let result = unsafe { sys::cuDevicePrimaryCtxGetState(self.handle, &mut flags, &mut is_active) };
        is_active != 0 || result as u32 != CUresult::CUDA_SUCCESS as u32
    }

    /// The primary context, which the runtimes use too. It is never released.
    pub(crate) fn context(&self) -> Result<CUcontext> {
        if let Some(context) = self.context.get() {
            return Ok(context.0);
        }
        let mut context = ptr::null_mut();
        // SAFETY: `context` outlives the call. Threads that race get the same context.
        let result = unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, self.handle) };
        check(result, &format!("open GPU {}", self.id))?;
        Ok(self.context.get_or_init(|| Context(context)).0)
    }

    pub fn enter(&self) -> Result<Current> {
        // SAFETY: the context is retained for good.
        self.check(unsafe { sys::cuCtxPushCurrent_v2(self.context()?) }, "select a GPU")?;
        Ok(Current(PhantomData))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let mut popped = ptr::null_mut();
        // SAFETY: this thread pushed a context, and `popped` outlives the call.
        let _ = unsafe { sys::cuCtxPopCurrent_v2(&mut popped) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_function_that_is_called_is_looked_for_first() {
        let sources = [
            include_str!("driver.rs"),
            include_str!("copy.rs"),
            include_str!("memory.rs"),
            include_str!("pool.rs"),
            include_str!("region.rs"),
        ];
        let after_prefix = sources.iter().flat_map(|source| source.split("sys::").skip(1));
        let names = after_prefix.filter_map(|rest| rest.split(['(', ')']).next());
        let mut called: Vec<_> = names.filter(|name| name.starts_with("cu") && *name != "culib").collect();
        called.sort_unstable();
        called.dedup();
        assert_eq!(called, FUNCTIONS);
    }
}
