"""Calls from a worker to the server, and their answers."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Any

from .errors import Code, ServerError
from .frames import CANCEL, CREDIT, ERROR, HELD, LAST, MESSAGE, MIN_COST, TENSORS, WINDOW, Channel, to_json
from .signals import Signal

if TYPE_CHECKING:
    from .arrays import Array


class Answer:
    """One response from another model: tensors, a message, an error, or the bare end of a stream."""

    def __init__(self, flags: int, meta: bytes, head: bytes, body: Any) -> None:
        self.meta: dict[str, Any] = json.loads(meta) if meta else {}
        self.head = head
        self.body: bytes = body
        self.has_tensors = bool(flags & TENSORS)
        self.is_empty = not flags & (TENSORS | MESSAGE | ERROR)
        self.is_last = bool(flags & LAST)
        self.error = ServerError(self.meta["message"], Code(self.meta["code"])) if flags & ERROR else None

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.meta.get("parameters", {}))

    def arrays(self) -> dict[str, Array]:
        from .arrays import decode

        return decode(self.head, self.body) if isinstance(self.body, bytearray) else {}


class Inbox:
    """The answers to one call that have come and not been taken."""

    def __init__(self) -> None:
        self.answers: deque[Answer] = deque()
        self.changed = Signal()


class Call:
    """A call under way. Iterating, plainly or with `async for`, gives every answer, errors too.

    Dropping it cancels the call.
    """

    def __init__(self, control: Channel, number: int, inbox: Inbox) -> None:
        self._control = control
        self._number = number
        self._inbox = inbox
        self._taken = 0
        self._answers_taken = 0
        self._first_held: int | None = None
        #: Whether the last answer has been taken.
        self.has_ended = False

    def result(self) -> Answer:
        """Waits for the first answer, and raises `ServerError` if it is an error."""
        answer = next(self)
        if answer.error is not None:
            raise answer.error
        return answer

    def cancel(self) -> None:
        if not self.has_ended:
            self._control.send(CANCEL, self._number)

    def __del__(self) -> None:
        self.cancel()

    def __iter__(self) -> Iterator[Answer]:
        return self

    def __next__(self) -> Answer:
        if self.has_ended:
            raise StopIteration
        self._inbox.changed.wait(lambda: self._inbox.answers)
        return self._take()

    def __aiter__(self) -> AsyncIterator[Answer]:
        return self

    async def __anext__(self) -> Answer:
        if self.has_ended:
            raise StopAsyncIteration
        await self.arrival()
        return self._take()

    def wait(self, seconds: float) -> bool:
        """Whether, within this time, there is an answer to take or none to come."""
        return self.has_ended or self._inbox.changed.wait(lambda: self._inbox.answers, seconds)

    async def arrival(self) -> None:
        """Waits until there is an answer to take or none to come."""
        await self._inbox.changed.wait_async(lambda: self._inbox.answers or self.has_ended)

    def report_held(self, first_job: int | None) -> None:
        """Tells the server that the jobs from this number on wait for the next answer. `None` if none does.

        If that answer could then never come, the server fails one of the calls in the deadlock.
        """
        if first_job != self._first_held:
            self._first_held = first_job
            self._control.send(HELD, self._number, meta=to_json([self._answers_taken, first_job]))

    def _take(self) -> Answer:
        answer = self._inbox.answers.popleft()
        self.has_ended = answer.is_last
        self._answers_taken, self._first_held = self._answers_taken + 1, None
        self._taken += max(len(answer.body), MIN_COST)
        if self._taken >= WINDOW // 4 and not self.has_ended:
            self._control.send(CREDIT, self._number, meta=to_json(self._taken))
            self._taken = 0
        return answer
