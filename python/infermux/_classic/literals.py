"""Finds the texts of digits, such as postcodes, that a custom step's code and attributes hold."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, KeysView, ValuesView
from itertools import islice
from types import CodeType, FunctionType
from typing import Any

_MAX_OBJECTS = 10_000
#: Of each list or dictionary, so that a large one does not hide the others.
_MAX_ITEMS = 100


def digit_texts(step: Any, count: int) -> list[str]:
    """Up to `count`, those nearest to the step first."""
    found: dict[str, None] = {}
    pending = deque([*getattr(step, "__dict__", {}).values(), *_methods(step)])
    for _ in range(_MAX_OBJECTS):
        if not pending or len(found) == count:
            break
        value = pending.popleft()
        if isinstance(value, str) and value.isascii() and value.isdigit():
            found[str(value)] = None
        pending.extend(islice(_parts(value), _MAX_ITEMS))
    return list(found)


def _methods(step: Any) -> Iterable[Any]:
    return () if type(step).__module__.startswith("sklearn.") else vars(type(step)).values()


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        return value.__code__, [value.__globals__.get(name) for name in value.__code__.co_names]
    if isinstance(value, CodeType):
        return value.co_consts
    if isinstance(value, dict):
        return value.keys(), value.values()
    return value if isinstance(value, (list, tuple, set, frozenset, KeysView, ValuesView)) else ()
