//! Reserves an op's [working memory](crate::working) before its kernel runs on the CPU.
//!
//! Kernels are built without exceptions, so what they take from the heap cannot be refused once they have
//! begun. But each is started by one virtual function of its device, and that is redirected here.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{ptr, slice};

use infermux_model::Code;
use infermux_system::interpose;
use infermux_tensor::Shape;
use infermux_wire::tensorflow::DataType;
use libloading::os::unix::Library;

use super::allocator::METER;
use super::api::{Api, Handle, functions};
use super::kernels::StringView;
use super::tensor::{STRING_SIZE, Tensors};
use crate::working::{self, Need};

const COMPUTE: &std::ffi::CStr =
    c"_ZN10tensorflow16ThreadPoolDevice7ComputeEPNS_8OpKernelEPNS_15OpKernelContextE";
const ONLY_TENSORS: &str = "with this TensorFlow, only the tensors of its ops are kept to the memory limit; \
    use the one from `pip install tensorflow-cpu`";
/// What a kernel may take before the meter hears of it.
const UNASKED: usize = 64 << 10;
/// More words than lie before an `OpKernel`'s views of its name and its op.
const KERNEL_WORDS: usize = 40;

/// `AttrSlice`, with room to spare.
type Attributes = [usize; 8];

/// `std::string_view`, as libstdc++ has it.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(super) struct View(usize, *const u8);

functions! {
    ComputeApi:
    compute(Handle, Handle, Handle) = COMPUTE.to_str().unwrap_or_default();
    attributes(*mut Attributes, Handle) = "_ZN10tensorflow9AttrSliceC1ERKNS_7NodeDefE";
    text(*const Attributes, View) -> *const [usize; 2] =
        "_ZN10tensorflow17GetNodeAttrStringB5cxx11ERKNS_9AttrSliceESt17basic_string_viewIcSt11char_traitsIcEE";
    flag(*const Attributes, View, *mut bool) -> bool =
        "_ZN10tensorflow14TryGetNodeAttrERKNS_9AttrSliceESt17basic_string_viewIcSt11char_traitsIcEEPb";
    number(*const Attributes, View, *mut i32) -> bool =
        "_ZN10tensorflow14TryGetNodeAttrERKNS_9AttrSliceESt17basic_string_viewIcSt11char_traitsIcEEPi";
    numbers(*const Attributes, View, *mut [*mut i32; 3]) -> bool =
        "_ZN10tensorflow14TryGetNodeAttrERKNS_9AttrSliceESt17basic_string_viewIcSt11char_traitsIcEEPSt6vectorIiSaIiEE";
    TF_GetOpKernelName(Handle) -> StringView;
    TF_StepId(Handle) -> i64;
    TF_NumInputs(Handle) -> c_int;
    TF_NumOutputs(Handle) -> c_int;
    TF_ExpectedOutputDataType(Handle, c_int) -> c_int;
    TF_IsRefInput(Handle, c_int, Handle) -> bool;
    TF_GetInput(Handle, c_int, *mut Handle, Handle);
    TF_SetStatus(Handle, c_int, *const c_char);
    TF_OpKernelContext_Failure(Handle, Handle);
}

static APIS: OnceLock<(&Api, ComputeApi)> = OnceLock::new();

/// The kernel on this thread.
struct Running {
    /// Null between kernels.
    context: Cell<Handle>,
    need: Cell<Need>,
    taken: Cell<usize>,
    charged: Cell<usize>,
}

thread_local! {
    static RUNNING: Running = const {
        Running { context: Cell::new(ptr::null_mut()), need: Cell::new(Need::NONE), taken: Cell::new(0), charged: Cell::new(0) }
    };
}

/// Called once, before any run.
pub(super) fn install(api: &'static Api) {
    let is_found = ComputeApi::look_up(api.library).is_ok_and(|own| APIS.set((api, own)).is_ok());
    // SAFETY: the replacement calls the original, which has been stored by then, or fails the kernel.
    let redirect = || unsafe { interpose::redirect("libtensorflow", &[(COMPUTE, compute as *const c_void)]) };
    if !(is_found && redirect() > 0) && cfg!(target_os = "linux") {
        tracing::warn!("{ONLY_TENSORS}");
    }
}

