"""One API as a server sees it: how its requests are decoded, and its results and failures worded."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .._context import Exchange, current_exchange
from .._http import Response
from .._optional import is_instance
from .._worker import Host
from ..exceptions import InfermuxException
from .batches import Arguments, DeclarationError
from .callee import Callee
from .schemas import Schema

JSON_TYPE = "application/json"
UNEXPECTED = "An unexpected error has occurred, please check the server log."


def has_status(error: BaseException) -> bool:
    """Whether it is one of the exceptions, ours or BentoML's, that a service raises to give a status."""
    return isinstance(error, InfermuxException) or is_instance(
        error, "bentoml.exceptions", "BentoMLException"
    )


class Endpoint:
    name: str
    route: str
    doc: str | None
    callee: Callee
    #: The content types of the usual request and answer.
    input_type: str
    output_type: str
    #: Flattened, in the dialect of `/schema.json`.
    input_schema: Schema
    output_schema: Schema
    #: Whether the input is one value, not a map of parameters.
    is_root_input: bool
    declared_output_type: str | None = None
    is_task = False
    max_latency_ms: int | None = None
    #: Whether `respond` must be used, because `decode` and `encode` alone will not do.
    waits = False

    def decode(self, exchange: Exchange) -> Arguments:
        raise NotImplementedError

    def arguments(self, value: Any) -> Arguments:
        """As `decode`, from the value that the JSON would have held."""
        raise NotImplementedError

    def encode(self, value: Any) -> Any:
        """Bytes for a 200 of `output_type`, or a response: ours or Starlette's."""
        raise NotImplementedError

    def checked(self, value: Any) -> Any:
        """A result as its declaration has it, before it is encoded."""
        return value

    def openapi_schemas(self) -> Sequence[Schema]:
        """The JSON Schemas of the input and the output."""
        raise NotImplementedError

    def descriptor_specs(self) -> Sequence[Schema]:
        """The input's and output's descriptors, as `bentoml.client` reads them. Empty if it has none."""
        return ()

    def example_schema(self) -> Schema:
        """The schema from which an example body is generated, in the dialect of `input_schema`."""
        return self.input_schema

    def error_body(self, status: int, error: BaseException) -> Any:
        raise NotImplementedError

    async def respond(self, exchange: Exchange) -> Any:
        return self.encode(await self.callee.call_async(*self.decode(exchange)))

    def status(self, error: BaseException) -> int:
        return int(getattr(error, "error_code", 500)) if has_status(error) else 500

    def log(self, error: BaseException) -> None:
        """A traceback for the service's own faults, once even if it failed a whole batch."""
        if Host.current is None or getattr(error, "_infermux_logged", False):
            return
        vars(error)["_infermux_logged"] = True
        if self.status(error) >= 500:
            job = getattr(current_exchange.get(None), "job", None)
            Host.current.log_exception(f"the API '{self.name}' failed", error, [job] if job else [])
        else:
            Host.current.log("debug", f"the API '{self.name}' refused a request: {str(error)[:1000]!r}")

    def failure(self, error: BaseException) -> Response:
        self.log(error)
        status = self.status(error)
        body = (
            {"error": str(error)} if isinstance(error, DeclarationError) else self.error_body(status, error)
        )
        text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), default=str)
        return Response(text.encode(errors="backslashreplace"), status, media_type=JSON_TYPE)
