"""Joins the arguments of several calls into batches, and hands each call its share of the results.

Sharing a batch must change no call's outcome. So when a batch of several calls fails, or asks for
"the" request, what it did is discarded and each call is run again by itself.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from .._context import Exchange, SharedExchange, current_exchange
from .._worker import Host
from ..exceptions import BadInput
from . import rows
from .observing import continue_span

Arguments = tuple[Sequence[Any], dict[str, Any]]
#: A call's index, and the first and end row of its part of a batch.
Piece = tuple[int, int, int]


class DeclarationError(Exception):
    """The service broke its own declaration. The message holds no data, so the client is told."""


@dataclass
class Batching:
    name: str
    max_rows: int
    input_dim: int = 0
    output_dim: int = 0
    #: A task must never run twice, so it shares no batch.
    has_tasks: bool = False
    #: Set once the function has been seen to use its request or response.
    needs_request: bool = False
    #: The context variables for a batch that several callers share.
    neutral: Context = field(default_factory=copy_context)


class Call:
    """One caller of a batchable function."""

    arguments: Arguments
    exchange: Exchange | None
    #: The caller's context variables, unless they are those of the thread that runs the batch.
    context: Context | None = None

    def can_repeat(self) -> bool:
        """Whether it can be run again alone, which sharing a batch requires."""
        return True

    def repeated(self) -> Arguments:
        """The arguments as they were before the function could change them."""
        raise NotImplementedError

    def give(self, result: Any) -> None:
        raise NotImplementedError

    def fail(self, error: BaseException) -> None:
        raise NotImplementedError


class Plan:
    """Iterate over it for each batch's context, run the function there on `arguments()`, and answer
    with `give` or `fail`. Each call is answered as soon as its last row is.

    Calls that cannot be joined, such as arrays of different widths, go in different batches, and
    a call with more rows than a batch holds is spread over several.
    """

    def __init__(self, batching: Batching, calls: Sequence[Call]) -> None:
        self._batching = batching
        self._calls = calls
        self._rows = [0] * len(calls)
        self._shares: list[list[Any]] = [[] for _ in calls]
        self._failed: set[int] = set()
        #: The parts of the current batch.
        self.pieces: list[Piece] = []
        self._shared: SharedExchange | None = None
        self._is_repeat = False
        self._discarded: BaseException | None = None

    def __iter__(self) -> Iterator[Context]:
        limit = self._batching.max_rows
        for group in self._groups():
            pieces: list[Piece] = []
            room = limit
            for index in group:
                start, count = 0, self._rows[index]
                while index not in self._failed:
                    end = min(count, start + room)
                    pieces.append((index, start, end))
                    room, start = room - (end - start), end
                    if not room:
                        yield from self._runs(pieces)
                        pieces, room = [], limit
                    if start == count:
                        break
            if pieces:
                yield from self._runs(pieces)

    def _runs(self, pieces: list[Piece]) -> Iterator[Context]:
        self._is_repeat, self._discarded = False, None
        yield self._begin(pieces)
        if self._discarded is None:
            return
        cause, was_asked, self._is_repeat = self._discarded, self._was_asked(), True
        for piece in pieces:
            yield self._begin([piece])
        if Host.current and not was_asked and self._failed.isdisjoint(index for index, _, _ in pieces):
            heading = f"'{self._batching.name}' failed on a batch of calls that each succeed alone"
            Host.current.log_exception(heading, cause)

    def _groups(self) -> list[list[int]]:
        batching, dim = self._batching, self._batching.input_dim
        groups: dict[Any, list[int]] = {}
        for index, call in enumerate(self._calls):
            args, kwargs = call.arguments
            values = [*args, *kwargs.values()]
            counts = {rows.count(value, dim) for value in values}
            count = counts.pop() if len(counts) == 1 else None
            if count is None:
                call.fail(
                    BadInput(
                        f"'{batching.name}' is batchable, so it takes a list, an array or a table "
                        f"with rows along dimension {dim}, and as many in each argument"
                    )
                )
                continue
            self._rows[index] = count
            key = (self._sharing_key(call), *kwargs, *[rows.layout(value, dim) for value in values])
            groups.setdefault(key, []).append(index)
        return list(groups.values())

    def _sharing_key(self, call: Call) -> object:
        """Equal for calls that may share a batch."""
        batching, exchange = self._batching, call.exchange
        is_task = batching.has_tasks and exchange is not None and exchange.is_task
        if is_task or len(self._calls) == 1 or not call.can_repeat():
            return call
        return exchange if batching.needs_request else None

    def _begin(self, pieces: list[Piece]) -> Context:
        self.pieces, self._shared = pieces, None
        first = self._calls[pieces[0][0]]
        exchanges = [self._calls[index].exchange for index, _, _ in pieces]
        context = copy_context() if first.context is None else first.context.copy()
        if any(exchange is not first.exchange for exchange in exchanges):
            self._shared = SharedExchange([exchange for exchange in exchanges if exchange is not None])
            if first.context is not None:
                context = self._batching.neutral.copy()
                continue_span(first.context, context)
        if exchange := self._shared or first.exchange:
            context.run(current_exchange.set, exchange)
        return context

    def _was_asked(self) -> bool:
        return self._shared is not None and self._shared.was_asked

    def arguments(self) -> Arguments:
        dim, calls = self._batching.input_dim, self._calls
        given: list[tuple[Any, int, int]] = [
            (calls[index].repeated() if self._is_repeat else calls[index].arguments, start, end)
            for index, start, end in self.pieces
        ]

        def column(side: int, key: Any) -> Any:
            return rows.join([rows.cut(each[side][key], start, end, dim) for each, start, end in given], dim)

        args, kwargs = given[0][0]
        return [column(0, at) for at in range(len(args))], {name: column(1, name) for name in kwargs}

    def give(self, result: Any) -> None:
        """Splits `result` among the batch's calls. Raises if its rows do not match theirs."""
        if self._was_asked():
            raise DeclarationError("the function caught the refusal of its request, and went on without one")
        dim = self._batching.output_dim
        expected = sum(end - start for _, start, end in self.pieces)
        for value in result if rows.is_several(result) else (result,):
            count = rows.count(value, dim)
            if count != expected:
                found = f"a {type(value).__name__}" if count is None else f"{count} rows"
                raise DeclarationError(
                    f"the batchable API '{self._batching.name}' returned {found} for a batch of "
                    f"{expected} rows; it must return one row for each, in order"
                )
        at, shares = 0, []
        for _, start, end in self.pieces:
            shares.append(rows.cut(result, at, at + end - start, dim))
            at += end - start
        for (index, _, end), share in zip(self.pieces, shares):
            self._shares[index].append(share)
            if end == self._rows[index]:
                self._finish(index)

    def _finish(self, index: int) -> None:
        try:
            whole = rows.join(self._shares[index], self._batching.output_dim)
        except Exception as error:
            self._calls[index].fail(error)
        else:
            self._calls[index].give(whole)

    def fail(self, error: BaseException) -> None:
        if len(self.pieces) == 1:
            ((index, _, _),) = self.pieces
            self._failed.add(index)
            return self._calls[index].fail(error)
        self._discarded, batching = error, self._batching
        if self._was_asked() and not batching.needs_request:
            batching.needs_request = True
            if Host.current is not None:
                Host.current.log(
                    "warn",
                    f"'{batching.name}' uses the context's request or response, so different requests no "
                    "longer share its batches; to batch them, use the context in an API that calls this one",
                )