/// TensorFlow's number for the run whose kernel is on this thread.
pub(super) fn step() -> Option<i64> {
    let context = Some(RUNNING.with(|it| it.context.get())).filter(|it| !it.is_null())?;
    // SAFETY: the kernel is running.
    Some(unsafe { (APIS.get()?.1.TF_StepId)(context) })
}

/// Before a tensor is allocated. A kernel learns only on the way how many strings it will make.
pub(super) fn admit_tensor(size: usize) -> bool {
    RUNNING.with(|it| it.take((size / STRING_SIZE).saturating_mul(it.need.get().per_string)))
}

/// Before `malloc` and its kin.
pub(super) fn admit_buffer(size: usize) -> bool {
    RUNNING.with(|it| !it.need.get().checks_malloc || it.take(size))
}

impl Running {
    fn take(&self, bytes: usize) -> bool {
        let taken = self.taken.get().saturating_add(bytes);
        let owed = taken - self.charged.get();
        if owed > UNASKED {
            if !METER.charge(step(), self.context.get().addr(), owed) {
                return false;
            }
            self.charged.set(taken);
        }
        self.taken.set(taken);
        true
    }
}

unsafe extern "C" fn compute(device: Handle, kernel: Handle, context: Handle) {
    let Some((api, own)) = APIS.get() else { return };
    let op = Op { api, own, kernel, context, inputs: OnceCell::new() };
    let need = working::need(&op);
    // While its inputs are held, the kernel could not compute in their place.
    drop(op);
    // SAFETY: these are the arguments of the original. The message and then the status are copied.
    RUNNING.with(|it| unsafe {
        // A kernel may run a function's kernels on its own thread.
        let outer = (it.context.replace(context), it.need.replace(need), it.taken.take(), it.charged.take());
        if it.take(need.at_once) {
            (own.compute)(device, kernel, context);
        } else {
            let _ = api.checked(|status| {
                (own.TF_SetStatus)(status, Code::ResourceExhausted as c_int, c"no room for an op".as_ptr());
                (own.TF_OpKernelContext_Failure)(context, status);
            });
        }
        if it.charged.get() > 0 {
            METER.refund(context.addr(), true);
        }
        it.context.set(outer.0);
        it.need.set(outer.1);
        it.taken.set(outer.2);
        it.charged.set(outer.3);
    })
}

/// A kernel that is about to run.
pub struct Op {
    api: &'static Api,
    own: &'static ComputeApi,
    kernel: Handle,
    context: Handle,
    inputs: OnceCell<Tensors>,
}

/// One that is absent is taken as empty.
pub struct Input<'a> {
    pub dtype: DataType,
    pub shape: Shape,
    data: &'a [u8],
    tensors: &'a Tensors,
}

impl Op {
    /// The C API gives only the node's name. The kernel keeps a view of that, and then one of its op's.
    pub fn name(&self) -> &[u8] {
        static PLACE: OnceLock<Option<usize>> = OnceLock::new();
        let view = |word| self.kernel.wrapping_byte_add(word * size_of::<usize>()).cast::<View>();
        // SAFETY: the search ends within the kernel, and the views last as long as it does.
        unsafe {
            let place = PLACE.get_or_init(|| {
                let StringView(start, length) = (self.own.TF_GetOpKernelName)(self.context);
                (0..KERNEL_WORDS).find(|&word| *view(word) == View(length, start)).or_else(|| {
                    tracing::warn!("{ONLY_TENSORS}");
                    None
                })
            });
            place.map_or(&[], |word| slice::from_raw_parts((*view(word + 2)).1, (*view(word + 2)).0))
        }
    }

    pub fn step(&self) -> i64 {
        // SAFETY: the context is live.
        unsafe { (self.own.TF_StepId)(self.context) }
    }

    pub fn outputs(&self) -> impl Iterator<Item = DataType> {
        let (own, context) = (self.own, self.context);
        // SAFETY: the context is live, and has so many outputs.
        let types = unsafe {
            (0..(own.TF_NumOutputs)(context)).map(move |at| (own.TF_ExpectedOutputDataType)(context, at))
        };
        types.map(DataType::dereferenced)
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        (0..self.tensors().handles.len()).map(|index| self.input(index))
    }

