"""The endpoint of a class-style method, whose type hints define its request and response."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from pathlib import Path, PurePath
from typing import Any

from pydantic import BaseModel, ValidationError

from .._body import FORM, URL_ENCODED_FORM, Body
from .._context import Exchange
from .._http import Response
from .._optional import is_instance
from .._worker import LoadError
from ..exceptions import BadInput, InfermuxException
from .batches import Arguments, DeclarationError
from .callee import Callee, as_async_iterator
from .endpoint import JSON_TYPE, UNEXPECTED, Endpoint
from .files import file_response, image_response
from .forms import read_form
from .schemas import Schema, adapter, client_schema, file_schema, is_root
from .uploads import Uploads
from .writer import json_writer

_PICKLE = "application/vnd.bentoml+pickle"
_PLAIN = frozenset((dict, list, str, int, float, bool, type(None)))


def _media_type(spec: Any, schema: Schema) -> str:
    if spec.media_type or schema.get("type") == "file":
        return str(spec.media_type or schema.get("content_type") or "application/octet-stream")
    if any(map(file_schema, schema.get("properties", {}).values())):
        return FORM
    return "text/plain" if schema.get("type") == "string" else JSON_TYPE


class MethodEndpoint(Endpoint):
    def __init__(self, method: Any, route: str, callee: Callee, uploads: Uploads) -> None:
        self.name, self.route, self.doc = method.name, route, method.doc
        self.callee = callee
        self.is_task = method.is_task
        self.declared_output_type = method.output_spec.media_type
        self.max_latency_ms = method.max_latency_ms if method.batchable else None
        self._method, self._uploads = method, uploads

        self._input, self._output = adapter(method.input_spec), adapter(method.output_spec)
        self._validate_json = self._input.validator.validate_json
        self._validate_output = self._output.validator.validate_python
        self.is_root_input = is_root(method.input_spec) or hasattr(method.input_spec, "__root_input__")
        self._gives_model = not is_root(method.output_spec)
        self.input_schema = client_schema(self._input.json_schema())
        self.output_schema = client_schema(self._output.json_schema())
        self._write = json_writer(self._output.serializer, self.output_schema)
        self.input_type = _media_type(method.input_spec, self.input_schema)
        self.output_type = _media_type(method.output_spec, self.output_schema)
        self._fields: dict[str, Schema] = self.input_schema.get("properties", {})
        self._has_files = self.input_type == FORM or self.input_schema.get("type") == "file"
        self._is_plain_json = self.input_type == JSON_TYPE and not self.is_root_input
        code = getattr(callee.func, "__wrapped__", callee.func)
        self._spreads = {"args", "kwargs"} & _variadic_names(code) & self._fields.keys()
        self.waits = self._has_files and bool(uploads.fetch_hosts)
        if method.batchable and (callee.is_stream or not (self.is_root_input or len(self._fields) == 1)):
            raise LoadError(
                f"the batchable API '{self.name}' must take exactly one argument besides the context, "
                "and return its result; put several values in a list of pydantic models"
            )

    def decode(self, exchange: Exchange) -> Arguments:
        if self._is_plain_json and exchange.head.startswith(b"application/json\n"):
            try:
                model = self._validate_json(exchange.body)
            except ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":
                    raise
            else:
                return self._spread(model) if self._spreads else ((), model.__dict__)
        return self._decode(Body(exchange.body, exchange.content_type), exchange)

    async def respond(self, exchange: Exchange) -> Any:
        import asyncio

        arguments = await asyncio.to_thread(self.decode, exchange) if self.waits else self.decode(exchange)
        return self.encode(await self.callee.call_async(*arguments))

    def _decode(self, body: Body, exchange: Exchange) -> Arguments:
        media_type, kind = body.media_type, self.input_schema.get("type")
        if media_type == _PICKLE:
            raise InfermuxException(
                f"{_PICKLE} is not allowed in main server", error_code=HTTPStatus.UNSUPPORTED_MEDIA_TYPE
            )
        if kind == "file":
            parts = body.parts() if media_type == FORM else [body]
            if not parts:
                raise BadInput("the form has no file")
            return self.arguments(self._uploads.value("body", parts[0], self.input_schema, exchange))
        if kind == "string":
            return self.arguments(body.data if self.input_schema.get("format") == "binary" else body.text())
        if media_type == "text/csv":
            tables = [name for name, schema in self._fields.items() if schema.get("type") == "dataframe"]
            if kind == "dataframe" or len(tables) == 1:
                from .._csv import read_csv

                frame = read_csv(body.text())
                return self.arguments({tables[0]: frame} if tables else frame)
        # `curl -d` calls any body a form.
        is_json = body.data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"[")
        if kind == "object" and (media_type == FORM or (media_type == URL_ENCODED_FORM and not is_json)):
            return self.arguments(read_form(body, self._fields, self._uploads, exchange))
        if not body.data and is_root(self._method.input_spec):
            field = self._method.input_spec.model_fields["root"]
            if not field.is_required():
                return (field.get_default(call_default_factory=True),), {}
        model = self._validate_json(body.text() or "{}")
        if self._has_files:
            self._refuse_values_for_files(model)
        return self._spread(model)

    def _refuse_values_for_files(self, model: Any) -> None:
        """BentoML's own validator of images lets any JSON value through."""
        for name, schema in self._fields.items():
            if (
                file_schema(schema)
                and name in model.model_fields_set
                and getattr(model, name) not in (None, [])
            ):
                raise BadInput(f"'{name}' is a file; send it as a part of a {FORM} body")

    def arguments(self, value: Any) -> Arguments:
        return self._spread(self._input.validate_python(value))

    def _spread(self, model: Any) -> Arguments:
        if self.is_root_input:
            return (model,), {}
        kwargs, args = dict(model.__dict__), []
        if "args" in self._spreads:
            before = list(kwargs)[: list(kwargs).index("args")]
            args = [*(kwargs.pop(name) for name in before), *kwargs.pop("args")]
        if "kwargs" in self._spreads:
            kwargs = {**kwargs.pop("kwargs"), **kwargs}
        return args, kwargs

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        """Validates the arguments of a call that is made in Python."""
        kwargs = {name: value for name, value in kwargs.items() if name not in self.callee.constants}
        if self.is_root_input or self._spreads or len(args) > len(self._fields):
            return args, kwargs
        fields = self._method.input_spec.model_fields
        given = {**dict(zip(fields, args)), **kwargs}
        values = {getattr(fields.get(name), "alias", None) or name: value for name, value in given.items()}
        for name, schema in self._fields.items():
            if schema.get("type") == "file" and not schema.get("pil") and isinstance(values.get(name), str):
                values[name] = Path(values[name])
        return self.arguments(values)

    def checked(self, value: Any) -> Any:
        if self._gives_model and isinstance(value, BaseModel):
            return value
        try:
            return self._validate_output(value)
        except ValidationError as error:
            first = error.errors()[0]
            raise DeclarationError(
                f"the API '{self.name}' returned a value that does not fit its annotation: {first['msg']}"
            ) from error

    def encode(self, value: Any) -> Any:
        if type(value) not in _PLAIN and (special := self._special(value)) is not None:
            return special
        value = self.checked(value)
        if self._gives_model:
            if self.output_type == FORM:
                raise DeclarationError("Multipart response is not supported yet")
            return value.model_dump_json().encode()
        if isinstance(value, (str, bytes)):
            return value.encode() if isinstance(value, str) else value
        return self._write(value)

    def _special(self, value: Any) -> Any:
        if self.callee.is_stream and hasattr(value, "__aiter__"):
            return Response(self._encoded_items(value), media_type=self.output_type)
        if is_instance(value, "starlette.responses", "Response"):
            return value
        if isinstance(value, PurePath):
            return file_response(Path(value), self.output_type)
        if is_instance(value, "PIL.Image", "Image"):
            return image_response(value)
        if hasattr(value, "__anext__") or hasattr(value, "__next__"):
            items = as_async_iterator(value, self.callee.threads)
            return Response(self._encoded_items(items), media_type=self.output_type)
        return None

    async def _encoded_items(self, items: Any) -> AsyncIterator[Any]:
        try:
            async for item in items:
                encoded = item if isinstance(item, (str, bytes)) else self.encode(item)
                yield getattr(encoded, "body", encoded)
        finally:
            if hasattr(items, "aclose"):
                await items.aclose()

    def openapi_schemas(self) -> Sequence[Schema]:
        return [each.json_schema(mode="serialization") for each in (self._input, self._output)]

    def status(self, error: BaseException) -> int:
        return 400 if isinstance(error, ValidationError) else super().status(error)

    def error_body(self, status: int, error: BaseException) -> Any:
        if isinstance(error, ValidationError):
            return {
                "error": f"{error.error_count()} validation error for {error.title}",
                "detail": error.errors(include_context=False, include_input=False),
            }
        if status in (401, 403):
            return {"error": "Authorization error"}
        return {"error": UNEXPECTED} if status >= 500 else [{"error": str(error)}]


def _variadic_names(func: Any) -> set[str]:
    names = {inspect.Parameter.VAR_POSITIONAL: "args", inspect.Parameter.VAR_KEYWORD: "kwargs"}
    return {names.get(parameter.kind, "") for parameter in inspect.signature(func).parameters.values()}  # type: ignore[call-overload]
