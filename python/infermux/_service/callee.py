"""A user's function of any kind, callable from plain code and from coroutines, and batched if it asks."""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterator, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .._worker.resume import resume
from ..exceptions import InfermuxException
from .batches import Arguments, Batching, Call, Plan
from .inner_call import InnerCall
from .threads import Threads, permits_released, wait_for

if TYPE_CHECKING:
    from concurrent.futures import Future

#: `sys.exit()` in a handler is that request's failure too.
FAILURES = (Exception, SystemExit)
_END = object()


def is_async(func: Any) -> bool:
    while isinstance(func, functools.partial):
        func = func.func
    return inspect.iscoroutinefunction(func) or inspect.iscoroutinefunction(type(func).__call__)


class Callee:
    def __init__(self, func: Callable[..., Any], threads: Threads, batching: Batching | None = None) -> None:
        self.func = func
        self.threads = threads
        self.batching = batching
        self.is_coroutine = is_async(func)
        self.is_async_stream = inspect.isasyncgenfunction(func)
        self.is_stream = self.is_async_stream or inspect.isgeneratorfunction(func)
        #: Passed to every call, and never batched.
        self.constants: dict[str, Any] = {}
        #: How many batches held each number of requests.
        self.batch_sizes: Counter[int] = Counter()
        self._waiting: list[InnerCall] = []
        self._lock = threading.Lock()
        self._drainer: object = None

    def call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.is_coroutine:
            return wait_for(self.call_async(args, kwargs))
        if self.batching is not None:
            with permits_released():
                return self._enqueue((args, kwargs)).result()
        if self.is_async_stream:
            return _waited_for(self.func(*args, **kwargs, **self.constants))
        return self.threads.run(self.func, args, {**kwargs, **self.constants})

    async def call_async(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self.batching is not None:
            import asyncio

            return await asyncio.wrap_future(self._enqueue((args, kwargs)))
        if self.is_coroutine:
            return await self.func(*args, **kwargs, **self.constants)
        if self.is_stream:
            return self.stream(args, kwargs)
        return await self.threads.run_async(self.func, args, {**kwargs, **self.constants})

    def stream(self, args: Sequence[Any], kwargs: dict[str, Any]) -> AsyncIterator[Any]:
        return as_async_iterator(self.func(*args, **kwargs, **self.constants), self.threads)

    def run_batch(self, calls: Sequence[Call]) -> None:
        plan = self._plan(calls)
        for context in plan:
            self.batch_sizes[len(plan.pieces)] += 1
            try:
                args, kwargs = plan.arguments()
                plan.give(context.run(self.threads.run, self.func, args, {**kwargs, **self.constants}))
            except FAILURES as error:
                plan.fail(error)

    async def run_batch_async(self, calls: Sequence[Call]) -> None:
        plan = self._plan(calls)
        for context in plan:
            self.batch_sizes[len(plan.pieces)] += 1
            try:
                args, kwargs = plan.arguments()
                plan.give(await _within(context, self.func(*args, **kwargs, **self.constants)))
            except FAILURES as error:
                plan.fail(error)

    def _plan(self, calls: Sequence[Call]) -> Plan:
        assert self.batching is not None
        return Plan(self.batching, calls)

    def _enqueue(self, arguments: Arguments) -> Future[Any]:
        """Calls from inside the worker are batched here: all that came during one batch make the next."""
        import asyncio

        call = InnerCall(arguments)
        with self._lock:
            self._waiting.append(call)
            if self._drainer is None:
                self._drainer = (
                    asyncio.ensure_future(self._drain_async())
                    if self.is_coroutine
                    else self._start_draining()
                )
        return call.future

    def _start_draining(self) -> object:
        def drain() -> None:
            # Each batch takes its own permit, so that the service's other APIs can run between batches.
            with permits_released():
                while taken := self._take():
                    try:
                        self.run_batch(taken)
                    except BaseException as error:
                        _abandon(taken, error)

        return self.threads.start(drain)

    async def _drain_async(self) -> None:
        while taken := self._take():
            try:
                await self.run_batch_async(taken)
            except BaseException as error:
                _abandon(taken, error)

    def _take(self) -> list[InnerCall]:
        with self._lock:
            taken = [call for call in self._waiting if call.future.set_running_or_notify_cancel()]
            self._waiting = []
            if not taken:
                self._drainer = None
            return taken


def _abandon(calls: list[InnerCall], error: BaseException) -> None:
    """Fails calls with an error of their batch. Several get a generic one, since it may quote any of them."""
    if len(calls) > 1 and isinstance(error, FAILURES):
        cause, error = error, InfermuxException("the call could not be batched")
        error.__cause__ = cause
    for call in calls:
        if not call.future.done():
            call.fail(error)


@types.coroutine
def _within(context: Context, coroutine: Coroutine[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Awaits a coroutine with other context variables, and without the cost of a task."""
    try:
        awaited = context.run(coroutine.send, None)
    except StopIteration as stop:
        return stop.value
    return (yield from resume(coroutine, awaited, context))


def as_async_iterator(items: Any, threads: Threads) -> AsyncIterator[Any]:
    """Each step of a plain iterator takes a permit, so that one stream does not hold up the others."""

    async def stepped(iterator: Iterator[Any]) -> AsyncIterator[Any]:
        while (item := await threads.run_async(next, (iterator, _END), {})) is not _END:
            yield item

    return items.__aiter__() if hasattr(items, "__aiter__") else stepped(iter(items))


def _waited_for(items: AsyncIterator[Any]) -> Iterator[Any]:
    async def step() -> Any:
        async for item in items:
            return item
        return _END

    while (item := wait_for(step())) is not _END:
        yield item
