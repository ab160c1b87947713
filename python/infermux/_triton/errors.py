"""Triton's error types, and their codes in the server."""

from __future__ import annotations

from infermux._worker import Code, ServerError

#: In the order of Triton's numbers.
_CODES = (
    Code.UNKNOWN,
    Code.INTERNAL,
    Code.NOT_FOUND,
    Code.INVALID_ARGUMENT,
    Code.UNAVAILABLE,
    Code.UNIMPLEMENTED,
    Code.ALREADY_EXISTS,
    Code.CANCELLED,
)
_NEAREST = {
    Code.DEADLINE_EXCEEDED: Code.UNAVAILABLE,
    Code.OVERLOADED: Code.UNAVAILABLE,
    Code.TOO_LARGE: Code.INVALID_ARGUMENT,
}


def text(value: object) -> str:
    """Triton takes `bytes` wherever it takes text, and models pass it the elements of BYTES tensors."""
    if value is None:
        raise TypeError("expected text, not None")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class TritonModelException(Exception):
    def message(self) -> str:
        return str(self)


class TritonError:
    """Carried by a response, to fail one request."""

    UNKNOWN, INTERNAL, NOT_FOUND, INVALID_ARG, UNAVAILABLE, UNSUPPORTED, ALREADY_EXISTS, CANCELLED = range(8)

    def __init__(self, message: str, code: int = INTERNAL) -> None:
        if code not in range(len(_CODES)):
            raise TritonModelException(f"{code!r} is not one of TritonError's codes")
        self._message = text(message)
        self._code = code

    def message(self) -> str:
        return self._message

    def code(self) -> int:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, {self._code})"


def server_code(error: TritonError) -> Code:
    return _CODES[error.code()]


def from_server(error: ServerError) -> TritonError:
    code = _NEAREST.get(error.code, error.code)
    return TritonError(str(error), _CODES.index(code) if code in _CODES else TritonError.INTERNAL)
