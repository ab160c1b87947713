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
use super::layout::Layout;
use super::tensor::{STRING_SIZE, Tensors};
use crate::working::{self, Need};

const COMPUTE: &std::ffi::CStr =
    c"_ZN10tensorflow16ThreadPoolDevice7ComputeEPNS_8OpKernelEPNS_15OpKernelContextE";
const NODE_TABLE: &str = "_ZTVN10tensorflow7NodeDefE";
/// What a kernel may take before the meter hears of it.
const UNASKED: usize = 64 << 10;

/// `AttrSlice`, with room to spare.
type Attributes = [usize; 8];

/// `std::string_view`, as libstdc++ has it.
#[repr(C)]
#[derive(Clone, Copy)]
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
    find(*const Attributes, View) -> Handle =
        "_ZNK10tensorflow9AttrSlice4FindESt17basic_string_viewIcSt11char_traitsIcEE";
    encoded_size(Handle) -> usize = "_ZNK10tensorflow9AttrValue12ByteSizeLongEv";
    encode(Handle, *mut u8, c_int) -> bool = "_ZNK6google8protobuf11MessageLite16SerializeToArrayEPvi";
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
    /// It was given a tensor for which there was no room.
    is_over: Cell<bool>,
}

thread_local! {
    static RUNNING: Running = const {
        Running { context: Cell::new(ptr::null_mut()), need: Cell::new(Need::NONE), taken: Cell::new(0), charged: Cell::new(0), is_over: Cell::new(false) }
    };
}

/// Called once, before any run.
pub(super) fn install(api: &'static Api) {
    let is_found = ComputeApi::look_up(api.library).is_ok_and(|own| APIS.set((api, own)).is_ok());
    // SAFETY: the replacement calls the original, which has been stored by then, or fails the kernel.
    let redirect = || unsafe { interpose::redirect("libtensorflow", &[(COMPUTE, compute as *const c_void)]) };
    if !(is_found && redirect() > 0) && cfg!(target_os = "linux") {
        warn_of_tensors_only(api);
    }
}

fn warn_of_tensors_only(api: &Api) {
    tracing::warn!(
        "this build of TensorFlow {} is not made as expected, so its tensors are kept to the memory limit, and what \
         its ops take beside them is not; use `pip install 'tensorflow-cpu==2.22.*'`",
        api.version()
    );
}

/// `None` if this TensorFlow's kernels cannot be read.
///
/// # Safety
/// `context` is that of `kernel`, which is about to run.
unsafe fn layout(api: &Api, own: &ComputeApi, kernel: Handle, context: Handle) -> Option<Layout> {
    static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();
    // SAFETY: the name lasts as long as the kernel, and only the table's address is taken.
    let find = || unsafe {
        let StringView(start, length) = (own.TF_GetOpKernelName)(context);
        let (name, table) =
            (ptr::slice_from_raw_parts(start, length).as_ref()?, api.library.get::<Handle>(NODE_TABLE).ok()?);
        Layout::find(kernel.addr(), name, (*table).addr(), |op| !api.kernels_of(op).is_empty())
    };
    *LAYOUT.get_or_init(|| {
        let layout = find();
        if layout.is_none() {
            warn_of_tensors_only(api);
        }
        layout
    })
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

/// Whether the tensors of this thread's kernel are reserved already.
pub(super) fn covers_tensors() -> bool {
    RUNNING.with(|it| it.need.get().covers_tensors)
}

/// Fails this thread's kernel once it has ended.
pub(super) fn fail_afterwards() {
    RUNNING.with(|it| it.is_over.set(!it.context.get().is_null()));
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
    // SAFETY: TensorFlow is starting the kernel.
    let layout = unsafe { layout(api, own, kernel, context) };
    // The op is dropped at once: while its inputs are held, the kernel could not compute in their place.
    let need = layout.map_or(Need::NONE, |layout| {
        working::need(&Op { api, own, layout, kernel, context, inputs: OnceCell::new() })
    });
    // SAFETY: these are the arguments of the original. The message and then the status are copied.
    RUNNING.with(|it| unsafe {
        // A kernel may run a function's kernels on its own thread.
        let outer = (
            it.context.replace(context),
            it.need.replace(need),
            it.taken.take(),
            it.charged.take(),
            it.is_over.take(),
        );
        let is_admitted = it.take(need.at_once);
        if is_admitted {
            (own.compute)(device, kernel, context);
        }
        if it.is_over.replace(outer.4) || !is_admitted {
            let _ = api.checked(|status| {
                (own.TF_SetStatus)(status, Code::ResourceExhausted as c_int, c"no room for an op".as_ptr());
                (own.TF_OpKernelContext_Failure)(context, status);
            });
        }
        if it.charged.get() > 0 {
            METER.refund(context.addr(), !need.is_temporary, || ());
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
    layout: Layout,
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
    /// The op's, and not the node's.
    pub fn name(&self) -> &[u8] {
        // SAFETY: the kernel outlives `self`.
        unsafe { self.layout.op(self.kernel) }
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
        self.signed(name).max(0) as usize
    }

    pub fn signed(&self, name: &str) -> i64 {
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
        number.into()
    }

    /// An attribute's serialised `AttrValue`. Empty if the node has no such attribute.
    pub fn encoded(&self, name: &str) -> Vec<u8> {
        // SAFETY: the value lasts as long as the kernel, and the call writes no more than it is told.
        self.attribute(name, |all, name| unsafe {
            let value = (self.own.find)(all, name);
            let mut bytes = vec![0; if value.is_null() { 0 } else { (self.own.encoded_size)(value) }];
            if !bytes.is_empty() && !(self.own.encode)(value, bytes.as_mut_ptr(), bytes.len() as c_int) {
                bytes.clear();
            }
            bytes
        })
    }

    fn attribute<T>(&self, name: &str, read: impl FnOnce(*const Attributes, View) -> T) -> T {
        let mut all = Attributes::default();
        // SAFETY: the slice has room, and the node lasts as long as the kernel.
        unsafe { (self.own.attributes)(&mut all, self.layout.node(self.kernel)) };
        read(&all, View(name.len(), name.as_ptr()))
    }
}

impl<'a> Input<'a> {
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn byte_size(&self) -> usize {
        self.data.len()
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

    pub fn integer(&self, index: usize) -> Option<i64> {
        match self.dtype {
            DataType::DtInt16 => self.data.as_chunks().0.get(index).map(|&it| i16::from_ne_bytes(it).into()),
            DataType::DtInt32 => self.data.as_chunks().0.get(index).map(|&it| i32::from_ne_bytes(it).into()),
            DataType::DtInt64 => self.data.as_chunks().0.get(index).map(|&it| i64::from_ne_bytes(it)),
            _ => None,
        }
    }

    /// None unless it holds INT32 or INT64.
    pub fn integers(&self) -> impl Iterator<Item = i64> + use<'a> {
        let of = |dtype| if self.dtype == dtype { self.data } else { &[] };
        let narrow = of(DataType::DtInt32).as_chunks().0.iter().map(|&it| i32::from_ne_bytes(it).into());
        narrow.chain(of(DataType::DtInt64).as_chunks().0.iter().map(|&it| i64::from_ne_bytes(it)))
    }
}
