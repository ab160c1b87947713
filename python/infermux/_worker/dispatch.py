"""Reads batches and hands each to its handler: on this thread, on a pool, or on the event loop."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Sequence
from functools import partial
from queue import SimpleQueue
from time import perf_counter
from typing import Any, Callable

from .errors import Code, Restart, summary
from .failures import fail_batch
from .frames import LAST
from .host import Host
from .job import Job, ResultWriter
from .model import Signature

Handler = Callable[[list[Job]], Any]

#: Answers are buffered, and flushed at the end of a batch once they are this old. If the next
#: batch is slow, the server sends `FLUSH`.
MAX_BUFFER_SECONDS = 0.001


class Dispatcher:
    def __init__(self, host: Host, writer: ResultWriter, signatures: Sequence[Signature]) -> None:
        self._host = host
        self._writer = writer
        self._batch: list[Job] = []
        self._pools: dict[str, SimpleQueue[tuple[Handler, list[Job]]]] = {}
        self._coroutines: Any = None
        self._handlers = [self._route(signature) for signature in signatures]

    def _route(self, signature: Signature) -> Handler:
        if inspect.iscoroutinefunction(signature.handler):
            from .coroutines import Coroutines

            self._coroutines = self._coroutines or Coroutines(self._host.loop, self._writer, self._fail)
            return partial(self._coroutines.submit, signature.handler)
        if not signature.threads:
            return signature.handler
        if signature.pool not in self._pools:
            self._pools[signature.pool] = SimpleQueue()
            for _ in range(signature.threads):
                threading.Thread(
                    target=self._work, args=(signature.pool,), name="handler", daemon=True
                ).start()
        queue = self._pools[signature.pool]
        return lambda jobs: queue.put((signature.handler, jobs))

    def serve(self) -> None:
        """Returns when the server has no more jobs to send."""
        loop = self._host.begin_serving()
        if loop is None:
            while self._step():
                pass
        else:
            from .coroutines import serve

            serve(loop, self._writer, self._step)
        self._host.end_serving()

    def _step(self) -> bool:
        writer = self._writer
        received = writer.channel.read()
        if received is None:
            return False
        handlers, cancelled, jobs = self._handlers, writer.cancelled, self._batch
        counts = writer.journal.counts
        writer.buffering = threading.get_ident()
        flush_at = perf_counter() + MAX_BUFFER_SECONDS
        for _, flags, signature, number, meta, head, body in received:
            jobs.append(Job(writer, flags, number, meta, head, body))
            if not flags & LAST:
                continue
            counts[0] = number
            if not cancelled or (jobs := _still_wanted(jobs)):
                try:
                    handlers[signature](jobs)
                except BaseException as error:
                    self._fail(jobs, error)
            jobs = []
            if perf_counter() > flush_at:
                writer.channel.flush()
                flush_at = perf_counter() + MAX_BUFFER_SECONDS
        self._batch = jobs
        writer.buffering = None
        writer.flush()
        return True

    def _work(self, pool: str) -> None:
        while True:
            handler, jobs = self._pools[pool].get()
            try:
                if jobs := _still_wanted(jobs):
                    handler(jobs)
            except BaseException as error:
                self._fail(jobs, error)
            del jobs

    def _fail(self, jobs: list[Job], error: BaseException) -> None:
        if isinstance(error, Restart):
            self._host.restart(error)
        self._host.log_exception("a request failed", error, jobs)
        fail_batch(jobs, summary(error))


def _still_wanted(jobs: list[Job]) -> list[Job]:
    for job in jobs:
        # A cancelled step still runs: dropping it would shift later rows out of their sequences' slots.
        if job.is_cancelled() and not job.is_step:
            job.fail("the request was cancelled", Code.CANCELLED)
    return [job for job in jobs if not job.done]
