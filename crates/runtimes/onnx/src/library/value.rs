//! Our tensors to ONNX Runtime's, and back, without a copy where that is safe and worth it.

use std::borrow::Cow;
use std::ffi::c_void;
use std::{ptr, slice};

use bytes::Bytes;
use infermux_system::memory;
use infermux_tensor::{DataType, MAX_RANK, Shape, Tensor, element_count, strings};
use ort::sys::{ONNXTensorElementDataType, OrtMemoryInfo, OrtValue};
use smallvec::SmallVec;

use super::Library;
use super::handle::{Failure, Handle};
use crate::graph::element_type;

/// A smaller output is copied, which is as quick.
const SMALLEST_SHARED: usize = 4096;

/// The size of a `std::string`.
const STRING_OVERHEAD: usize = 32;

pub struct Input<'a> {
    pub value: Handle<OrtValue>,
    /// The aligned copy that `value` points into, or else an empty borrow that stands for the tensor's.
    _memory: Cow<'a, [u64]>,
}

/// The buffer of an output, which keeps its allocator alive even past the session's end.
struct Output {
    _value: Handle<OrtValue>,
    start: *const u8,
    length: usize,
}

// SAFETY: the buffer belongs to the value, which is not tied to a thread and is never written again.
unsafe impl Send for Output {}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: these are the value's own elements, and it is held.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }
}

/// Counts a copy that is about to be made.
fn charge(bytes: usize) -> Result<(), Failure> {
    if memory::charge(bytes) { Ok(()) } else { Err(Failure { message: "no room to copy a tensor".into() }) }
}

fn describe(tensor: &Tensor) -> (SmallVec<[i64; 4]>, ONNXTensorElementDataType) {
    // SAFETY: the C enum is an `i32` with ONNX's numbering, and has every number up to 16.
    let kind: ONNXTensorElementDataType = unsafe { std::mem::transmute(element_type(tensor.datatype())) };
    (tensor.shape().iter().map(|&dim| dim as i64).collect(), kind)
}

