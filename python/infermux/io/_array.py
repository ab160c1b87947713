from __future__ import annotations

import contextlib
import json
from typing import Any

from .._arrays import to_array
from .._body import Body
from .._optional import require
from ..exceptions import BadInput, InternalServerError, UnprocessableEntity
from ._base import BuiltIn, shape_fits


class NumpyNdarray(BuiltIn[Any]):
    """Nested JSON lists as an array. Unless enforced, `dtype` and `shape` are applied where they can be."""

    def __init__(
        self,
        dtype: Any = None,
        enforce_dtype: bool = False,
        shape: tuple[int, ...] | None = None,
        enforce_shape: bool = False,
    ) -> None:
        self._numpy = require("numpy", "NumpyNdarray")
        try:
            self._dtype = None if dtype is None else self._numpy.dtype(dtype)
        except TypeError as error:
            raise UnprocessableEntity(f'Invalid dtype "{dtype}": {error}') from None
        self._enforce_dtype = enforce_dtype
        self._shape = shape
        self._enforce_shape = enforce_shape

    def input_type(self) -> Any:
        return self._numpy.ndarray

    def _from_sample(self, sample: Any) -> Any:
        sample = self._numpy.asarray(sample)
        self._dtype = sample.dtype if self._dtype is None else self._dtype
        self._shape = sample.shape if self._shape is None else self._shape
        return sample

    def openapi_schema(self) -> Any:
        kinds = {"i": "integer", "u": "integer", "b": "boolean", "U": "string"}
        schema: dict[str, Any] = {"type": kinds.get(getattr(self._dtype, "kind", ""), "number")}
        for _ in self._shape or (-1,):
            schema = {"type": "array", "items": schema}
        return schema

    def to_spec(self) -> dict[str, Any]:
        args = {
            "dtype": None if self._dtype is None else self._dtype.name,
            "shape": self._shape,
            "enforce_dtype": self._enforce_dtype,
            "enforce_shape": self._enforce_shape,
        }
        return {"id": "bentoml.io.NumpyNdarray", "args": args}

    def decode(self, body: Body) -> Any:
        return self.validate(body.json())

    def validate(self, value: Any) -> Any:
        try:
            array = to_array(value, self._dtype)
        except ValueError as error:
            wanted = "ndarray" if self._dtype is None else f'ndarray of dtype "{self._dtype}"'
            raise BadInput(f"NumpyNdarray: Expecting {wanted}, but {error}") from None
        if array.ndim == 0 and array.dtype.kind == "O" and self._dtype is None:
            raise BadInput("NumpyNdarray: Expecting a JSON array, such as [[1, 2], [3, 4]]")
        return self.validate_array(array)

    def validate_array(self, array: Any, exception_cls: type[Exception] = BadInput) -> Any:
        if self._dtype is not None and array.dtype != self._dtype:
            if self._numpy.can_cast(array.dtype, self._dtype, casting="same_kind"):
                array = array.astype(self._dtype)
            elif self._enforce_dtype:
                raise exception_cls(
                    f'NumpyNdarray: Expecting ndarray of dtype "{self._dtype}", '
                    f'but "{array.dtype}" was received.'
                )
        if self._shape is not None and not shape_fits(self._shape, array.shape):
            if self._enforce_shape:
                raise exception_cls(
                    f'NumpyNdarray: Expecting ndarray of shape "{self._shape}", '
                    f'but "{array.shape}" was received.'
                )
            with contextlib.suppress(ValueError):
                array = array.reshape(self._shape)
        return array

    def encode(self, obj: Any) -> bytes:
        return json.dumps(
            self.validate_array(self._numpy.asarray(obj), InternalServerError).tolist()
        ).encode()
