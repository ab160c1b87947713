//! Two ops of our own, through which a GPU's memory enters a session's graph and leaves it.
//!
//! A session can be fed and fetched only on the host, but a kernel sees tensors where they are. These
//! two launch nothing: they pass tensors between the graph and the [`Exchange`] whose ticket they are
//! fed. A session's run that succeeds has ended on the GPU, so what was kept is then whole.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{ptr, slice};

use infermux_model::{Error, Result};
use libloading::os::unix::Library;
use parking_lot::Mutex;

use super::api::{Api, Handle, c_string, functions};
use super::tensor::Tensors;

/// Gives the tensor that was left under its node's name. Like a feed's, its shape is unknown.
pub const LEND: &str = "InfermuxLend";
/// Leaves its second input under its node's name.
pub const KEEP: &str = "InfermuxKeep";

const INVALID_ARGUMENT: c_int = 3;

static KERNELS: OnceLock<Result<Kernels>> = OnceLock::new();
static EXCHANGES: Mutex<BTreeMap<i64, Shelf>> = Mutex::new(BTreeMap::new());

/// One tensor for each node.
type Shelf = BTreeMap<Vec<u8>, Arc<Tensors>>;
type Compute = unsafe extern "C" fn(*mut c_void, Handle);

/// `TF_StringView`.
#[repr(C)]
pub(super) struct StringView(pub *const u8, pub usize);

// Apart from `Api`, since a TensorFlow that is too old to have them all serves without.
functions! {
    KernelApi:
    TF_NewOpDefinitionBuilder(*const c_char) -> Handle;
    TF_OpDefinitionBuilderAddAttr(Handle, *const c_char);
    TF_OpDefinitionBuilderAddInput(Handle, *const c_char);
    TF_OpDefinitionBuilderAddOutput(Handle, *const c_char);
    TF_OpDefinitionBuilderSetIsStateful(Handle, bool);
    TF_OpDefinitionBuilderSetShapeInferenceFunction(Handle, unsafe extern "C" fn(Handle, Handle));
    TF_ShapeInferenceContextSetUnknownShape(Handle, Handle);
    TF_RegisterOpDefinition(Handle, Handle);
    TF_NewKernelBuilder(*const c_char, *const c_char, *const c_void, Compute, *const c_void) -> Handle;
    TF_KernelBuilder_HostMemory(Handle, *const c_char);
    TF_RegisterKernelBuilder(*const c_char, Handle, Handle);
    TF_GetOpKernelName(Handle) -> StringView;
    TF_GetInput(Handle, c_int, *mut Handle, Handle);
    TF_SetOutput(Handle, c_int, Handle, Handle);
    TF_SetStatus(Handle, c_int, *const c_char);
    TF_OpKernelContext_Failure(Handle, Handle);
}

pub struct Kernels {
    pub(super) api: &'static Api,
    own: KernelApi,
}

