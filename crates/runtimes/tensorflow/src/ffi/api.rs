//! Opens TensorFlow's library, and holds the functions of it that are used.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use infermux_model::{Code, Error, Result};
use infermux_system::environment::Library as Wanted;
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

const WANTED: Wanted = Wanted {
    variable: "INFERMUX_TENSORFLOW_LIBRARY",
    wheel_folder: "tensorflow",
    wheel_file: if cfg!(target_os = "macos") { "libtensorflow_cc.2" } else { "libtensorflow_cc.so" },
    system_names: &["libtensorflow.so.2", "libtensorflow.so", "libtensorflow_cc.so.2", "libtensorflow.dylib"],
};

/// A pointer to one of TensorFlow's opaque types.
pub(super) type Handle = *mut c_void;

/// `TF_Output`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Output {
    pub operation: Handle,
    pub index: c_int,
}

/// `TF_Buffer`.
#[repr(C)]
pub(super) struct Buffer {
    data: *const u8,
    length: usize,
    deallocator: Option<unsafe extern "C" fn(*mut c_void, usize)>,
}

impl Buffer {
    /// Lends `bytes`, which must outlive the call that is given the buffer.
    pub fn lend(bytes: &[u8]) -> Self {
        Self { data: bytes.as_ptr(), length: bytes.len(), deallocator: None }
    }

    pub fn bytes(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: a buffer that is not empty points to `length` bytes for as long as it lives.
        unsafe { std::slice::from_raw_parts(self.data, self.length) }
    }
}

pub(super) type Deallocator = unsafe extern "C" fn(*mut c_void, usize, *mut c_void);

/// Declares each function once, for both its field and its look-up. One of C++ is given its symbol.
macro_rules! functions {
    ($table:ident: $($name:ident($($argument:ty),*) $(-> $result:ty)? $(= $symbol:expr)?;)*) => {
        #[allow(non_snake_case)]
        pub struct $table {
            #[allow(dead_code)]
            pub(super) library: &'static Library,
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn look_up(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the headers in `tensorflow/c`, which are stable in 2.x.
                unsafe { Ok(Self { library, $($name: *library.get([$($symbol,)? stringify!($name)][0])?,)* }) }
            }
        }
    };
}
pub(super) use functions;

functions! {
    Api:
    TF_Version() -> *const c_char;
    TF_NewStatus() -> Handle;
    TF_DeleteStatus(Handle);
    TF_GetCode(Handle) -> c_int;
    TF_Message(Handle) -> *const c_char;
    TF_NewBuffer() -> *mut Buffer;
    TF_DeleteBuffer(*mut Buffer);
    TF_LoadLibrary(*const c_char, Handle) -> Handle;
    TF_DeleteLibraryHandle(Handle);
    TF_GetAllOpList() -> *mut Buffer;
    TF_GetRegisteredKernelsForOp(*const c_char, Handle) -> *mut Buffer;
    TF_NewGraph() -> Handle;
    TF_DeleteGraph(Handle);
    TF_NewImportGraphDefOptions() -> Handle;
    TF_DeleteImportGraphDefOptions(Handle);
    TF_GraphImportGraphDef(Handle, *const Buffer, Handle, Handle);
    TF_GraphOperationByName(Handle, *const c_char) -> Handle;
    TF_GraphGetTensorNumDims(Handle, Output, Handle) -> c_int;
    TF_GraphGetTensorShape(Handle, Output, *mut i64, c_int, Handle);
    TF_OperationNumOutputs(Handle) -> c_int;
    TF_OperationOutputType(Output) -> c_int;
    TF_NewSessionOptions() -> Handle;
    TF_DeleteSessionOptions(Handle);
    TF_SetConfig(Handle, *const u8, usize, Handle);
    TF_NewSession(Handle, Handle, Handle) -> Handle;
    TF_LoadSessionFromSavedModel(
        Handle, *const Buffer, *const c_char, *const *const c_char, c_int, Handle, *mut Buffer, Handle
    ) -> Handle;
    TF_SessionRun(
        Handle, *const Buffer, *const Output, *const Handle, c_int, *const Output, *mut Handle, c_int,
        *const Handle, c_int, *mut Buffer, Handle
    );
    TF_SessionListDevices(Handle, Handle) -> Handle;
    TF_DeviceListCount(Handle) -> c_int;
    TF_DeviceListType(Handle, c_int, Handle) -> *const c_char;
    TF_DeleteDeviceList(Handle);
    TF_CloseSession(Handle, Handle);
    TF_DeleteSession(Handle, Handle);
    TF_AllocateTensor(c_int, *const i64, c_int, usize) -> Handle;
    TF_NewTensor(c_int, *const i64, c_int, *mut c_void, usize, Deallocator, *mut c_void) -> Handle;
    TF_DeleteTensor(Handle);
    TF_TensorType(Handle) -> c_int;
    TF_NumDims(Handle) -> c_int;
    TF_Dim(Handle, c_int) -> i64;
    TF_TensorByteSize(Handle) -> usize;
    TF_TensorData(Handle) -> *mut c_void;
    TF_StringInit(Handle);
    TF_StringCopy(Handle, *const u8, usize);
    TF_StringAssignView(Handle, *const u8, usize);
    TF_StringGetDataPointer(*const c_void) -> *const u8;
    TF_StringGetSize(*const c_void) -> usize;
    TF_StringDealloc(Handle);
}

