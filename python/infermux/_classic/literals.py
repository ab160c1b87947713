"""Finds the texts and whole numbers that a custom step's code and attributes hold, such as postcodes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, KeysView, ValuesView
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from infermux._optional import is_instance

from .schema import plain

_MAX_OBJECTS = 10_000
#: Of each list or dictionary, so that a large one does not hide the others.
_MAX_ITEMS = 100


def literals(step: Any) -> list[str | int]:
    """Those nearest to the step first. The names of the columns that it was fitted on do not count."""
    found: dict[str | int, None] = {}
    pending, seen = deque([*_parts(step), *_methods(step)]), {}
    for _ in range(_MAX_OBJECTS):
        if not pending:
            break
        value = plain(pending.popleft())
        if isinstance(value, (str, int)):
            found[str(value) if isinstance(value, str) else int(value)] = None
        elif id(value) not in seen:
            seen[id(value)] = value
            pending.extend(islice(_parts(value), _MAX_ITEMS))
    return list(found)


def _methods(step: Any) -> Iterable[Any]:
    kinds = (kind for kind in type(step).__mro__ if kind.__module__.partition(".")[0] != "sklearn")
    return [each for kind in kinds for each in vars(kind).values() if isinstance(each, FunctionType)]


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        return value.__code__, value.__defaults__, value.__closure__, used
    if isinstance(value, CellType):
        # An empty one has no contents.
        with suppress(ValueError):
            return [value.cell_contents]
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, CodeType):
        # A column may be an attribute of its frame.
        return value.co_consts, value.co_names
    if isinstance(value, dict):
        return value.keys(), value.values()
    if isinstance(value, (list, tuple, set, frozenset, KeysView, ValuesView)):
        return value
    if isinstance(value, np.ndarray):
        return value.flat if value.dtype.kind in "OUiu" else ()
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "DataFrame"):
        return value.index[:_MAX_ITEMS].tolist(), value.iloc[:_MAX_ITEMS].to_numpy()
    if is_instance(value, "pandas", "Index"):
        return list(value[:_MAX_ITEMS])
    attributes = {} if isinstance(value, (type, ModuleType)) else getattr(value, "__dict__", {})
    return [each for name, each in attributes.items() if name != "feature_names_in_"]