impl Kernels {
    /// Only the first call does anything.
    pub fn register(api: &'static Api) -> Result<&'static Self> {
        let registered = KERNELS.get_or_init(|| {
            let too_old =
                |_| Error::invalid(format!("TensorFlow {} lacks the C API for kernels", api.version()));
            let kernels = Self { api, own: KernelApi::look_up(api.library).map_err(too_old)? };
            kernels.define(LEND, kernels.own.TF_OpDefinitionBuilderAddOutput, lend)?;
            kernels.define(KEEP, kernels.own.TF_OpDefinitionBuilderAddInput, keep)?;
            Ok(kernels)
        });
        registered.as_ref().map_err(Error::clone)
    }

    fn define(
        &self,
        name: &str,
        add: unsafe extern "C" fn(Handle, *const c_char),
        compute: Compute,
    ) -> Result<()> {
        let (own, name) = (&self.own, c_string(name.as_bytes())?);
        // SAFETY: the builder copies its strings, and registering it hands it over.
        self.api.checked(|status| unsafe {
            let op = (own.TF_NewOpDefinitionBuilder)(name.as_ptr());
            (own.TF_OpDefinitionBuilderAddAttr)(op, c"dtype: type".as_ptr());
            // A placeholder has one.
            (own.TF_OpDefinitionBuilderAddAttr)(op, c"shape: shape = { unknown_rank: true }".as_ptr());
            (own.TF_OpDefinitionBuilderAddInput)(op, c"ticket: int64".as_ptr());
            add(op, c"value: dtype".as_ptr());
            // Or else the optimiser would merge nodes that look alike.
            (own.TF_OpDefinitionBuilderSetIsStateful)(op, true);
            (own.TF_OpDefinitionBuilderSetShapeInferenceFunction)(
                op,
                own.TF_ShapeInferenceContextSetUnknownShape,
            );
            (own.TF_RegisterOpDefinition)(op, status);
        })?;
        // With no kernel for the CPU, soft placement cannot move a node to where its tensor is not.
        // SAFETY: as above; a kernel may do without functions that create and delete it.
        self.api.checked(|status| unsafe {
            let kernel =
                (own.TF_NewKernelBuilder)(name.as_ptr(), c"GPU".as_ptr(), ptr::null(), compute, ptr::null());
            (own.TF_KernelBuilder_HostMemory)(kernel, c"ticket".as_ptr());
            (own.TF_RegisterKernelBuilder)(name.as_ptr(), kernel, status);
        })
    }

    /// # Safety
    /// `context` is that of a kernel which is running.
    unsafe fn input(&self, context: Handle, index: c_int) -> Result<Tensors> {
        let mut input = Tensors::nulls(self.api, 1);
        let slot = input.handles.as_mut_ptr();
        // SAFETY: as the caller promised. The tensor becomes ours, and shares the input's memory.
        self.api.checked(|status| unsafe { (self.own.TF_GetInput)(context, index, slot, status) })?;
        Ok(input)
    }
}

/// Gives `step` the shelf of the kernel's run and the name of its node. A failure fails the run.
///
/// # Safety
/// `context` is that of a kernel of ours which is running.
unsafe fn compute(context: Handle, step: impl FnOnce(&Kernels, &mut Shelf, &[u8]) -> Result<()>) {
    let Some(Ok(kernels)) = KERNELS.get() else { return };
    // SAFETY: as the caller promised. The ticket is on the host, and the name lives as long as the kernel.
    let outcome = unsafe { kernels.input(context, 0) }.and_then(|ticket| {
        let ticket = ticket.read(0)?.values::<i64>().and_then(|values| values.first().copied());
        // SAFETY: as above.
        let node = unsafe {
            let StringView(start, length) = (kernels.own.TF_GetOpKernelName)(context);
            slice::from_raw_parts(start, length)
        };
        let mut exchanges = EXCHANGES.lock();
        let shelf = ticket.and_then(|ticket| exchanges.get_mut(&ticket));
        step(kernels, shelf.ok_or_else(|| Error::internal("no run has this ticket"))?, node)
    });
    if let Err(error) = outcome {
        let message = c_string(error.message().as_bytes()).unwrap_or_default();
        // SAFETY: as the caller promised; the message and then the status are copied.
        let _ = kernels.api.checked(|status| unsafe {
            (kernels.own.TF_SetStatus)(status, INVALID_ARGUMENT, message.as_ptr());
            (kernels.own.TF_OpKernelContext_Failure)(context, status);
        });
    }
}

unsafe extern "C" fn lend(_kernel: *mut c_void, context: Handle) {
    // SAFETY: TensorFlow is running the kernel, and the output shares the memory of a live tensor.
    unsafe {
        compute(context, |kernels, shelf, node| {
            let tensor = shelf.get(node).ok_or_else(|| {
                let node = String::from_utf8_lossy(node);
                Error::invalid(format!("You must feed a value for placeholder tensor '{node}'"))
            })?;
            kernels.api.checked(|status| (kernels.own.TF_SetOutput)(context, 0, tensor.handles[0], status))
        });
    }
}

unsafe extern "C" fn keep(_kernel: *mut c_void, context: Handle) {
    // SAFETY: TensorFlow is running the kernel.
    unsafe {
        compute(context, |kernels, shelf, node| {
            shelf.insert(node.to_vec(), Arc::new(kernels.input(context, 1)?));
            Ok(())
        });
    }
}

/// What one run lends and keeps, held until this is dropped.
pub(super) struct Exchange {
    pub ticket: i64,
}

impl Exchange {
    pub fn open() -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let ticket = NEXT.fetch_add(1, Ordering::Relaxed);
        EXCHANGES.lock().insert(ticket, Shelf::new());
        Self { ticket }
    }

    pub fn lend(&self, node: &CStr, tensor: Tensors) {
        EXCHANGES.lock().entry(self.ticket).or_default().insert(node.to_bytes().to_vec(), Arc::new(tensor));
    }

    /// `None` if the node lay on a branch that was not taken.
    pub fn kept(&self, node: &CStr) -> Option<Arc<Tensors>> {
        EXCHANGES.lock().get(&self.ticket)?.get(node.to_bytes()).cloned()
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // Freeing memory may wait for the GPU, so it happens once the lock is released.
        let _shelf = EXCHANGES.lock().remove(&self.ticket);
    }
}
