"""Marks for `Annotated` that say more about an array, a table or a file than its class does."""

from __future__ import annotations

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from ._arrays import to_array
from ._optional import is_instance, require

__all__ = [
    "ContentType",
    "DType",
    "DataframeSchema",
    "FileSchema",
    "PILImageEncoder",
    "Shape",
    "TensorSchema",
]


@dataclass(frozen=True)
class ContentType:
    """The media type of an output, or a pattern such as `image/*` that an uploaded file must match."""

    content_type: str


@dataclass(frozen=True)
class Shape:
    """An array is reshaped to this. One dimension may be -1."""

    dimensions: tuple[int, ...]


@dataclass(frozen=True)
class DType:
    dtype: str


class _Codec:
    """Gives pydantic a validator and a serialiser for a class that it does not know."""

    def validate(self, value: Any) -> Any:
        raise NotImplementedError

    def encode(self, value: Any) -> Any:
        raise NotImplementedError

    def client_schema(self) -> dict[str, Any]:
        """In the dialect of `/schema.json`."""
        raise NotImplementedError

    def openapi_schema(self) -> dict[str, Any]:
        return {"type": "string", "format": "binary"}

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        serialization = core_schema.plain_serializer_function_ser_schema(self.encode, when_used="json")
        return core_schema.no_info_after_validator_function(
            self.validate, core_schema.any_schema(), serialization=serialization
        )

    def __get_pydantic_json_schema__(self, _schema: Any, handler: Any) -> dict[str, Any]:
        schema = self.client_schema() if handler.mode == "validation" else self.openapi_schema()
        return {key: value for key, value in schema.items() if value is not None}


@dataclass(frozen=True)
class TensorSchema(_Codec):
    """`format` is `numpy-array`, `torch-tensor` or `tf-tensor`."""

    format: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None

    def validate(self, value: Any) -> Any:
        if isinstance(value, dict) or value is None:
            raise ValueError("expected an array, such as [[1, 2], [3, 4]]")
        if self.format == "numpy-array":
            if is_instance(value, "numpy", "ndarray"):
                return value
            array = to_array(value, self.dtype)
            return array if self.shape is None else array.reshape(self.shape)
        library = require("torch" if self.format == "torch-tensor" else "tensorflow", "A tensor")
        if isinstance(value, library.Tensor):
            return value
        make = library.tensor if self.format == "torch-tensor" else library.constant
        try:
            tensor = make(value, dtype=self.dtype and getattr(library, self.dtype))
            return tensor if self.shape is None else library.reshape(tensor, self.shape)
        except Exception as error:  # Each library has classes of its own for bad values.
            raise ValueError(str(error)) from None

    def encode(self, value: Any) -> Any:
        return (value.numpy() if self.format == "tf-tensor" else value).tolist()

    def client_schema(self) -> dict[str, Any]:
        dim = None if self.shape is None else math.prod(self.shape)
        return {"type": "tensor", "format": self.format, "dtype": self.dtype, "shape": self.shape, "dim": dim}

    def openapi_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": "number"}
        for _ in self.shape or (-1,):
            schema = {"type": "array", "items": schema}
        return schema


@dataclass(frozen=True)
class DataframeSchema(_Codec):
    """`orient` is `records`, a list of rows, or `columns`, a map of lists."""

    orient: str = "records"
    columns: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.orient not in ("records", "columns"):
            raise ValueError("Only 'records' and 'columns' are supported for orient")
        object.__setattr__(self, "columns", tuple(self.columns) if self.columns else None)

    def validate(self, value: Any) -> Any:
        pandas = require("pandas", "A DataFrame")
        if isinstance(value, pandas.DataFrame):
            return value
        try:
            return pandas.DataFrame(value, columns=self.columns)
        except (TypeError, AttributeError) as error:
            raise ValueError(str(error)) from None

    def encode(self, value: Any) -> Any:
        return value.to_dict(orient="records" if self.orient == "records" else "list")

    def client_schema(self) -> dict[str, Any]:
        return {"type": "dataframe", "orient": self.orient, "columns": self.columns}

    def openapi_schema(self) -> dict[str, Any]:
        if self.orient == "records":
            return {"type": "array", "items": {"type": "object"}}
        return {"type": "object", "additionalProperties": {"type": "array"}}


@dataclass(frozen=True)
class FileSchema(_Codec):
    format: str = "binary"
    content_type: str | None = None

    def validate(self, value: Any) -> Any:
        # Never a string: a client could then name any file on the server.
        if not isinstance(value, PurePath):
            raise ValueError("expected a file, sent as a part of a multipart/form-data body")
        return Path(value)

    def encode(self, value: Any) -> Any:
        return value.read_bytes()

    def client_schema(self) -> dict[str, Any]:
        format = self.format if self.content_type is None else self.content_type.partition("/")[0]
        return {"type": "file", "format": format, "content_type": self.content_type}


@dataclass(frozen=True)
class PILImageEncoder(_Codec):
    def validate(self, value: Any) -> Any:
        if not is_instance(value, "PIL.Image", "Image"):
            raise ValueError("expected an image, sent as a part of a multipart/form-data body")
        return value

    def encode(self, value: Any) -> Any:
        saved = io.BytesIO()
        value.save(saved, format=value.format or "PNG")
        return saved.getvalue()

    def client_schema(self) -> dict[str, Any]:
        return {"type": "file", "format": "image", "pil": True}
