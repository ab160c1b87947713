"""One request, and the ways to answer it."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Sequence
from threading import get_ident
from types import ModuleType
from typing import TYPE_CHECKING, Any, Callable

from .errors import Code
from .frames import (
    ERROR,
    HEADER,
    LARGE,
    LAST,
    MESSAGE,
    MIN_COST,
    NO_CLIENT,
    RELEASE,
    RESCHEDULE,
    RESULT,
    STEP,
    TENSORS,
    WINDOW,
    Buffer,
    Channel,
    to_json,
)
from .journal import Journal
from .signals import Signal

if TYPE_CHECKING:
    from .arrays import Array

_pack = HEADER.pack
_arrays: Any = None


def _import_arrays() -> ModuleType:
    global _arrays
    from . import arrays

    _arrays = arrays
    return arrays


class Window:
    """How far a stream has run ahead of its reader. Each count has one writer."""

    def __init__(self) -> None:
        self.sent = 0
        self.acknowledged = 0
        self.changed = Signal()


class ResultWriter:
    """Buffers a worker's answers, and tracks streams and cancellations. Other jobs need no entry here."""

    def __init__(self, channel: Channel, journal: Journal) -> None:
        self.journal = journal
        self.channel = channel
        self.pending = channel.pending
        #: The thread that flushes at the end of its loop, so that its answers may be buffered.
        self.buffering: int | None = None
        #: Flushes, or schedules a flush, after an answer from any other thread.
        self.flush_soon: Callable[[], None] = channel.flush
        #: Ids of cancelled jobs. Each stays until the server has seen the job end.
        self.cancelled: set[int] = set()
        self.windows: dict[int, Window] = {}
        self.watchers: dict[int, list[Callable[[], object]]] = {}
        self.lock = threading.Lock()

    def flush(self) -> None:
        self.channel.flush()
        self.journal.clear()

    def cancel(self, number: int) -> list[Callable[[], object]]:
        """Marks a job as cancelled, and returns its `on_cancel` callbacks."""
        with self.lock:
            self.cancelled.add(number)
            watchers = self.watchers.pop(number, [])
        self.credit(number, 0)
        return watchers

    def credit(self, number: int, size: int) -> None:
        window = self.windows.get(number)
        if window is not None:
            window.acknowledged += size
            window.changed.notify()