/// Left alone, TensorFlow logs a screenful for each load and a line for each bad request. The
/// errors that matter come back as statuses.
pub fn quieten() {
    const LEVEL: &str = "TF_CPP_MIN_LOG_LEVEL";
    if std::env::var_os(LEVEL).is_none() {
        // SAFETY: Rust's own readers of the environment take a lock, and runtimes are created
        // before a C library could be reading it.
        unsafe { std::env::set_var(LEVEL, "2") };
    }
}

impl Api {
    /// Opens the library once. A failure is not remembered, so installing it needs no restart.
    pub fn get(flag: Option<&Path>) -> Result<&'static Self> {
        static API: OnceLock<Api> = OnceLock::new();
        static OPENING: Mutex<()> = Mutex::new(());
        let _alone = OPENING.lock();
        match API.get() {
            Some(api) => Ok(api),
            None => {
                let api = Self::open(flag)?;
                super::allocator::install(api.library);
                super::cancellation::install(api.library);
                let api = API.get_or_init(|| api);
                super::compute::install(api);
                Ok(api)
            }
        }
    }

    fn open(flag: Option<&Path>) -> Result<Self> {
        for path in WANTED.candidates(flag) {
            // SAFETY: this runs the initialisers of a library that the operator installed or named.
            let opened = unsafe { Library::open(Some(&path), RTLD_LAZY | RTLD_LOCAL) };
            // TensorFlow starts threads and cannot be unloaded.
            match opened.and_then(|library| Self::look_up(Box::leak(Box::new(library)))) {
                Ok(api) => return Ok(api),
                Err(error) if path.exists() => {
                    let cause =
                        std::error::Error::source(&error).map_or(error.to_string(), |e| e.to_string());
                    tracing::warn!("cannot use TensorFlow at {}: {cause}", path.display());
                }
                Err(_) => {}
            }
        }
        let message = match WANTED.chosen(flag) {
            Some(_) => format!(
                "the library that --tensorflow-library or {} names is not TensorFlow's",
                WANTED.variable
            ),
            None => "TensorFlow is not installed".to_owned(),
        };
        Err(Error::new(Code::FailedPrecondition, message).with_hint("pip install tensorflow-cpu"))
    }

    pub fn is_built_for_gpus(&self) -> bool {
        self.runs_on_gpus("MatMul")
    }

    /// Asked of its list of kernels, which touches no GPU.
    pub fn runs_on_gpus(&self, op: &str) -> bool {
        /// A `KernelDef`'s `device_type`, encoded. The second serves any device.
        const DEVICES: [&[u8]; 2] = [b"\x12\x03GPU", b"\x12\x07DEFAULT"];
        let kernels = self.kernels_of(op.as_bytes());
        DEVICES.iter().any(|&device| kernels.windows(device.len()).any(|field| field == device))
    }

    /// A serialised `KernelList`, which is empty if there is no such op.
    pub(super) fn kernels_of(&self, op: &[u8]) -> Vec<u8> {
        let Ok(op) = CString::new(op) else { return Vec::new() };
        // SAFETY: the name outlives the call, and the buffer, null on failure, is read before it is deleted.
        let found = self.checked(|status| unsafe {
            let list = (self.TF_GetRegisteredKernelsForOp)(op.as_ptr(), status);
            let kernels = list.as_ref().map_or(&[][..], Buffer::bytes).to_vec();
            (self.TF_DeleteBuffer)(list);
            kernels
        });
        found.unwrap_or_default()
    }

    pub fn version(&self) -> String {
        // SAFETY: the result is a static C string.
        unsafe { CStr::from_ptr((self.TF_Version)()) }.to_string_lossy().into_owned()
    }

    /// Registers a library's ops and kernels. Doing so twice is harmless.
    pub fn load_ops(&self, path: &Path) -> Result<()> {
        let name = c_string(path.as_os_str().as_bytes())?;
        // SAFETY: `name` outlives the call; deleting the handle leaves the library loaded.
        self.checked(|status| unsafe {
            (self.TF_DeleteLibraryHandle)((self.TF_LoadLibrary)(name.as_ptr(), status));
        })
        .map_err(|error| {
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let cause = error.message().replace(&*path.to_string_lossy(), &file);
            Error::new(error.code(), format!("cannot load the op library '{file}': {cause}"))
                .with_hint(format!("it must exist, and be built against TensorFlow {}", self.version()))
        })
    }

    /// The serialised `OpList` of every op registered so far.
    pub fn op_list(&self) -> Vec<u8> {
        // SAFETY: the buffer is ours, and is copied before it is deleted.
        unsafe {
            let buffer = (self.TF_GetAllOpList)();
            let bytes = (*buffer).bytes().to_vec();
            (self.TF_DeleteBuffer)(buffer);
            bytes
        }
    }

    /// Gives `call` a fresh `TF_Status`, and turns a failure left in it into an error.
    pub(super) fn checked<T>(&self, call: impl FnOnce(Handle) -> T) -> Result<T> {
        // SAFETY: the status lives from here to its deletion, and its message is copied before that.
        unsafe {
            let status = (self.TF_NewStatus)();
            let value = call(status);
            let result = match (self.TF_GetCode)(status) {
                0 => Ok(value),
                number => {
                    Err(Error::new(code(number), CStr::from_ptr((self.TF_Message)(status)).to_string_lossy()))
                }
            };
            (self.TF_DeleteStatus)(status);
            result
        }
    }
}

pub(super) fn c_string(text: &[u8]) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("a name given to TensorFlow holds a NUL character"))
}

/// TensorFlow's codes are gRPC's.
fn code(number: c_int) -> Code {
    number.try_into().ok().and_then(Code::from_number).unwrap_or(Code::Unknown)
}
