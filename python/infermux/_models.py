"""Calls from Python code to any model in the same server, with no HTTP between."""

from __future__ import annotations

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from ._context import current_exchange
from ._optional import require
from ._worker import Answer, Call, Code, Host
from .exceptions import InfermuxException, InvalidArgument, NotFound, ServiceUnavailable

_EXCEPTIONS: dict[Code, type[InfermuxException]] = {
    Code.INVALID_ARGUMENT: InvalidArgument,
    Code.NOT_FOUND: NotFound,
    Code.OVERLOADED: ServiceUnavailable,
    Code.UNAVAILABLE: ServiceUnavailable,
}


class Model:
    """A model of this server, by name. It is looked up at each call, so new versions are followed.

    `version` is a number or a label. `signature` names a TensorFlow signature or a service's API.
    """

    def __init__(self, name: str, version: int | str | None = None, *, signature: str | None = None) -> None:
        self.name = name
        self.version = version
        self.signature = signature

    def infer(self, inputs: Mapping[str, Any] | None = None, /, **more: Any) -> dict[str, Any]:
        """Takes NumPy arrays by input name, and returns them by output name."""
        return _outputs(next(self._start({**(inputs or {}), **more})))

    async def infer_async(self, inputs: Mapping[str, Any] | None = None, /, **more: Any) -> dict[str, Any]:
        return _outputs(await self._start({**(inputs or {}), **more}).__anext__())

    def _start(self, inputs: dict[str, Any]) -> Call:
        if Host.current is None:
            raise InfermuxException(
                f"model '{self.name}' can be called only from code that `infermux serve` is running"
            )
        numpy = require("numpy", "A call to a model")
        job = getattr(current_exchange.get(None), "job", None)
        return Host.current.call(
            self.name,
            {name: numpy.asarray(value) for name, value in inputs.items()},
            version=self.version,
            signature=self.signature,
            on_behalf_of=[job] if job is not None and not job.done else [],
        )


def _outputs(answer: Answer) -> dict[str, Any]:
    if answer.error is None:
        return answer.arrays()
    timed_out = HTTPStatus.GATEWAY_TIMEOUT if answer.error.code is Code.DEADLINE_EXCEEDED else None
    raise _EXCEPTIONS.get(answer.error.code, InfermuxException)(str(answer.error), error_code=timed_out)
