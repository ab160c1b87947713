"""A call to a batchable function from code in the same worker."""

from __future__ import annotations

import copy
from contextvars import copy_context
from typing import Any

from .._context import current_exchange
from .batches import Arguments, Call

_IMMUTABLE = frozenset((str, bytes, int, float, bool, type(None)))


class InnerCall(Call):
    def __init__(self, arguments: Arguments) -> None:
        from concurrent.futures import Future

        self.arguments = self._backup = arguments
        self.exchange, self.context = current_exchange.get(None), copy_context()
        self.future: Future[Any] = Future()

    def can_repeat(self) -> bool:
        args, kwargs = self.arguments
        try:
            self._backup = (
                [_backup(each) for each in args],
                {key: _backup(each) for key, each in kwargs.items()},
            )
        except Exception:  # Not everything can be copied.
            return False
        return True

    def repeated(self) -> Arguments:
        return self._backup

    def give(self, result: Any) -> None:
        self.future.set_result(result)

    def fail(self, error: BaseException) -> None:
        self.future.set_exception(error)


def _backup(value: Any) -> Any:
    """Copies a list of mutable objects, which the function could change. Joining copies the rest."""
    is_exposed = isinstance(value, (list, tuple)) and not _IMMUTABLE.issuperset(map(type, value))
    return copy.deepcopy(value) if is_exposed else value
