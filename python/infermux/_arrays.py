"""Nested lists to NumPy arrays, refusing what NumPy would silently change."""

from __future__ import annotations

from typing import Any

from ._optional import require


def to_array(value: Any, dtype: Any) -> Any:
    """Raises `ValueError` if `value` is ragged, or does not fit a numeric `dtype`."""
    numpy = require("numpy", "An array")
    try:
        if dtype is not None and numpy.dtype(dtype).kind in "iu":
            found = numpy.asarray(value)
            limits = numpy.iinfo(dtype)
            # NumPy 1 wraps integers around, and NumPy 2 still does when it casts an array.
            if (
                found.size
                and found.dtype.kind in "iuf"
                and not limits.min <= found.min() <= found.max() <= limits.max
            ):
                raise ValueError(f"a value is outside the range of {numpy.dtype(dtype)}")
        return numpy.array(value, dtype=dtype)
    except (TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
