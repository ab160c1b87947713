"""Waits for another model's answer, and tells the server when that holds up this instance.

The server needs to know only to find a deadlock, so a call that is answered soon costs no report.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextvars import ContextVar

from infermux._worker import Call, Job

_FIRST_CHECK_SECONDS = 0.1
_RECHECK_SECONDS = 1.0

#: The batch on whose behalf the running code makes its calls.
current_jobs: ContextVar[Sequence[Job]] = ContextVar("current_jobs", default=())
#: The batch whose `execute` must return before this instance takes another. Set by the worker.
executing: Sequence[Job] = ()


def wait(call: Call) -> None:
    """Blocks until an answer can be taken, or the call has ended."""
    if call.wait(_FIRST_CHECK_SECONDS):
        return
    batch, is_main = executing, threading.current_thread() is threading.main_thread()
    if is_main:
        # Outside such a batch it runs the event loop, which every job needs.
        call.report_held(batch[0].number if batch else 0)
    elif current_jobs.get() is batch:
        call.report_held(_first_held(batch))
    # We cannot tell whether `execute` waits for this thread, so a long wait is assumed to block it.
    while not call.wait(_RECHECK_SECONDS):
        if not is_main:
            call.report_held(_first_held(batch))


async def wait_async(call: Call) -> None:
    import asyncio

    timer: asyncio.TimerHandle

    def look() -> None:
        nonlocal timer
        call.report_held(_first_held(batch))
        timer = loop.call_later(_RECHECK_SECONDS, look)

    batch, loop = current_jobs.get(), asyncio.get_running_loop()
    if batch is not executing:
        return await call.arrival()
    timer = loop.call_later(_FIRST_CHECK_SECONDS, look)
    try:
        await call.arrival()
    finally:
        timer.cancel()
        call.report_held(None)


def _first_held(batch: Sequence[Job]) -> int | None:
    return batch[0].number if batch and batch is executing else None
