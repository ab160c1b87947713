"""The server, as a worker's model sees it."""

from __future__ import annotations

import itertools
import os
import sys
import threading
import traceback
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar

from .calls import Answer, Call, Inbox
from .errors import Code, Restart, ServerError
from .frames import BORROW, CALL, CONFIGURED, FETCH, LOG, MESSAGE, RESTART, TENSORS, Buffer, Channel, to_json
from .job import Job
from .tracing import current_span

if TYPE_CHECKING:
    import asyncio

    from .arrays import Array

T = TypeVar("T")


class Host:
    """Every method may be called from any thread, and during the load."""

    #: The host of this process, if it is a worker.
    current: Host | None = None

    def __init__(self, control: Channel) -> None:
        self._control = control
        self._numbers = itertools.count(1)
        self._inboxes: dict[int, Inbox] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._serving = False
        self._lock = threading.Lock()
        self._is_forked = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_forked", True))

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The worker's event loop.

        If it is used during the load, or a handler is a coroutine, the main thread runs it while
        serving. Otherwise it gets a thread when it is first asked for.
        """
        with self._lock:
            if self._loop is None:
                import asyncio

                # Not the policy's choice: uvloop would make the jobs socket non-blocking.
                self._loop = asyncio.SelectorEventLoop()
                if self._serving:
                    threading.Thread(target=self._loop.run_forever, name="loop", daemon=True).start()
                else:
                    asyncio.set_event_loop(self._loop)
            return self._loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on `loop` and waits for it. Not for code that the loop is running."""
        import asyncio

        loop = self.loop
        if loop.is_running() or self._serving:
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()
        return loop.run_until_complete(coroutine)

    def log(self, level: Literal["debug", "info", "warn", "error"], message: str) -> None:
        self._control.send(LOG, meta=to_json({"level": level, "message": message}))

    def log_exception(self, heading: str, error: BaseException, jobs: Iterable[Job] = ()) -> None:
        """Logs a traceback as one entry, with the ids that the request log knows `jobs` by."""
        heading += "".join(f" request_id={job.origin['request_id']}" for job in jobs if job.origin)
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        self.log("error", f"{heading}\n{''.join(lines).rstrip()}")

    def call(
        self,
        model: str,
        payload: Mapping[str, Array] | tuple[bytes, bytes],
        *,
        version: int | str | None = None,
        signature: str | None = None,
        stream: bool = False,
        on_behalf_of: Sequence[Job] = (),
        part_of: Job | None = None,
        **meta: Any,
    ) -> Call:
        """Starts a request to a model of this server, with tensors or a message's head and body.

        `version` is a number or a label. Without `stream`, there is exactly one answer.
        `on_behalf_of` names the jobs that wait for it, so that a deadlock is found. The call is traced
        as `part_of` a job, by default the only one that waits. `meta` takes the keys of `Job.meta`.
        """
        body: Sequence[Buffer]
        if isinstance(payload, tuple):
            flags, head, body = MESSAGE, payload[0], payload[1:]
        else:
            from .arrays import encode

            flags, (head, body, _) = TENSORS, encode(payload.items())
        if part_of is None and len(on_behalf_of) == 1:
            part_of = on_behalf_of[0]
        message = {
            "op": "infer",
            "model": model,
            "version": version,
            "signature": signature,
            "stream": stream,
            "jobs": [job.number for job in on_behalf_of],
            "part_of": part_of and part_of.number,
            "span": part_of and current_span(part_of),
            "request": meta,
        }
        return self._start(CALL, message, flags, head, body)

    def ask(self, op: str, body: Sequence[Buffer] = (), **fields: Any) -> Any:
        """Runs an `Operation` of `crates/support/worker/src/calls.rs` in the server. Raises `ServerError`."""
        return self._start(CALL, {"op": op, **fields}, MESSAGE, b"", body).result().meta.get("value")

    def borrow(self, jobs: Sequence[Job], size: int) -> str | None:
        """For `sharing`: the handle of a block for these jobs' outputs, if one can be had."""
        message = {"jobs": [job.number for job in jobs], "size": size}
        handle: str | None = self._start(BORROW, message, 0, b"", ()).result().meta.get("value")
        return handle

    def fetch(self, job: Job) -> dict[str, Array]:
        """For `sharing`: all of a job's inputs in the host's memory, when its blocks cannot be opened."""
        return self._start(FETCH, job.number, 0, b"", ()).result().arrays()

    def let_others_start(self, config: dict[str, Any] | None) -> None:
        """For the first worker of a model, once it knows what its `Description.config` will be."""
        self._control.send(CONFIGURED, meta=to_json(config))

    def restart(self, request: Restart) -> NoReturn:
        """Ends this process, failing the jobs that it holds, to be replaced as `request` says."""
        self._control.send(RESTART, meta=to_json({"reason": request.reason, "arguments": request.arguments}))
        exit_now(0)

    def _start(self, kind: int, fields: object, flags: int, head: bytes, body: Sequence[Buffer]) -> Call:
        if self._is_forked:
            # Its answer would go to the worker, which expects none.
            message = "a forked process cannot call the server; hint: make the call from a thread"
            raise ServerError(message, Code.FAILED_PRECONDITION)
        meta = to_json(fields)
        number = next(self._numbers)
        inbox = self._inboxes[number] = Inbox()
        self._control.send(kind, number, flags, meta, head, body)
        return Call(self._control, number, inbox)

    def deliver(self, number: int, answer: Answer) -> None:
        inbox = self._inboxes.pop(number) if answer.is_last else self._inboxes[number]
        inbox.answers.append(answer)
        inbox.changed.notify()

    def begin_serving(self) -> asyncio.AbstractEventLoop | None:
        """Returns the loop that the main thread is to run, if there is one."""
        with self._lock:
            self._serving = True
            return self._loop

    def end_serving(self) -> None:
        self._serving = False


def exit_now(status: int) -> NoReturn:
    """Exits without waiting for the threads that the model's code has left running."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
