"""Errors that cross between a worker and the server."""

from __future__ import annotations

import enum
from typing import Any


class Code(enum.IntEnum):
    """gRPC's status codes, and the server's two that HTTP tells apart."""

    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16
    TOO_LARGE = 17
    OVERLOADED = 18


class ServerError(Exception):
    """What the server answered in place of a result."""

    def __init__(self, message: str, code: Code = Code.INTERNAL) -> None:
        super().__init__(message)
        self.code = code


class LoadError(Exception):
    """Fails a load with this message alone. Any other exception also has its traceback logged."""


class Restart(BaseException):
    """Raised from `load` to be run again in a fresh process.

    `arguments` are merged into `Source.arguments`, for this and every later worker of the model.
    It is no `Exception`, so that it passes through the `except` clauses of the user's imports.
    """

    def __init__(self, reason: str, arguments: dict[str, Any]) -> None:
        super().__init__(reason)
        self.reason = reason
        self.arguments = arguments


def summary(error: BaseException) -> str:
    """The type and message, as a traceback's last line has them."""
    text = str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
