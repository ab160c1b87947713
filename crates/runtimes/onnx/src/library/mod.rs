//! ONNX Runtime, opened at run time and driven through its C API.
//!
//! The `ort` crate supplies only the declarations: its own sessions run one call at a time, where
//! the library lets all of a model's instances share one session and one copy of the weights.

mod allocator;
mod bound;
mod cuda;
mod gpu;
mod gpu_errors;
mod handle;
mod parking;
mod session;
mod value;

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use infermux_model::{Code, Error, Result};
use infermux_system::environment;
use ort::sys::{self, OrtAllocator, OrtApi, OrtApiBase, OrtEnv, OrtLoggingLevel, OrtMemoryInfo, OrtSession};

pub use self::cuda::GPU_WHEEL;
use self::handle::{Api, Failure, Handle};

pub const WHEEL: environment::Library = environment::Library {
    variable: "INFERMUX_ONNXRUNTIME_LIBRARY",
    wheel_folder: "onnxruntime/capi",
    wheel_file: if cfg!(target_os = "macos") { "libonnxruntime.1" } else { "libonnxruntime.so" },
    system_names: &["libonnxruntime.so.1", "libonnxruntime.so", "libonnxruntime.dylib"],
};

/// Turns off ONNX Runtime's telemetry, and the backtrace that the embedded engine would capture for
/// each error that it handles. Panics keep theirs.
pub fn quieten_engines() {
    // SAFETY: Rust's own readers of the environment take a lock, and `Onnx::new` is called before
    // a C library could be reading it.
    unsafe {
        std::env::set_var("ORT_DISABLE_TELEMETRY", "1");
        std::env::set_var("RUST_LIB_BACKTRACE", "0");
    }
}

/// Opened once, and never closed: its threads and its buffers outlive any one model.
pub struct Library {
    api: Api,
    version: String,
    path: PathBuf,
    /// Whether its CUDA provider starts, once a model has asked for a GPU.
    cuda: OnceLock<Result<()>>,
    /// Through which the pool is parked, once runs have filled the cores.
    placeholder: OnceLock<Option<Handle<OrtSession>>>,
    environment: Handle<OrtEnv>,
    host_memory: Handle<OrtMemoryInfo>,
    allocator: Handle<OrtAllocator>,
}

impl Library {
    pub fn find(flag: Option<&Path>) -> Result<&'static Self> {
        let mut first_cause = None;
        for path in WHEEL.candidates(flag) {
            match Self::open(&path) {
                Ok(library) => return Ok(Box::leak(Box::new(library))),
                // A bare name is only a guess at what the system's loader has.
                Err(_) if WHEEL.chosen(flag).is_none() && !path.is_absolute() => {}
                Err(cause) => {
                    tracing::warn!("cannot use ONNX Runtime at {}: {cause}", path.display());
                    first_cause.get_or_insert(cause.replace(&*path.to_string_lossy(), WHEEL.wheel_file));
                }
            }
        }
        let message = match first_cause {
            Some(cause) => format!("ONNX Runtime cannot be used: {cause}"),
            None => "ONNX Runtime was not found".into(),
        };
        let hint = format!("`pip install onnxruntime`, or set {} to its library", WHEEL.variable);
        Err(Error::new(Code::FailedPrecondition, message).with_hint(hint))
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    fn open(path: &Path) -> Result<Self, String> {
        let describe = |error: libloading::Error| match std::error::Error::source(&error) {
            Some(cause) => cause.to_string(),
            None => error.to_string(),
        };
        // SAFETY: the operator installed this file as ONNX Runtime, whose entry point has this
        // type and returns static data. The library is never closed, so that data stays valid.
        let (api, version) = unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path).map_err(describe)?));
            let entry = library.get::<unsafe extern "system" fn() -> &'static OrtApiBase>(b"OrtGetApiBase");
            let base = entry.map_err(describe)?();
            let api: Option<&'static OrtApi> = (base.GetApi)(sys::ORT_API_VERSION).as_ref();
            (api, CStr::from_ptr((base.GetVersionString)()).to_string_lossy().into_owned())
        };
        let too_old =
            || format!("it is version {version}, and 1.{} or later is needed", sys::ORT_API_VERSION);
        Self::start(Api(api.ok_or_else(too_old)?), version, path).map_err(|failure| failure.message)
    }

    /// Starts the one thread pool that models share. It sleeps when idle.
    fn start(api: Api, version: String, path: &Path) -> Result<Self, Failure> {
        // SAFETY: each call gets handles that were just made and are still held, and static strings.
        unsafe {
            let threads = api.create(api.ReleaseThreadingOptions, |out| (api.CreateThreadingOptions)(out))?;
            api.check((api.SetGlobalIntraOpNumThreads)(threads.get(), environment::cores() as i32))?;
            api.check((api.SetGlobalInterOpNumThreads)(threads.get(), 1))?;
            api.check((api.SetGlobalSpinControl)(threads.get(), 0))?;
            let environment = api.create(api.ReleaseEnv, |out| {
                let (level, name) = (OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, c"infermux".as_ptr());
                let create = api.CreateEnvWithCustomLoggerAndGlobalThreadPools;
                create(log, ptr::null_mut(), level, name, threads.get(), out)
            })?;
            api.check((api.DisableTelemetryEvents)(environment.get()))?;
            let host_memory = api.create(api.ReleaseMemoryInfo, |out| {
                let kind = sys::OrtAllocatorType::OrtDeviceAllocator;
                (api.CreateCpuMemoryInfo)(kind, sys::OrtMemType::OrtMemTypeDefault, out)
            })?;
            let allocator = api.create(keep, |out| (api.GetAllocatorWithDefaultOptions)(out))?;
            allocator::register(api, &environment, &host_memory, &allocator)?;
            Ok(Self {
                api,
                version,
                path: path.into(),
                cuda: OnceLock::new(),
                placeholder: OnceLock::new(),
                environment,
                host_memory,
                allocator,
            })
        }
    }
}

/// A release function that does nothing, for objects that the library still owns.
extern "system" fn keep<T>(_: *mut T) {}

/// Its errors also come back from the call that met them, and its warnings are mostly about
/// exporters' habits, so both are kept for the verbose log. TensorRT alone reports its causes only here.
unsafe extern "system" fn log(
    _context: *mut c_void,
    severity: OrtLoggingLevel,
    _category: *const c_char,
    _logger: *const c_char,
    location: *const c_char,
    message: *const c_char,
) {
    // SAFETY: the library passes terminated strings that last for the call.
    let [location, message] = [location, message].map(|it| unsafe { CStr::from_ptr(it) }.to_string_lossy());
    if matches!(severity, OrtLoggingLevel::ORT_LOGGING_LEVEL_ERROR) && location.contains("tensorrt") {
        tracing::warn!("TensorRT: {message}");
    } else {
        tracing::debug!("ONNX Runtime: {message}");
    }
}
