"""Exceptions that choose an answer's HTTP status.

The message of a 4xx exception reaches the client, except for 401 and 403. That of a 5xx does not.
"""

from __future__ import annotations

from http import HTTPStatus


class InfermuxException(Exception):
    """The base class. Set `error_code` on a subclass or an instance to choose the status."""

    error_code: int = HTTPStatus.INTERNAL_SERVER_ERROR

    def __init__(self, message: str, *, error_code: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        if error_code is not None:
            self.error_code = error_code


BentoMLException = InfermuxException


class InvalidArgument(InfermuxException):
    """An argument, in a request or a definition, is not acceptable."""

    error_code = HTTPStatus.BAD_REQUEST


class BadInput(InvalidArgument):
    """A request's body is not what the API takes."""


class NotFound(InfermuxException):
    """The thing that was named does not exist."""

    error_code = HTTPStatus.NOT_FOUND


class UnprocessableEntity(InfermuxException):
    """A request is well formed, but cannot be acted on."""

    error_code = HTTPStatus.UNPROCESSABLE_ENTITY


class ServiceUnavailable(InfermuxException):
    """The service cannot take the request now."""

    error_code = HTTPStatus.SERVICE_UNAVAILABLE


class InternalServerError(InfermuxException):
    """A valid request could not be answered."""


class MissingDependencyException(InfermuxException):
    """A library that a feature needs is not installed."""