impl Library {
    pub(super) fn input<'a>(&self, tensor: &'a Tensor) -> Result<Input<'a>, Failure> {
        let Some(size) = tensor.datatype().size() else {
            return Ok(Input { value: self.strings_in(tensor)?, _memory: Cow::Borrowed(&[]) });
        };
        let data = tensor.data();
        if data.len() != tensor.byte_size() {
            return Err(Failure { message: "an input cannot be had from the GPU".into() });
        }
        let (start, memory): (*const c_void, Cow<'a, [u64]>) = if data.as_ptr().addr().is_multiple_of(size) {
            (data.as_ptr().cast(), Cow::Borrowed(&[]))
        } else {
            charge(data.len())?;
            let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(data);
            (aligned.as_ptr().cast(), Cow::Owned(aligned))
        };
        // SAFETY: `start` is aligned, and has the tensor's bytes for as long as the `Input` lasts.
        Ok(Input { value: unsafe { self.lend(&self.host_memory, start, tensor)? }, _memory: memory })
    }

    /// # Safety
    /// The elements of `tensor` are at `start` in `memory`, aligned, for as long as the value is used.
    pub(super) unsafe fn lend(
        &self,
        memory: &Handle<OrtMemoryInfo>,
        start: *const c_void,
        tensor: &Tensor,
    ) -> Result<Handle<OrtValue>, Failure> {
        let (api, (shape, kind)) = (self.api, describe(tensor));
        // SAFETY: as the caller promised. The library copies the shape, and never writes to an input.
        unsafe {
            api.create(api.ReleaseValue, |out| {
                let create = api.CreateTensorWithDataAsOrtValue;
                create(
                    memory.get(),
                    start.cast_mut(),
                    tensor.byte_size(),
                    shape.as_ptr(),
                    shape.len(),
                    kind,
                    out,
                )
            })
        }
    }

    /// Fills each element through its own buffer, since the call that fills all stops at a zero byte.
    fn strings_in(&self, tensor: &Tensor) -> Result<Handle<OrtValue>, Failure> {
        let (api, (shape, kind)) = (self.api, describe(tensor));
        charge(tensor.byte_size() + tensor.element_count() * STRING_OVERHEAD)?;
        // SAFETY: the value is new and has as many elements as the tensor; each buffer was just
        // given the length that is copied into it.
        unsafe {
            let value = api.create(api.ReleaseValue, |out| {
                (api.CreateTensorAsOrtValue)(self.allocator.get(), shape.as_ptr(), shape.len(), kind, out)
            })?;
            for (index, text) in tensor.strings().enumerate() {
                let mut buffer = ptr::null_mut();
                api.check((api.GetResizedStringTensorElementBuffer)(
                    value.get(),
                    index,
                    text.len(),
                    &mut buffer,
                ))?;
                ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len());
            }
            Ok(value)
        }
    }

    /// `owns_buffer` says that the elements last as long as `value` does.
    pub(super) fn output(
        &self,
        value: Handle<OrtValue>,
        datatype: DataType,
        owns_buffer: bool,
    ) -> Result<Tensor, Failure> {
        let shape = self.shape_of(&value, datatype)?;
        let count = element_count(&shape)?;
        if count == 0 {
            return Ok(Tensor::new(datatype, &shape, Bytes::new())?);
        }
        let Some(size) = datatype.size() else { return self.strings_out(&value, &shape, count) };
        let mut start = ptr::null_mut();
        // SAFETY: the value is a tensor, since it has a shape.
        unsafe { self.api.check((self.api.GetTensorMutableData)(value.get(), &mut start))? };
        let buffer = Output { _value: value, start: start.cast_const().cast(), length: count * size };
        let data = match owns_buffer && buffer.length >= SMALLEST_SHARED {
            true => Bytes::from_owner(buffer),
            false => charge(buffer.length).map(|()| Bytes::copy_from_slice(buffer.as_ref()))?,
        };
        Ok(Tensor::new(datatype, &shape, data)?)
    }

    /// Also checks the datatype, on which the buffer's length depends.
    pub(super) fn shape_of(&self, value: &Handle<OrtValue>, datatype: DataType) -> Result<Shape, Failure> {
        let (api, mut kind, mut rank, mut dims) = (self.api, 0i32, 0, [0i64; MAX_RANK]);
        // SAFETY: the value is held, the type is an `i32`, and no more than `dims` holds is asked for.
        unsafe {
            let release = api.ReleaseTensorTypeAndShapeInfo;
            let info = api.create(release, |out| (api.GetTensorTypeAndShape)(value.get(), out))?;
            api.check((api.GetTensorElementType)(info.get(), (&raw mut kind).cast()))?;
            api.check((api.GetDimensionsCount)(info.get(), &mut rank))?;
            api.check((api.GetDimensions)(info.get(), dims.as_mut_ptr(), rank.min(MAX_RANK)))?;
        }
        match dims.get(..rank) {
            Some(dims) if kind == element_type(datatype) => {
                Ok(dims.iter().map(|&dim| dim as usize).collect())
            }
            _ => Err(Failure {
                message: format!("an output is not {datatype} of at most {MAX_RANK} dimensions"),
            }),
        }
    }

    fn strings_out(
        &self,
        value: &Handle<OrtValue>,
        shape: &[usize],
        count: usize,
    ) -> Result<Tensor, Failure> {
        let (api, mut length) = (self.api, 0);
        // SAFETY: the value is a tensor of strings.
        unsafe { api.check((api.GetStringTensorDataLength)(value.get(), &mut length))? };
        let (working, encoded) = (length + count * size_of::<usize>(), strings::encoded_size(count, length));
        charge(working + encoded)?;
        let (mut joined, mut starts) = (vec![0u8; length], vec![length; count + 1]);
        // SAFETY: it has `count` strings, and both buffers have at least the lengths given.
        unsafe {
            let buffer = joined.as_mut_ptr().cast();
            api.check((api.GetStringTensorContent)(value.get(), buffer, length, starts.as_mut_ptr(), count))?;
        }
        let mut data = Vec::with_capacity(encoded);
        starts.windows(2).try_for_each(|ends| strings::push(&mut data, &joined[ends[0]..ends[1]]))?;
        memory::refund(working);
        Ok(Tensor::new(DataType::Bytes, shape, data)?)
    }
}
