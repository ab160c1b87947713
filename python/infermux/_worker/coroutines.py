"""Runs `async def` handlers without a task for each.

A task costs more than all the rest of a small request, and many handlers never suspend. So one task
starts handler after handler. A handler that suspends keeps that task, and a new task starts
the rest. A handler therefore sees one `current_task()` throughout, and always has its own context.
"""

from __future__ import annotations

import asyncio
from collections import deque
from contextvars import copy_context
from threading import get_ident
from time import perf_counter
from typing import Callable

from .dispatch import MAX_BUFFER_SECONDS, Handler
from .errors import Code
from .job import Job, ResultWriter
from .resume import resume


class Coroutines:
    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        writer: ResultWriter,
        fail: Callable[[list[Job], BaseException], None],
    ) -> None:
        self._loop = loop
        self._writer = writer
        self._fail = fail
        self._waiting: deque[tuple[Handler, list[Job]]] = deque()
        self._starting = False
        # The loop itself holds tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, handler: Handler, jobs: list[Job]) -> None:
        self._waiting.append((handler, jobs))
        if not self._starting:
            self._add_task()

    def _add_task(self) -> None:
        self._starting = True
        task = self._loop.create_task(self._start_waiting())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _start_waiting(self) -> None:
        writer, waiting = self._writer, self._waiting
        suspended = None
        writer.buffering = get_ident()
        flush_at = perf_counter() + MAX_BUFFER_SECONDS
        while waiting and suspended is None:
            handler, jobs = waiting.popleft()
            context = copy_context()
            try:
                coroutine = handler(jobs)
                suspended = resume(coroutine, context.run(coroutine.send, None), context)
            except StopIteration:
                pass
            except BaseException as error:
                self._fail(jobs, error)
            if perf_counter() > flush_at:
                writer.channel.flush()
                flush_at = perf_counter() + MAX_BUFFER_SECONDS
        writer.buffering = None
        writer.flush()
        self._starting = False
        if suspended is None:
            return
        if waiting:
            self._add_task()
        try:
            await suspended
        except asyncio.CancelledError:
            for job in jobs:
                job.fail("the request was cancelled", Code.CANCELLED)
        except BaseException as error:
            self._fail(jobs, error)


def serve(loop: asyncio.AbstractEventLoop, writer: ResultWriter, step: Callable[[], bool]) -> None:
    """Runs the loop, calling `step` whenever jobs have come, until it returns false."""
    channel, loop_thread = writer.channel, get_ident()
    scheduled = False

    def flush() -> None:
        nonlocal scheduled
        scheduled = False
        channel.flush()

    def flush_soon() -> None:
        nonlocal scheduled
        if get_ident() != loop_thread:
            channel.flush()
        elif not scheduled:
            scheduled = True
            loop.call_soon(flush)

    def on_readable() -> None:
        if not step():
            loop.remove_reader(channel.socket)
            loop.stop()

    writer.flush_soon = flush_soon
    loop.add_reader(channel.socket, on_readable)
    loop.run_forever()
    writer.flush_soon = channel.flush
