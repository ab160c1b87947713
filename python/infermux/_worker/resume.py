"""Resumes a coroutine that was started with `send`, which shows cheaply whether it suspends."""

from __future__ import annotations

import types
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any, Callable


@types.coroutine
def resume(
    coroutine: Coroutine[Any, Any, Any], awaited: Any, context: Context | None = None
) -> Generator[Any, Any, Any]:
    """Relays between the awaiting task and a coroutine that has already yielded `awaited`."""
    while True:
        step: Callable[[Any], Any]
        try:
            step, value = coroutine.send, (yield awaited)
        except BaseException as error:
            step, value = coroutine.throw, error
        try:
            awaited = step(value) if context is None else context.run(step, value)
        except StopIteration as stop:
            return stop.value
