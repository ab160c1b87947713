"""Joins the arguments of several calls into batches, and hands each call its share of the results."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from .._optional import is_instance
from ..exceptions import BadInput

Arguments = tuple[Sequence[Any], dict[str, Any]]


class Mistake(Exception):
    """The service broke its own declaration. The message holds no data, so the client is told."""


class SharedFailure(Exception):
    """Stands in for an exception that failed several calls, and so may quote any of them."""

    message: str

    def __str__(self) -> str:
        return self.message


def withheld(error: BaseException, name: str) -> BaseException:
    """An exception with the status of `error` and none of its contents. The same `except` catches it."""
    stand_in: Any = SharedFailure()
    with contextlib.suppress(TypeError):  # Not every type can be derived from, or made empty.
        kind: Any = type(type(error).__name__, (SharedFailure, type(error)), {})
        stand_in = kind.__new__(kind)
    stand_in.message = f"'{name}' failed on a batch that this request shared with others; send it again"
    stand_in.args, stand_in.__cause__ = (stand_in.message,), error
    vars(stand_in)["error_code"] = getattr(error, "error_code", 500)
    return cast(BaseException, stand_in)


@dataclass(frozen=True)
class Batching:
    name: str
    max_rows: int
    input_dim: int = 0
    output_dim: int = 0


class Plan:
    """Iterate over it for each batch's arguments, and answer each with `give` or `fail`.

    Calls that cannot be joined, such as arrays of different widths, go in different batches, and
    a call with more rows than a batch holds is spread over several.
    """

    def __init__(self, batching: Batching, calls: Sequence[Arguments]) -> None:
        self._batching = batching
        self._calls = calls
        self._shares: list[list[Any]] = [[] for _ in calls]
        self._errors: dict[int, BaseException] = {}
        #: The call, first row and end row of each piece of the batch in hand.
        self.pieces: list[tuple[int, int, int]] = []

    def __iter__(self) -> Iterator[Arguments]:
        limit = self._batching.max_rows
        for group in self._groups():
            self.pieces, room = [], limit
            for index, rows in group:
                start = 0
                while index not in self._errors:
                    end = min(rows, start + room)
                    self.pieces.append((index, start, end))
                    room, start = room - (end - start), end
                    if not room:
                        yield self._joined()
                        self.pieces, room = [], limit
                    if start == rows:
                        break
            if self.pieces:
                yield self._joined()

    def _groups(self) -> list[list[tuple[int, int]]]:
        dim = self._batching.input_dim
        groups: dict[Any, list[tuple[int, int]]] = {}
        for index, (args, kwargs) in enumerate(self._calls):
            values = [*args, *kwargs.values()]
            counts = {_rows(value, dim) for value in values}
            rows = counts.pop() if len(counts) == 1 else None
            if rows is None:
                self._errors[index] = BadInput(
                    f"'{self._batching.name}' is batchable, so it takes a list, an array or a table "
                    f"with rows along dimension {dim}, and as many in each argument"
                )
            else:
                groups.setdefault((*kwargs, *[_layout(value, dim) for value in values]), []).append(
                    (index, rows)
                )
        return list(groups.values())

    def _joined(self) -> Arguments:
        dim, calls = self._batching.input_dim, self._calls

        def column(side: int, key: Any) -> Any:
            return _join(
                [_cut(calls[index][side][key], start, end, dim) for index, start, end in self.pieces], dim
            )

        args, kwargs = calls[self.pieces[0][0]]
        return [column(0, position) for position in range(len(args))], {
            name: column(1, name) for name in kwargs
        }

    def give(self, result: Any) -> None:
        dim = self._batching.output_dim
        expected = sum(end - start for _, start, end in self.pieces)
        for value in result if _is_several(result) else (result,):
            rows = _rows(value, dim)
            if rows != expected:
                found = f"a {type(value).__name__}" if rows is None else f"{rows} rows"
                raise Mistake(
                    f"the batchable API '{self._batching.name}' returned {found} for a batch of "
                    f"{expected} rows; it must return one row for each, in order"
                )
        at = 0
        for index, start, end in self.pieces:
            self._shares[index].append(_cut(result, at, at + end - start, dim))
            at += end - start

    def fail(self, error: BaseException) -> None:
        if len(self.pieces) > 1 and not isinstance(error, Mistake):
            error = withheld(error, self._batching.name)
        self._errors.update((index, error) for index, _, _ in self.pieces)

    def result(self, index: int) -> Any:
        """Raises what the call's batch raised."""
        if index in self._errors:
            raise self._errors[index]
        return _join(self._shares[index], self._batching.output_dim)


def _is_several(value: Any) -> bool:
    """A tuple of arrays is several outputs, each with its own rows."""
    return isinstance(value, tuple) and bool(value) and all(getattr(each, "shape", ()) for each in value)


def _rows(value: Any, dim: int) -> int | None:
    if isinstance(value, (list, tuple)):
        return len(value)
    shape = getattr(value, "shape", ())
    return int(shape[dim]) if -len(shape) <= dim < len(shape) else None


def _layout(value: Any, dim: int) -> Any:
    if isinstance(value, (list, tuple)):
        return list
    if is_instance(value, "pandas", "DataFrame"):
        return tuple(value.columns), tuple(map(str, value.dtypes))
    shape = list(value.shape)
    del shape[dim]
    return type(value), str(value.dtype), *shape


def _cut(value: Any, start: int, end: int, dim: int) -> Any:
    if isinstance(value, list):
        return value[start:end]
    if isinstance(value, tuple):
        return (
            tuple(_cut(each, start, end, dim) for each in value)
            if _is_several(value)
            else list(value[start:end])
        )
    rows = (slice(None),) * (dim % len(value.shape)) + (slice(start, end),)
    return value.iloc[rows].reset_index(drop=True) if hasattr(value, "iloc") else value[rows]


def _join(values: list[Any], dim: int) -> Any:
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, list):
        return [row for value in values for row in value]
    if isinstance(first, tuple):
        return tuple(_join(list(column), dim) for column in zip(*values))
    if hasattr(first, "iloc"):
        return sys.modules["pandas"].concat(values, axis=dim, ignore_index=dim == 0)
    if is_instance(first, "torch", "Tensor"):
        return sys.modules["torch"].cat(values, dim)
    if is_instance(first, "tensorflow", "Tensor"):
        return sys.modules["tensorflow"].concat(values, dim)
    return sys.modules["numpy"].concatenate(values, dim)