    pub fn input(&self, index: usize) -> Input<'_> {
        let tensors = self.tensors();
        let found = (index < tensors.handles.len()).then(|| tensors.describe(index).ok()).flatten();
        let (dtype, shape, data) = found.unwrap_or((DataType::DtInvalid, [0].into_iter().collect(), &[][..]));
        // SAFETY: the tensor is on the host, and `tensors` holds it.
        Input { dtype, shape, data: unsafe { &*data }, tensors }
    }

    fn tensors(&self) -> &Tensors {
        let (own, context) = (self.own, self.context);
        // SAFETY: the context has so many inputs, and those that are read are not references.
        self.inputs.get_or_init(|| unsafe {
            let mut inputs = Tensors::nulls(self.api, (own.TF_NumInputs)(context) as usize);
            let _ = self.api.checked(|status| {
                for (index, slot) in (0..).zip(&mut inputs.handles) {
                    if !(own.TF_IsRefInput)(context, index, status) {
                        (own.TF_GetInput)(context, index, slot, status);
                    }
                }
            });
            inputs
        })
    }

    /// Empty if the node has no such attribute.
    pub fn text(&self, name: &str) -> &[u8] {
        // SAFETY: a `std::string` starts with its address and its length. This one lasts as long as the kernel.
        self.attribute(name, |all, name| unsafe {
            let [start, length] = *(self.own.text)(all, name);
            slice::from_raw_parts(start as *const u8, length)
        })
    }

    pub fn flag(&self, name: &str) -> bool {
        let mut flag = false;
        // SAFETY: it stores only a `bool`.
        self.attribute(name, |all, name| unsafe { (self.own.flag)(all, name, &mut flag) });
        flag
    }

    /// An attribute's number, or the sum of its numbers. One that is negative or absent counts as 0.
    pub fn number(&self, name: &str) -> usize {
        let (mut number, mut list) = (0, [ptr::null_mut(); 3]);
        // SAFETY: a `std::vector` starts with its two ends, is empty if they are null, and is the heap's.
        self.attribute(name, |all, name| unsafe {
            if !(self.own.number)(all, name, &mut number)
                && (self.own.numbers)(all, name, &mut list)
                && !list[0].is_null()
            {
                let numbers = slice::from_raw_parts(list[0], list[1].offset_from_unsigned(list[0]));
                number = numbers.iter().fold(0, |sum: i32, &it| sum.saturating_add(it));
                libc::free(list[0].cast());
            }
        });
        number.max(0) as usize
    }

    fn attribute<T>(&self, name: &str, read: impl FnOnce(*const Attributes, View) -> T) -> T {
        let mut all = Attributes::default();
        // SAFETY: a kernel's second word points to its `NodeProperties`, whose `NodeDef` is at their second.
        unsafe {
            (self.own.attributes)(
                &mut all,
                (*self.kernel.cast::<Handle>().add(1)).byte_add(size_of::<usize>()),
            )
        };
        read(&all, View(name.len(), name.as_ptr()))
    }
}

impl<'a> Input<'a> {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// None unless it holds strings.
    pub fn texts(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (tensors, data) = (self.tensors, if self.dtype == DataType::DtString { self.data } else { &[] });
        // SAFETY: these are its elements.
        data.chunks_exact(STRING_SIZE).map(move |slot| unsafe { tensors.text(slot) })
    }

    pub fn text(&self, index: usize) -> &'a [u8] {
        let slot =
            self.data.chunks_exact(STRING_SIZE).nth(index).filter(|_| self.dtype == DataType::DtString);
        // SAFETY: it is one of its elements.
        slot.map_or(&[], |slot| unsafe { self.tensors.text(slot) })
    }

    /// None unless it holds INT32 or INT64.
    pub fn integers(&self) -> impl Iterator<Item = i64> + use<'a> {
        let of = |dtype| if self.dtype == dtype { self.data } else { &[] };
        let narrow = of(DataType::DtInt32).as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it).into());
        narrow.chain(of(DataType::DtInt64).as_chunks().0.iter().map(|&it| i64::from_ne_bytes(it)))
    }
}
