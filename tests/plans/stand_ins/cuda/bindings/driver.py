"""A STAND-IN for NVIDIA's `cuda.bindings.driver`, in ordinary memory. It is no evidence of a run on a GPU.

It is strict where the real one is: copies happen only when their stream is waited for, they need
pinned memory and a current context, and new memory holds rubbish.
"""

import ctypes
import enum
import itertools
import threading
from collections import defaultdict

CUresult = enum.IntEnum(
    "CUresult",
    {"CUDA_SUCCESS": 0, "CUDA_ERROR_OUT_OF_MEMORY": 2, "CUDA_ERROR_ILLEGAL_ADDRESS": 700},
)
CUstream_flags = enum.IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
CUdevice_attribute = enum.IntEnum(
    "CUdevice_attribute",
    {"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76},
)
OK = CUresult.CUDA_SUCCESS
CAPACITY = 1 << 20

device_memory, pinned_memory = {}, {}
queued = defaultdict(list)
_streams = itertools.count(1)
_thread = threading.local()


class Fault(Exception):
    """Raised by queued work, as a kernel that faults."""


def cuInit(flags):
    return (OK,)


def cuDeviceGet(ordinal):
    return OK, ordinal


def cuDeviceGetAttribute(attribute, device):
    return OK, 8 if attribute.name.endswith("MAJOR") else 6


def cuDeviceGetName(length, device):
    return OK, b"Stand-in".ljust(length, b"\0")


def cuDevicePrimaryCtxRetain(device):
    return OK, "context"


def cuCtxSetCurrent(context):
    _thread.context = context
    return (OK,)


def cuStreamCreate(flags):
    assert _thread.context
    return OK, next(_streams)


def _allocate(pool, size):
    assert _thread.context and size > 0
    buffer = ctypes.create_string_buffer(b"\xa5" * size, size)
    pool[ctypes.addressof(buffer)] = buffer
    return OK, ctypes.addressof(buffer)


def cuMemAlloc(size):
    if size + sum(map(len, list(device_memory.values()))) > CAPACITY:
        return CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
    return _allocate(device_memory, size)


def cuMemHostAlloc(size, flags):
    return _allocate(pinned_memory, size)


def cuMemFree(address):
    del device_memory[address]
    return (OK,)


def cuMemFreeHost(address):
    del pinned_memory[address]
    return (OK,)


def _copy(target_pool, target, source_pool, source, size, stream):
    def copy():
        assert 0 < size <= min(len(target_pool[target]), len(source_pool[source]))
        ctypes.memmove(target, source, size)

    assert _thread.context
    queued[stream].append(copy)
    return (OK,)


def cuMemcpyHtoDAsync(target, source, size, stream):
    return _copy(device_memory, target, pinned_memory, source, size, stream)


def cuMemcpyDtoHAsync(target, source, size, stream):
    return _copy(pinned_memory, target, device_memory, source, size, stream)


def cuStreamSynchronize(stream):
    try:
        for work in queued.pop(stream, ()):
            work()
    except Fault:
        return (CUresult.CUDA_ERROR_ILLEGAL_ADDRESS,)
    return (OK,)
