//! Copies tensors into TensorFlow's memory and out of it.
//!
//! Its kernels need 64-byte alignment, which a request's buffer seldom has, and a graph may keep
//! what it is fed or go on to change what it returned. A copy settles all three. Only
//! memory on a GPU and the text of strings are lent, and only to a graph that keeps no state.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use infermux_model::{Code, Error, Result};
use infermux_system::memory;
use infermux_tensor::{DataType as Ours, MAX_RANK, Shape, Tensor, strings};
use infermux_wire::tensorflow::DataType;

use super::api::{Api, Handle};

/// The size of a `TF_TString`.
pub const STRING_SIZE: usize = 24;

/// Gives a `TF_TString` its text.
type Assign = unsafe extern "C" fn(Handle, *const u8, usize);

/// Owns `TF_Tensor`s, some of which may be null.
pub(super) struct Tensors {
    api: &'static Api,
    pub handles: Vec<Handle>,
    /// What the views among their strings point into.
    lent_texts: Vec<Vec<u8>>,
}

// SAFETY: a tensor's memory is counted atomically, and nothing changes it through a shared handle.
unsafe impl Send for Tensors {}
// SAFETY: as above.
unsafe impl Sync for Tensors {}

impl Tensors {
    pub fn nulls(api: &'static Api, count: usize) -> Self {
        Self { api, handles: vec![ptr::null_mut(); count], lent_texts: Vec::new() }
    }

    /// Puts a copy of `tensor` at `index`, which must be null so far.
    pub fn write(&mut self, index: usize, tensor: &Tensor, dtype: DataType) -> Result<()> {
        if tensor.datatype() == Ours::Bytes {
            charge(tensor.byte_size())?;
        }
        self.put(index, tensor, dtype, |this, dims| match tensor.datatype() {
            Ours::Bytes => this.new_strings(tensor.strings(), dims, this.api.TF_StringCopy),
            _ => this.new_numbers(tensor.data(), dims, dtype),
        })
    }

    /// The same with each string a view into one buffer. TensorFlow cannot be refused the memory for a
    /// string's text, but an op that repeats a view repeats no text.
    ///
    /// # Safety
    /// Nothing reads these strings, or TensorFlow's copies of them, once `self` is dropped.
    pub unsafe fn lend_strings(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        charge(tensor.byte_size())?;
        // Some ops, such as `StringLower` for UTF-8, ignore a string's length and read up to a zero byte.
        let mut terminated = Vec::with_capacity(tensor.byte_size());
        for text in tensor.strings() {
            terminated.extend_from_slice(text);
            terminated.push(0);
        }
        let mut rest = &terminated[..];
        let views = tensor.strings().map(move |text| {
            let (view, after) = rest.split_at(text.len());
            rest = &after[1..];
            view
        });
        let outcome = self.put(index, tensor, DataType::DtString, |this, dims| {
            this.new_strings(views, dims, this.api.TF_StringAssignView)
        });
        self.lent_texts.push(terminated);
        outcome
    }

    /// The same without a copy. TensorFlow computes in place only in memory that it allocated.
    ///
    /// # Safety
    /// `tensor` holds numbers, and lies at `address`. That is a multiple of 64, or else TensorFlow
    /// would copy from it as if it were the host's.
    pub unsafe fn lend(
        &mut self,
        index: usize,
        tensor: &Tensor,
        dtype: DataType,
        address: u64,
    ) -> Result<()> {
        self.put(index, tensor, dtype, |this, dims| {
            let (data, rank, size) = (address as *mut c_void, dims.len() as c_int, tensor.byte_size());
            let owner = Box::into_raw(Box::new(tensor.clone())).cast();
            // SAFETY: `owner` keeps the memory until TensorFlow calls `release`, which it does once.
            unsafe {
                (this.api.TF_NewTensor)(dtype as c_int, dims.as_ptr(), rank, data, size, release, owner)
            }
        })
    }

    fn put(
        &mut self,
        index: usize,
        tensor: &Tensor,
        dtype: DataType,
        create: impl FnOnce(&Self, &[i64]) -> Handle,
    ) -> Result<()> {
        if dtype.layout() != Some(tensor.datatype()) {
            let (given, wanted) = (DataType::of(tensor.datatype()).as_str_name(), dtype.as_str_name());
            return Err(Error::invalid(format!("a {given} tensor cannot feed an input of type {wanted}")));
        }
        let mut dims = [0; MAX_RANK];
        dims.iter_mut().zip(tensor.shape()).for_each(|(dim, &size)| *dim = size as i64);
        let handle = create(self, &dims[..tensor.shape().len()]);
        self.handles[index] = handle;
        if handle.is_null() {
            return Err(Error::new(Code::ResourceExhausted, "TensorFlow has no memory for an input"));
        }
        Ok(())
    }

    fn new_numbers(&self, data: &[u8], dims: &[i64], dtype: DataType) -> Handle {
        let api = self.api;
        // SAFETY: a `Tensor`'s buffer fits its shape, and the new tensor has room for as much.
        unsafe {
            let handle =
                (api.TF_AllocateTensor)(dtype as c_int, dims.as_ptr(), dims.len() as c_int, data.len());
            if handle.is_null() || data.is_empty() {
                return handle;
            }
            let target = (api.TF_TensorData)(handle);
            if target.is_null() {
                (api.TF_DeleteTensor)(handle);
                return ptr::null_mut();
            }
            ptr::copy_nonoverlapping(data.as_ptr(), target.cast(), data.len());
            handle
        }
    }