class Job:
    """A request: tensors, or a message with a `head` and a `body`.

    It ends with one call of `finish`, `finish_arrays`, `end`, `fail`, `reschedule` or `retry_alone`;
    later ones do nothing. Before that, a job of a streaming signature may `send` any number of parts.
    """

    __slots__ = ("_flags", "_meta", "_writer", "body", "done", "head", "number", "was_abandoned")

    def __init__(
        self, writer: ResultWriter, flags: int, number: int, meta: bytes, head: bytes, body: Any
    ) -> None:
        self._writer = writer
        self._flags = flags
        self._meta: Any = meta
        self.number = number
        self.head = head
        self.body: bytes = body
        self.done = False
        #: Set by a handler that stops at a cancellation, since `is_cancelled` ends with the job.
        self.was_abandoned = False

    @property
    def has_tensors(self) -> bool:
        return bool(self._flags & TENSORS)

    @property
    def has_client(self) -> bool:
        """False for a filler row and a warm-up sample."""
        return not self._flags & NO_CLIENT

    @property
    def is_step(self) -> bool:
        """Whether it is a step of one of this model's sequences."""
        return bool(self._flags & STEP)

    def arrays(self) -> dict[str, Array]:
        """The input tensors by name, writable. BYTES are object arrays of `bytes`."""
        if not self._flags & TENSORS:
            return {}
        arrays: dict[str, Array] = (_arrays or _import_arrays()).decode(self.head, self.body)
        return arrays

    @property
    def meta(self) -> dict[str, Any]:
        """Whichever the request has of `id`, `outputs`, `parameters`, `priority`, `timeout_us`,
        `sequence` (with `id`, `start` and `end`), `origin` and `gpu`."""
        if isinstance(self._meta, bytes):
            self._meta = json.loads(self._meta) if self._meta else {}
        meta: dict[str, Any] = self._meta
        return meta

    @property
    def origin(self) -> dict[str, str]:
        """Of a request that is logged or traced: its `request_id`, and W3C's fields if it is traced."""
        return self.meta.get("origin", {}) if self._meta else {}

    def is_cancelled(self) -> bool:
        """Whether the caller has left or run out of time. The job must still be ended."""
        return self.number in self._writer.cancelled

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Has `callback` run, on any thread, if the job is cancelled. It must not block."""
        writer = self._writer
        with writer.lock:
            if self.number not in writer.cancelled:
                if not self.done:
                    writer.watchers.setdefault(self.number, []).append(callback)
                return
        callback()

    def finish(self, head: bytes, body: bytes) -> None:
        """Answers with a message."""
        self._end(RESULT, MESSAGE | LAST, b"", head, (body,), len(body))

    def finish_arrays(
        self,
        arrays: Iterable[tuple[str, Array]],
        parameters: dict[str, Any] | None = None,
        gpu: Sequence[object] = (),
    ) -> None:
        """Answers with named tensors. Raises `TypeError`, and stays open, if one cannot be carried.

        `gpu` is for `sharing.finish`.
        """
        head, pieces, size = (_arrays or _import_arrays()).encode(arrays)
        meta = to_json({"parameters": parameters or {}, "gpu": gpu}) if parameters or gpu else b""
        self._end(RESULT, TENSORS | LAST, meta, head, pieces, size)

    def end(self) -> None:
        """Ends a stream whose last part has been sent."""
        self._end(RESULT, LAST, b"", b"", (), 0)

    def fail(self, message: str, code: int = Code.INTERNAL) -> None:
        self._end(RESULT, ERROR | LAST, to_json({"code": code, "message": message}), b"", (), 0)

    def reschedule(self) -> None:
        """Puts the request back in the server's queue. It returns as a new job with the same caller."""
        self._end(RESCHEDULE, 0, b"", b"", (), 0)

    def retry_alone(self) -> None:
        """Has the server send this step again, as it came, in a batch with no other."""
        self._end(RESCHEDULE, ERROR, b"", b"", (), 0)

    def release(self) -> None:
        """Stops counting this open job against the signature's concurrency and the timeout."""
        if not self.done:
            self._writer.channel.send(RELEASE, self.number)

    def send(self, head: bytes, body: bytes) -> bool:
        """Sends one part, once the caller has room for it. False if the caller has left."""
        return self._send(MESSAGE, b"", head, (body,), len(body))

    def send_arrays(
        self, arrays: Iterable[tuple[str, Array]], parameters: dict[str, Any] | None = None
    ) -> bool:
        meta = to_json({"parameters": parameters}) if parameters else b""
        return self._send(TENSORS, meta, *(_arrays or _import_arrays()).encode(arrays))

    def send_error(self, message: str, code: int = Code.INTERNAL) -> bool:
        return self._send(ERROR, to_json({"code": code, "message": message}), b"", (), 0)

    async def wait_for_credit(self) -> None:
        """Waits until `send` would not block. Coroutines call it before each part."""
        window = self._writer.windows.get(self.number)
        if window is not None and not self._has_room(window):
            await window.changed.wait_async(lambda: self._has_room(window))

    def _has_room(self, window: Window) -> bool:
        return window.sent - window.acknowledged < WINDOW or self.done or self.is_cancelled()

    def _send(self, flags: int, meta: bytes, head: bytes, body: Sequence[Buffer], size: int) -> bool:
        writer = self._writer
        if self.done:
            return False
        window = writer.windows.get(self.number) or writer.windows.setdefault(self.number, Window())
        if not self._has_room(window):
            window.changed.wait(lambda: self._has_room(window))
        if self.is_cancelled():
            return False
        with writer.lock:
            window.sent += max(size, MIN_COST)
        writer.channel.send(RESULT, self.number, flags, meta, head, body)
        return True

    def _end(
        self, kind: int, flags: int, meta: bytes, head: bytes, body: Sequence[Buffer], size: int
    ) -> None:
        if self.done:
            return
        self.done = True
        writer = self._writer
        if writer.windows or writer.watchers:
            writer.credit(self.number, 0)
            writer.windows.pop(self.number, None)
            writer.watchers.pop(self.number, None)
        if size > LARGE:
            writer.channel.send(kind, self.number, flags, meta, head, body)
            return
        header = _pack(kind, flags, 0, len(meta), len(head), size, self.number)
        frame = b"".join((header, meta, head, *body))
        writer.pending.append(frame)
        if writer.buffering != get_ident():
            writer.flush_soon()
        elif not writer.journal.keep(frame):
            writer.flush()
