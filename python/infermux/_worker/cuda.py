"""A GPU, its streams and its memory, through CUDA's driver, so that a worker needs no package for them."""

from __future__ import annotations

import ctypes
import functools
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from .arrays import Array

# From cuda.h.
_OUT_OF_MEMORY = 2
_COMPUTE_CAPABILITY = 75, 76
_STREAM_NON_BLOCKING = 1
_IPC_LAZY_ENABLE_PEER_ACCESS = 1


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDeviceGetName": (c_char_p, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuInit": (c_uint,),
    "cuIpcCloseMemHandle": (c_uint64,),
    "cuIpcOpenMemHandle_v2": (POINTER(c_uint64), _IpcHandle, c_uint),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFreeHost": (c_void_p,),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostAlloc": (POINTER(c_void_p), c_size_t, c_uint),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuStreamCreate": (POINTER(c_void_p), c_uint),
    "cuStreamSynchronize": (c_void_p,),
}


class CudaError(Exception):
    pass


class OutOfMemory(CudaError):
    pass


class DeviceLost(Exception):
    """A kernel faulted. CUDA then fails every later call of this process."""


@functools.cache
def _function(name: str) -> Any:
    try:
        function = ctypes.CDLL("libcuda.so.1")[name]
    except (OSError, AttributeError) as error:
        raise CudaError(f"the CUDA driver cannot be used: {error}") from None
    function.argtypes = _ARGUMENTS[name]
    return function


def _call(name: str, *arguments: Any) -> None:
    if status := _function(name)(*arguments):
        text = c_char_p()
        _function("cuGetErrorString")(status, byref(text))
        cause = (text.value or b"unknown error").decode(errors="replace")
        raise (OutOfMemory if status == _OUT_OF_MEMORY else CudaError)(f"{name}: {cause} ({status})")


def _get(name: str, *arguments: Any) -> int:
    """For a function whose first argument receives its result."""
    result = _ARGUMENTS[name][0]._type_()
    _call(name, byref(result), *arguments)
    return int(result.value or 0)


class Device:
    """Its other methods are for use inside `with`, which makes it the thread's device for every library."""

    def __init__(self, ordinal: int) -> None:
        _call("cuInit", 0)
        handle, model = _get("cuDeviceGet", ordinal), ctypes.create_string_buffer(257)
        major, minor = (_get("cuDeviceGetAttribute", each, handle) for each in _COMPUTE_CAPABILITY)
        _call("cuDeviceGetName", model, 256, handle)
        self.name = f"GPU {ordinal} ({model.value.decode(errors='replace').strip()}, compute {major}.{minor})"
        self._context = _get("cuDevicePrimaryCtxRetain", handle)

    def __enter__(self) -> Device:
        _call("cuCtxPushCurrent_v2", self._context)
        return self

    def __exit__(self, *_: object) -> None:
        _function("cuCtxPopCurrent_v2")(byref(c_void_p()))

    def new_stream(self) -> int:
        return _get("cuStreamCreate", _STREAM_NON_BLOCKING)

    def upload(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            _call("cuMemcpyHtoDAsync_v2", target, source, size, stream)

    def download(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            _call("cuMemcpyDtoHAsync_v2", target, source, size, stream)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            _call("cuMemcpyDtoDAsync_v2", target, source, size, stream)

    def wait(self, stream: int | None = None) -> None:
        """With no `stream`, for all that this process has given the device."""
        try:
            _call("cuCtxSynchronize") if stream is None else _call("cuStreamSynchronize", stream)
        except CudaError as error:
            raise DeviceLost(str(error)) from None

    def open(self, handle: bytes) -> int:
        """The address here of another process's memory."""
        return _get(
            "cuIpcOpenMemHandle_v2", _IpcHandle.from_buffer_copy(handle), _IPC_LAZY_ENABLE_PEER_ACCESS
        )

    def close(self, address: int) -> None:
        _call("cuIpcCloseMemHandle", address)


@functools.cache
def device(ordinal: int) -> Device:
    """The first call makes a context there, which takes time and some hundreds of megabytes."""
    return Device(ordinal)


class Memory:
    """A buffer on the current device, or pinned for it, that loses its contents when it grows.

    No stream may be using it at that time.
    """

    def __init__(self, is_pinned: bool) -> None:
        self._is_pinned = is_pinned
        self.address = self._size = 0

    def reserve(self, size: int) -> int:
        # TensorRT wants an address even for an empty tensor.
        size = max(size, 1)
        if size > self._size:
            self.release()
            try:
                # Freeing makes the whole device wait, so the size is rounded up if memory allows.
                self._allocate(1 << (size - 1).bit_length())
            except OutOfMemory:
                self._allocate(size)
        return self.address

    def _allocate(self, size: int) -> None:
        self.address = _get("cuMemHostAlloc", size, 0) if self._is_pinned else _get("cuMemAlloc_v2", size)
        self._size = size

    def release(self) -> None:
        address, self.address, self._size = self.address, 0, 0
        if address:
            _call("cuMemFreeHost" if self._is_pinned else "cuMemFree_v2", address)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Pinned memory as an array, which is good until the next `reserve`."""
        return np.ndarray(shape, dtype, memoryview((ctypes.c_ubyte * self._size).from_address(self.address)))