    /// `TF_AllocateTensor` would never free the strings' own buffers, so the array is ours. `texts` are
    /// those of a tensor of the shape `dims`.
    fn new_strings<'a>(&self, texts: impl Iterator<Item = &'a [u8]>, dims: &[i64], assign: Assign) -> Handle {
        let api = self.api;
        let size = dims.iter().fold(STRING_SIZE, |size, &dim| size.saturating_mul(dim as usize));
        if !memory::charge(size) {
            return ptr::null_mut();
        }
        // SAFETY: the array has one slot for each string, and all are initialised before TensorFlow
        // takes it. It calls `free_strings` once, when the last reference has gone.
        unsafe {
            let array = libc::aligned_alloc(64, size.max(1).next_multiple_of(64));
            if array.is_null() {
                return array;
            }
            for (index, text) in texts.enumerate() {
                let slot = array.byte_add(index * STRING_SIZE);
                (api.TF_StringInit)(slot);
                assign(slot, text.as_ptr(), text.len());
            }
            let (dtype, rank) = (DataType::DtString as c_int, dims.len() as c_int);
            let context = ptr::from_ref(api).cast_mut().cast();
            (api.TF_NewTensor)(dtype, dims.as_ptr(), rank, array, size, free_strings, context)
        }
    }

    /// The datatype, the shape and the elements, which may be on a GPU.
    pub fn describe(&self, index: usize) -> Result<(DataType, Shape, *const [u8])> {
        let (api, handle) = (self.api, self.handles[index]);
        if handle.is_null() {
            return Err(no_value());
        }
        // SAFETY: the tensor is live.
        unsafe {
            let shape = (0..(api.TF_NumDims)(handle)).map(|axis| (api.TF_Dim)(handle, axis) as usize);
            let data = match (api.TF_TensorByteSize)(handle) {
                0 => ptr::from_ref::<[u8]>(&[]),
                size => ptr::slice_from_raw_parts((api.TF_TensorData)(handle).cast::<u8>(), size),
            };
            Ok((DataType::dereferenced((api.TF_TensorType)(handle)), shape.collect(), data))
        }
    }

    /// # Safety
    /// `slot` is an element of one of these tensors, and that holds strings.
    pub unsafe fn text(&self, slot: &[u8]) -> &[u8] {
        let slot = slot.as_ptr().cast();
        // SAFETY: it is a `TF_TString`, which lives as long as its tensor.
        unsafe {
            match (self.api.TF_StringGetSize)(slot) {
                0 => &[],
                size => slice::from_raw_parts((self.api.TF_StringGetDataPointer)(slot), size),
            }
        }
    }

    /// A copy of a tensor that is on the host, or empty.
    pub fn read(&self, index: usize) -> Result<Tensor> {
        let (dtype, shape, data) = self.describe(index)?;
        // SAFETY: the elements live as long as the tensor.
        let data = unsafe { &*data };
        let tensor = match dtype.layout() {
            Some(Ours::Bytes) => {
                // SAFETY: these are its elements.
                let mut texts = data.chunks_exact(STRING_SIZE).map(|slot| unsafe { self.text(slot) });
                let size = strings::encoded_size(texts.len(), texts.clone().map(<[u8]>::len).sum());
                charge(size)?;
                let mut encoded = Vec::with_capacity(size);
                let pushed = texts.try_for_each(|text| strings::push(&mut encoded, text));
                pushed.and_then(|()| Tensor::new(Ours::Bytes, &shape, encoded))
            }
            Some(datatype) => charge(data.len()).map(|()| Tensor::new(datatype, &shape, data.to_vec()))?,
            None => return Err(Error::internal(format!("an output has type {}", dtype.as_str_name()))),
        };
        tensor.map_err(|error| Error::internal(format!("an output cannot be returned: {error}")))
    }
}

impl Drop for Tensors {
    fn drop(&mut self) {
        // SAFETY: each is ours or null, which `TF_DeleteTensor` allows.
        self.handles.iter().for_each(|&handle| unsafe { (self.api.TF_DeleteTensor)(handle) });
    }
}

unsafe extern "C" fn free_strings(array: *mut c_void, size: usize, api: *mut c_void) {
    // SAFETY: these are the arguments that `new_strings` gave to `TF_NewTensor`.
    unsafe {
        let api = &*api.cast::<Api>();
        (0..size).step_by(STRING_SIZE).for_each(|offset| (api.TF_StringDealloc)(array.byte_add(offset)));
        libc::free(array);
    }
}

unsafe extern "C" fn release(_data: *mut c_void, _size: usize, owner: *mut c_void) {
    // SAFETY: this is the box that `lend` gave to `TF_NewTensor`.
    drop(unsafe { Box::from_raw(owner.cast::<Tensor>()) });
}

/// Counts a copy that is about to be made.
fn charge(bytes: usize) -> Result<()> {
    if memory::charge(bytes) { Ok(()) } else { Err(Error::internal("no room to copy a tensor")) }
}

pub(super) fn no_value() -> Error {
    Error::internal("TensorFlow returned no value for an output")
}
