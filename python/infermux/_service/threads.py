"""Limits how many plain functions of a service run at once, whichever thread calls them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import cached_property
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakSet

from .._context import Exchange, current_exchange
from .._worker import Host
from ..exceptions import InfermuxException

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

#: Threads beyond the limit, for calls that have given up their permit while they wait for another.
SPARE_THREADS = 16


class _Held(threading.local):
    def __init__(self) -> None:
        self.permits: list[Any] = []


_held = _Held()


all_limits: WeakSet[Threads] = WeakSet()


class Threads:
    def __init__(self, count: int) -> None:
        self.count = count
        #: By thread, the request of each call in progress. The tuple's identity tells calls apart.
        self.running: dict[int, tuple[Exchange | None]] = {}
        all_limits.add(self)
        self._permit = threading.Lock() if count == 1 else threading.Semaphore(count)

    def run(self, func: Callable[..., T], args: Any, kwargs: dict[str, Any]) -> T:
        """Calls `func` on this thread, once it has a permit. A nested call reuses its caller's."""
        permits, permit = _held.permits, self._permit
        if permit in permits:
            return func(*args, **kwargs)
        with permit:
            permits.append(permit)
            thread = get_ident()
            self.running[thread] = (current_exchange.get(None),)
            try:
                return func(*args, **kwargs)
            finally:
                self.running.pop(thread, None)
                permits.pop()

    def start(self, func: Callable[..., T], *args: Any, **kwargs: Any) -> Future[T]:
        return self._pool.submit(copy_context().run, self.run, func, args, kwargs)

    async def run_async(self, func: Callable[..., T], args: Any, kwargs: dict[str, Any]) -> T:
        import asyncio

        def call() -> T:
            try:
                return func(*args, **kwargs)
            except StopIteration as error:  # A future cannot carry it, and would never end.
                raise RuntimeError("the function raised StopIteration") from error

        return await asyncio.wrap_future(self.start(call))

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(self.count + SPARE_THREADS, "service")


@contextmanager
def permits_released() -> Iterator[None]:
    """Releases this thread's permits while it waits, since the call that it waits for may need them."""
    permits, _held.permits = _held.permits, []
    for permit in permits:
        permit.release()
    try:
        yield
    finally:
        for permit in permits:
            permit.acquire()
        _held.permits = permits


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine from plain code: on the worker's loop, or outside a server on a new one."""
    import asyncio

    host = Host.current
    if host is not None and asyncio._get_running_loop() is host.loop:
        coroutine.close()
        raise InfermuxException("an async function cannot wait for another with `to_sync`; await it instead")
    with permits_released():
        return asyncio.run(coroutine) if host is None else host.run(coroutine)


def directly(func: Callable[[], T]) -> T:
    return func()


def on_the_loop(func: Callable[[], T]) -> T:
    async def call() -> T:
        return func()

    return wait_for(call())
