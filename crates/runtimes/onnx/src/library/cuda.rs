//! Starts ONNX Runtime's CUDA and TensorRT providers.

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::{fs, ptr, slice};

use infermux_model::{Error, Result};
use ort::sys::{OrtSessionOptions, OrtStatusPtr};

use super::Library;
use super::gpu_errors::concise;
use super::handle::{Failure, Handle};
use crate::providers::{ProviderOptions, Providers};

pub const GPU_WHEEL: &str =
    "`pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'`";

/// What the providers need of NVIDIA's wheels, each after those that it needs itself.
const CUDA_LIBRARIES: [&str; 8] =
    ["cudart", "nvJitLink", "cublasLt", "cublas", "nvrtc", "curand", "cufft", "cudnn"];
const TENSORRT_LIBRARIES: [&str; 3] = ["nvinfer", "nvinfer_plugin", "nvonnxparser"];

type Update<T> =
    unsafe extern "system" fn(*mut T, *const *const c_char, *const *const c_char, usize) -> OrtStatusPtr;

impl Library {
    /// The GPUs that this build can use, or why there are none.
    pub fn usable_gpus(&self) -> Result<Vec<usize>> {
        let gpus = infermux_gpu::visible()?;
        self.cuda.get_or_init(|| self.start_cuda(gpus[0])).clone().map(|()| gpus)
    }

    fn start_cuda(&self, gpu: usize) -> Result<()> {
        let refuse = |cause: String| {
            Error::invalid(format!("ONNX Runtime {} {cause}", self.version)).with_hint(GPU_WHEEL)
        };
        if !self.has_provider(c"CUDAExecutionProvider").unwrap_or(false) {
            return Err(refuse("was built without CUDA".into()));
        }
        let wheels = self.packages().and_then(|packages| fs::read_dir(packages.join("nvidia")).ok());
        let folders = wheels.into_iter().flatten().flatten().map(|wheel| wheel.path().join("lib"));
        preload(&folders.collect::<Vec<_>>(), &CUDA_LIBRARIES);
        // Adding the provider to options that no session will use loads it, and takes no device memory.
        let api = self.api;
        // SAFETY: the options are made by the function that pairs with their release.
        let options = unsafe { api.create(api.ReleaseSessionOptions, |out| (api.CreateSessionOptions)(out)) };
        let added = options.and_then(|options| self.add_providers(&options, &Providers::default(), gpu));
        added.map_err(|failure| {
            let message = concise(failure);
            if message.contains("driver version is insufficient") {
                return refuse("was built for a later CUDA than the driver's".into())
                    .with_hint("update NVIDIA's driver, or install an onnxruntime-gpu for the CUDA that `nvidia-smi` shows");
            }
            // What comes before is a function's signature.
            refuse(format!("cannot start CUDA: {}", message.rsplit(" : FAIL : ").next().unwrap_or_default()))
        })
    }

    pub(super) fn add_providers(
        &self,
        session: &Handle<OrtSessionOptions>,
        providers: &Providers,
        gpu: usize,
    ) -> Result<(), Failure> {
        let api = self.api;
        let add_tensorrt = |options| {
            preload(self.packages().map(|it| it.join("tensorrt_libs")).as_slice(), &TENSORRT_LIBRARIES);
            // SAFETY: each function is given its own kind of options, which the session's copy.
            unsafe {
                let release = api.ReleaseTensorRTProviderOptions;
                let made = api.create(release, |out| (api.CreateTensorRTProviderOptions)(out))?;
                self.update(api.UpdateTensorRTProviderOptions, &made, options, gpu)?;
                api.check((api.SessionOptionsAppendExecutionProvider_TensorRT_V2)(session.get(), made.get()))
            }
        };
        if let Some(options) = &providers.tensorrt {
            let named =
                |Failure { message }| Failure { message: format!("TensorRT cannot be used: {message}") };
            add_tensorrt(options).map_err(|failure| named(self.without_paths(failure)))?;
        }
        // SAFETY: as above.
        let add_cuda = || unsafe {
            let made =
                api.create(api.ReleaseCUDAProviderOptions, |out| (api.CreateCUDAProviderOptions)(out))?;
            self.update(api.UpdateCUDAProviderOptions, &made, &providers.cuda, gpu)?;
            api.check((api.SessionOptionsAppendExecutionProvider_CUDA_V2)(session.get(), made.get()))
        };
        add_cuda().map_err(|failure| self.without_paths(failure))
    }

    /// All keys go in one call, since a call resets those that it does not name.
    fn update<T>(
        &self,
        update: Update<T>,
        target: &Handle<T>,
        options: &ProviderOptions,
        gpu: usize,
    ) -> Result<(), Failure> {
        let mut entries = vec![(c"device_id".to_owned(), CString::new(gpu.to_string())?)];
        for (key, value) in options {
            entries.push((CString::new(key.as_str())?, CString::new(value.as_str())?));
        }
        let (keys, values): (Vec<_>, Vec<_>) =
            entries.iter().map(|(key, value)| (key.as_ptr(), value.as_ptr())).unzip();
        // SAFETY: both lists have the length given, and the library copies the strings.
        unsafe { self.api.check(update(target.get(), keys.as_ptr(), values.as_ptr(), keys.len())) }
    }

    fn has_provider(&self, name: &CStr) -> Result<bool, Failure> {
        let (api, mut names, mut count) = (self.api, ptr::null_mut(), 0);
        // SAFETY: the library gives a list of `count` strings, never empty, which is read and handed back.
        unsafe {
            api.check((api.GetAvailableProviders)(&mut names, &mut count))?;
            let found =
                slice::from_raw_parts(names, count as usize).iter().any(|&it| CStr::from_ptr(it) == name);
            api.check((api.ReleaseAvailableProviders)(names, count)).map(|()| found)
        }
    }

    /// The folder of wheels that the library is in, if it came in one.
    fn packages(&self) -> Option<&Path> {
        let folder = self.path.parent().filter(|folder| folder.ends_with(super::WHEEL.wheel_folder))?;
        folder.parent()?.parent()
    }

    fn without_paths(&self, Failure { message }: Failure) -> Failure {
        let folder = self.path.parent().filter(|folder| folder.is_absolute());
        Failure {
            message: folder.map_or(message.clone(), |it| message.replace(&format!("{}/", it.display()), "")),
        }
    }
}

/// The system's loader does not look in wheels, but takes a library that is already open for one of
/// the same name. One that does not open is skipped, and the provider's error names it.
fn preload(folders: &[PathBuf], names: &[&str]) {
    let files = folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let files: Vec<_> = files.collect();
    for start in names.iter().map(|name| format!("lib{name}.so.")) {
        for file in files.iter().filter(|file| file.file_name().to_string_lossy().starts_with(&start)) {
            // SAFETY: this runs the initialisers of a library that the operator installed.
            match unsafe { libloading::Library::new(file.path()) } {
                Ok(library) => std::mem::forget(library),
                Err(error) => tracing::debug!("cannot open {}: {error:?}", file.path().display()),
            }
        }
    }
}
