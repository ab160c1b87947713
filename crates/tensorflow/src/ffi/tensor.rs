//! Copies tensors into TensorFlow's memory and out of it.
//!
//! Its kernels need 64-byte alignment, which a request's buffer seldom has, and a graph may keep
//! what it is fed or go on to change what it returned. A copy settles all three.

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use infermux_core::{Code, Error, Result};
use infermux_tensor::{DataType as Ours, MAX_RANK, Shape, Tensor};
use infermux_wire::tensorflow::DataType;

use super::api::{Api, Handle};

/// The size of a `TF_TString`.
const STRING_SIZE: usize = 24;

/// Owns `TF_Tensor`s, some of which may be null.
pub(super) struct Tensors {
    api: &'static Api,
    pub handles: Vec<Handle>,
}

impl Tensors {
    pub fn nulls(api: &'static Api, count: usize) -> Self {
        Self { api, handles: vec![ptr::null_mut(); count] }
    }

    /// Puts a copy of `tensor` at `index`, which must be null so far.
    pub fn write(&mut self, index: usize, tensor: &Tensor, dtype: DataType) -> Result<()> {
        if dtype.layout() != Some(tensor.datatype()) {
            let (given, wanted) = (DataType::of(tensor.datatype()).as_str_name(), dtype.as_str_name());
            return Err(Error::invalid(format!("a {given} tensor cannot feed an input of type {wanted}")));
        }
        let mut dims = [0; MAX_RANK];
        dims.iter_mut().zip(tensor.shape()).for_each(|(dim, &size)| *dim = size as i64);
        let dims = &dims[..tensor.shape().len()];
        let handle = match tensor.datatype() {
            Ours::Bytes => self.new_strings(tensor, dims),
            _ => self.new_numbers(tensor.data(), dims, dtype),
        };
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

    /// `TF_AllocateTensor` would never free the strings' own buffers, so the array is ours.
    fn new_strings(&self, tensor: &Tensor, dims: &[i64]) -> Handle {
        let api = self.api;
        let size = tensor.element_count() * STRING_SIZE;
        // SAFETY: the array has one slot for each string, and all are initialised before TensorFlow
        // takes it. It calls `free_strings` once, when the last reference has gone.
        unsafe {
            let array = libc::aligned_alloc(64, size.max(1).next_multiple_of(64));
            if array.is_null() {
                return array;
            }
            for (index, text) in tensor.strings().enumerate() {
                let slot = array.byte_add(index * STRING_SIZE);
                (api.TF_StringInit)(slot);
                (api.TF_StringCopy)(slot, text.as_ptr(), text.len());
            }
            let (dtype, rank) = (DataType::DtString as c_int, dims.len() as c_int);
            let context = ptr::from_ref(api).cast_mut().cast();
            (api.TF_NewTensor)(dtype, dims.as_ptr(), rank, array, size, free_strings, context)
        }
    }

    pub fn read(&self, index: usize) -> Result<Tensor> {
        let (api, handle) = (self.api, self.handles[index]);
        if handle.is_null() {
            return Err(Error::internal("TensorFlow returned no value for an output"));
        }
        // SAFETY: the tensor is live, and its data is `TF_TensorByteSize` bytes long.
        let (dtype, shape, data) = unsafe {
            let shape = (0..(api.TF_NumDims)(handle)).map(|axis| (api.TF_Dim)(handle, axis) as usize);
            let data = match (api.TF_TensorByteSize)(handle) {
                0 => &[],
                size => slice::from_raw_parts((api.TF_TensorData)(handle).cast::<u8>(), size),
            };
            (DataType::dereferenced((api.TF_TensorType)(handle)), shape.collect::<Shape>(), data)
        };
        let tensor = match dtype.layout() {
            Some(Ours::Bytes) => {
                let slots = data.chunks_exact(STRING_SIZE).map(|slot| slot.as_ptr().cast());
                // SAFETY: each slot of a string tensor is a `TF_TString` that lives as long as it.
                let texts = slots.map(|slot| unsafe {
                    match (api.TF_StringGetSize)(slot) {
                        0 => &[],
                        size => slice::from_raw_parts((api.TF_StringGetDataPointer)(slot), size),
                    }
                });
                Tensor::from_strings(&shape, texts)
            }
            Some(datatype) => Tensor::new(datatype, &shape, data.to_vec()),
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
