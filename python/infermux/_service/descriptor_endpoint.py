"""The endpoint of an `InferenceAPI`, whose descriptors decode requests and encode results."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from .._body import Body
from .._context import Exchange
from .._optional import is_instance
from ..exceptions import InternalServerError
from ..io import JSON, NumpyNdarray, Text
from ..io._base import is_plain
from .batches import Arguments
from .callee import Callee
from .endpoint import JSON_TYPE, Endpoint, has_status
from .schemas import Schema, client_schema

_UNEXPECTED = (
    "An error has occurred in BentoML user code when handling this request, "
    "find the error details in server logs"
)


def _client_schema(descriptor: Any) -> Schema:
    if is_plain(descriptor) and isinstance(descriptor, NumpyNdarray):
        dtype = {} if descriptor._dtype is None else {"dtype": descriptor._dtype.name}
        return {"type": "tensor", "format": "numpy-array", **dtype}
    if is_plain(descriptor) and isinstance(descriptor, (JSON, Text)):
        return client_schema(descriptor.openapi_schema())
    return {"type": "file", "format": "binary"}


class DescriptorEndpoint(Endpoint):
    def __init__(
        self, api: Any, descriptors: Sequence[Any], route: str, callee: Callee, context: Any
    ) -> None:
        self.name, self.route, self.doc = api.name, route, api.doc
        self.callee = callee
        self._api, self._context = api, context
        self._input, self._output = descriptors
        self.input_type = self._input.mime_type or "application/octet-stream"
        self.output_type = self._output.mime_type or "application/octet-stream"
        self.input_schema, self.output_schema = map(_client_schema, descriptors)
        self.is_root_input = True
        self.waits = not (is_plain(self._input) and is_plain(self._output))

    def decode(self, exchange: Exchange) -> Arguments:
        return self._placed(self._input.decode(Body(exchange.body, exchange.content_type)))

    def arguments(self, value: Any) -> Arguments:
        return self._placed(value if isinstance(self._input, Text) else self._input.validate(value))

    def _placed(self, value: Any) -> Arguments:
        api = self._api
        if api.multi_input:
            return (), {**value, api.ctx_param: self._context} if api.needs_ctx else value
        return (value, self._context) if api.needs_ctx else (value,), {}

    def encode(self, value: Any) -> Any:
        if type(value) is not dict and is_instance(value, "starlette.responses", "Response"):
            return value
        return self._output.encode(value)

    def checked(self, value: Any) -> Any:
        if isinstance(self._output, NumpyNdarray):
            return self._output.validate_array(self._output._numpy.asarray(value), InternalServerError)
        return value

    async def respond(self, exchange: Exchange) -> Any:
        if not self.waits:
            return await super().respond(exchange)
        value = await self.callee.call_async(
            *self._placed(await self._input.from_http_request(exchange.request))
        )
        if is_instance(value, "starlette.responses", "Response"):
            return value
        response = await self._output.to_http_response(value, self._context if self._api.needs_ctx else None)
        return response.encode() if isinstance(response, str) else response

    def openapi_schemas(self) -> Sequence[Schema]:
        from ..io._json import DefaultJsonEncoder

        def plain(schema: Any) -> Any:
            """BentoML's descriptors describe themselves with records of its own."""
            if hasattr(schema, "__attrs_attrs__"):
                schema = {
                    key: each
                    for key, each in DefaultJsonEncoder().default(schema).items()
                    if each is not None
                }
            return {key: plain(each) for key, each in schema.items()} if isinstance(schema, dict) else schema

        return [plain(each.openapi_schema()) or {} for each in (self._input, self._output)]

    def descriptor_specs(self) -> Sequence[Schema]:
        # With no id, a client leaves out this one API.
        return [each.to_spec() or {"id": None} for each in (self._input, self._output)]

    def example_schema(self) -> Schema:
        descriptor = self._input
        kind, sample = type(descriptor).__name__, getattr(descriptor, "sample", None)
        if kind.startswith("Pandas") and self.input_type != JSON_TYPE:
            return {"type": "file"}
        if kind.startswith("Pandas") and sample is not None:
            return {"examples": [json.loads(sample.to_json(orient=descriptor._orient))]}
        if kind in ("JSON", "NumpyNdarray", "Text") and sample is not None:
            return {"examples": [sample]}
        if kind == "NumpyNdarray":
            return {"type": "tensor", "shape": descriptor._shape}
        if kind == "PandasDataFrame" and descriptor._orient in ("records", "columns"):
            columns = descriptor._columns or [str(index) for index in range((descriptor._shape or [2])[-1])]
            return {"type": "dataframe", "orient": descriptor._orient, "columns": columns}
        return client_schema(self.openapi_schemas()[0])

    def error_body(self, status: int, error: BaseException) -> Any:
        if not has_status(error):
            return _UNEXPECTED
        is_told = status < 500 and status not in (401, 403)
        return f"BentoService error handling API request: {error}" if is_told else ""
