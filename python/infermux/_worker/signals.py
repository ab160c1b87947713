"""A condition that threads and coroutines can both wait on."""

from __future__ import annotations

import contextlib
import threading
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    import asyncio


class Signal:
    """Whoever changes the state that others wait for calls `notify` afterwards."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._futures: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        with self._condition:
            futures, self._futures = self._futures, []
            self._condition.notify_all()
        for future in futures:
            # The waiter's loop may have closed since.
            with contextlib.suppress(RuntimeError):
                future.get_loop().call_soon_threadsafe(_resolve, future)

    def wait(self, holds: Callable[[], object], seconds: float | None = None) -> bool:
        with self._condition:
            return bool(self._condition.wait_for(holds, seconds))

    async def wait_async(self, holds: Callable[[], object]) -> None:
        import asyncio

        while True:
            with self._condition:
                if holds():
                    return
                future = asyncio.get_running_loop().create_future()
                self._futures.append(future)
            await future


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
