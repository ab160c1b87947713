"""Counts, cuts and joins the rows of lists, arrays, tensors and frames."""

from __future__ import annotations

import sys
from typing import Any

from .._optional import is_instance


def is_several(value: Any) -> bool:
    """A tuple of arrays is several outputs, each with its own rows."""
    return isinstance(value, tuple) and bool(value) and all(getattr(each, "shape", ()) for each in value)


def count(value: Any, dim: int) -> int | None:
    if isinstance(value, (list, tuple)):
        return len(value)
    shape = getattr(value, "shape", ())
    return int(shape[dim]) if -len(shape) <= dim < len(shape) else None


def layout(value: Any, dim: int) -> Any:
    if isinstance(value, (list, tuple)):
        return list
    if is_instance(value, "pandas", "DataFrame"):
        return tuple(value.columns), tuple(map(str, value.dtypes))
    shape = list(value.shape)
    del shape[dim]
    return type(value), str(value.dtype), *shape


def cut(value: Any, start: int, end: int, dim: int) -> Any:
    if isinstance(value, list):
        return value[start:end]
    if isinstance(value, tuple):
        return (
            tuple(cut(each, start, end, dim) for each in value)
            if is_several(value)
            else list(value[start:end])
        )
    rows = (slice(None),) * (dim % len(value.shape)) + (slice(start, end),)
    return value.iloc[rows].reset_index(drop=True) if hasattr(value, "iloc") else value[rows]


def join(values: list[Any], dim: int) -> Any:
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, list):
        return [row for value in values for row in value]
    if isinstance(first, tuple):
        return tuple(join(list(column), dim) for column in zip(*values))
    if hasattr(first, "iloc"):
        return sys.modules["pandas"].concat(values, axis=dim, ignore_index=dim == 0)
    if is_instance(first, "torch", "Tensor"):
        return sys.modules["torch"].cat(values, dim)
    if is_instance(first, "tensorflow", "Tensor"):
        return sys.modules["tensorflow"].concat(values, dim)
    return sys.modules["numpy"].concatenate(values, dim)
