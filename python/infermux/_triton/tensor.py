"""A named array, NumPy's or on a GPU, which also speaks DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from infermux._worker.arrays import BFLOAT16, Array
from infermux._worker.device_array import AnyArray, DeviceArray, on_host

from .errors import TritonModelException, text

#: The configuration's types, in the order of Triton's numbers from 1.
TYPES: dict[str, type | None] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
    "TYPE_BF16": None,
}
_NUMBERS: dict[object, int] = {
    np.dtype(kind or BFLOAT16): number for number, kind in enumerate(TYPES.values(), 1)
}


def type_number(dtype: np.dtype[Any]) -> int | None:
    return _NUMBERS.get(np.dtype(object) if dtype.kind in "SUT" else dtype.newbyteorder("="))


class Tensor:
    __slots__ = ("_array", "_name")

    def __init__(self, name: str, numpy_array: AnyArray) -> None:
        if numpy_array is None:
            raise TypeError(f"tensor {name!r} needs an array, not None")
        self._name = name if type(name) is str else text(name)
        if not name:
            raise TritonModelException("Tensor name cannot be an empty string.")
        is_array = type(numpy_array) is np.ndarray or type(numpy_array) is DeviceArray
        self._array = numpy_array if is_array else np.asarray(numpy_array)

    def name(self) -> str:
        return self._name

    def as_numpy(self) -> Array:
        if self._array.dtype is BFLOAT16:
            raise TritonModelException(
                f"Tensor dtype is BF16 and cannot be converted to NumPy: use to_dlpack() on '{self._name}'"
            )
        return self._array if type(self._array) is np.ndarray else on_host(self._array)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return type_number(self._array.dtype) or 0

    def is_cpu(self) -> bool:
        return not isinstance(self._array, DeviceArray)

    def to_dlpack(self) -> Any:
        from .dlpack import to_capsule

        return to_capsule(self._array)

    @staticmethod
    def from_dlpack(name: str, dlpack_tensor: Any) -> Tensor:
        """Takes a capsule, or anything with `__dlpack__`."""
        from .dlpack import to_array

        return Tensor(name, to_array(dlpack_tensor))

    def __dlpack__(self, stream: object = None) -> Any:
        return self.to_dlpack()

    def __dlpack_device__(self) -> tuple[int, int]:
        from .dlpack import device_of

        return device_of(self._array)

    def __repr__(self) -> str:
        return f"Tensor({self._name!r}, {self._array!r})"
