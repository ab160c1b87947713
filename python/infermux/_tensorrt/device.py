"""A GPU, its streams and its memory, through CUDA's driver API."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from infermux._worker import LoadError
from infermux._worker.arrays import Array


class CudaError(Exception):
    pass


class OutOfMemory(CudaError):
    pass


class DeviceLost(Exception):
    """A kernel faulted. CUDA then fails every later call of this process."""


class Device:
    def __init__(self, ordinal: int) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise LoadError(
                "TensorRT models need NVIDIA's CUDA bindings; hint: `pip install cuda-bindings`"
            ) from None
        self._driver: Any = driver
        try:
            self.call("cuInit", 0)
        except (CudaError, RuntimeError) as error:
            raise LoadError(f"CUDA cannot be started: {error}") from None
        device = self.call("cuDeviceGet", ordinal)
        attributes = driver.CUdevice_attribute
        major = self.call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = self.call(
            "cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        model = self.call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        self.name = f"GPU {ordinal} ({model.strip()}, compute {major}.{minor})"
        self._context = self.call("cuDevicePrimaryCtxRetain", device)
        self.enter()

    def enter(self) -> None:
        """Makes it this thread's device, for TensorRT too."""
        self.call("cuCtxSetCurrent", self._context)

    def call(self, function: str, *arguments: Any) -> Any:
        """Each function of the bindings gives a status, and then its result if it has one."""
        status, *results = getattr(self._driver, function)(*arguments)
        if status.name == "CUDA_SUCCESS":
            return results[0] if results else None
        kind = OutOfMemory if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else CudaError
        raise kind(f"{function} gave {status.name}")

    def new_stream(self) -> int:
        return int(self.call("cuStreamCreate", self._driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def wait(self, stream: int) -> None:
        try:
            self.call("cuStreamSynchronize", stream)
        except CudaError as error:
            raise DeviceLost(str(error)) from None


class Memory:
    """A buffer that grows, and then forgets its contents. No stream may be using it at that time."""

    def __init__(self, device: Device, is_pinned: bool) -> None:
        self._device, self._is_pinned = device, is_pinned
        self.address = self._size = 0

    def reserve(self, size: int) -> int:
        # TensorRT wants an address even for an empty tensor.
        size = max(size, 1)
        if size > self._size:
            self.release()
            try:
                # Freeing makes the whole device wait, so there is room to grow where that can be had.
                self._allocate(1 << (size - 1).bit_length())
            except OutOfMemory:
                self._allocate(size)
        return self.address

    def _allocate(self, size: int) -> None:
        call = self._device.call
        self.address = int(call("cuMemHostAlloc", size, 0) if self._is_pinned else call("cuMemAlloc", size))
        self._size = size

    def release(self) -> None:
        address, self.address, self._size = self.address, 0, 0
        if address:
            self._device.call("cuMemFreeHost" if self._is_pinned else "cuMemFree", address)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Pinned memory as an array, which is good until the next `reserve`."""
        return np.ndarray(shape, dtype, memoryview((ctypes.c_ubyte * self._size).from_address(self.address)))
