"""DLPack by way of NumPy. What it lacks passes through it in a relabelled capsule: BF16 as UINT16, and
a GPU's memory as the host's, in an array whose elements are never touched."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from infermux._worker import cuda
from infermux._worker.arrays import BFLOAT16, Array
from infermux._worker.device_array import AnyArray, DeviceArray

from .errors import TritonModelException

_CPU, _CUDA, _PINNED = 1, 2, 3
_UNSIGNED, _BRAIN_FLOAT = 1, 4


class _DLTensorHead(ctypes.Structure):
    """The first fields of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _inside(capsule: Any) -> _DLTensorHead:
    try:
        return _DLTensorHead.from_address(_pointer(capsule, b"dltensor"))
    except ValueError:
        raise TritonModelException("expected a DLPack capsule that has not been used yet") from None


class _Exporter:
    """NumPy takes only objects that make capsules."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0


class _AsIfOnHost:
    def __init__(self, array: DeviceArray) -> None:
        self._array = array
        self.__array_interface__ = {
            "data": (array.address, False),
            "shape": array.shape,
            "typestr": array.dtype.str,
            "version": 3,
        }


def device_of(array: AnyArray) -> tuple[int, int]:
    return (_CUDA, array.gpu) if isinstance(array, DeviceArray) else (_CPU, 0)


def to_capsule(array: AnyArray) -> Any:
    if isinstance(array, DeviceArray):
        capsule = to_capsule(np.asarray(_AsIfOnHost(array)).view(array.dtype))
        tensor = _inside(capsule)
        tensor.device_type, tensor.device_id = device_of(array)
        return capsule
    if array.dtype.kind in "OSUT":
        raise TritonModelException("DLPack does not have support for string tensors.")
    if not array.flags.writeable:
        array = array.copy()
    if array.dtype != BFLOAT16:
        return array.__dlpack__()
    capsule = array.view("<u2").__dlpack__()
    _inside(capsule).type_code = _BRAIN_FLOAT
    return capsule


def _export(source: Any) -> Any:
    kind, gpu = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (_CPU, 0)
    if kind != _CUDA:
        return source.__dlpack__()
    # PyTorch exports only from the thread's device, which a model need not have set.
    with cuda.device(gpu):
        return source.__dlpack__()


def to_array(source: Any) -> AnyArray:
    capsule = _export(source) if hasattr(source, "__dlpack__") else source
    tensor = _inside(capsule)
    if tensor.device_type not in (_CPU, _CUDA, _PINNED):
        raise TritonModelException("the tensor is in a device's memory; copy it to the CPU first")
    gpu = tensor.device_id if tensor.device_type == _CUDA else None
    is_brain_float = tensor.type_code == _BRAIN_FLOAT
    if gpu is not None:
        tensor.device_type, tensor.device_id = _CPU, 0
    if is_brain_float:
        tensor.type_code = _UNSIGNED
    array: Array = np.from_dlpack(_Exporter(capsule))
    array = array.view(BFLOAT16) if is_brain_float else array
    if gpu is None or not array.size:
        # NumPy marks what comes in this form of capsule as read-only, and models write to their tensors.
        return array if array.flags.writeable else array.copy()
    if not array.flags.c_contiguous:
        raise TritonModelException("DLPack tensor is not contiguous; make it so before giving it")
    return DeviceArray(gpu, array.ctypes.data, array.shape, array.dtype, array)
