"""Lets an API answer requests of named tensors, from KServe V2, TensorFlow Serving's API or another model.

Each parameter is an input. A tensor with one more dimension than its parameter has holds one call
in each row, and the results are stacked. What no tensor can hold travels as JSON text in BYTES.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._arrays import to_array
from .._context import Exchange, current_exchange
from .._optional import is_instance, require
from .._worker import Code, Job, TensorSpec
from ..exceptions import BadInput
from ..io._json import plain_value
from .batches import DeclarationError
from .callee import FAILURES
from .endpoint import UNEXPECTED, Endpoint
from .schemas import Schema

MAX_CALLS = 65_536
_SCALARS = {"number": "FP64", "integer": "INT64", "boolean": "BOOL", "string": "BYTES"}
_CODES = {
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    429: Code.RESOURCE_EXHAUSTED,
    503: Code.UNAVAILABLE,
}


@dataclass
class Port:
    """One input or output. `depth` counts its lists, and is `None` for an array of any rank."""

    name: str
    schema: Schema
    datatype: str
    depth: int | None
    is_json: bool = False

    @classmethod
    def of(cls, name: str, schema: Schema) -> Port:
        if schema.get("type") == "tensor":
            dtype = str(schema.get("dtype", "float32")).upper().replace("FLOAT", "FP").rstrip("_")
            known = dtype == "BOOL" or (dtype.startswith(("FP", "INT", "UINT")) and dtype[-1].isdigit())
            return cls(name, schema, dtype if known else "FP32", None)
        depth, inner = 0, schema
        while inner.get("type") == "array" and isinstance(inner.get("items"), dict):
            depth, inner = depth + 1, inner["items"]
        kind = str(inner.get("type"))
        return cls(name, inner, _SCALARS.get(kind, "BYTES"), depth, is_json=kind not in _SCALARS)

    def value(self, array: Any) -> Any:
        if self.depth is None:
            shape = self.schema.get("shape")
            if self.schema.get("dtype", array.dtype.name) != array.dtype.name:
                array = to_array(array, self.schema["dtype"])
            return array if shape is None else array.reshape(shape)
        return self._read(array.tolist() if hasattr(array, "tolist") else array)

    def _read(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self._read(each) for each in item] if self.datatype == "BYTES" else item
        if not isinstance(item, bytes) or self.schema.get("format") == "binary":
            return item
        return json.loads(item) if self.is_json else item.decode()

    def array(self, value: Any) -> Any:
        numpy = require("numpy", "A tensor request")
        if self.depth is None:
            return numpy.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        if self.datatype != "BYTES":
            return numpy.array(value, {"FP64": "f8", "INT64": "i8", "BOOL": "?"}[self.datatype])
        return numpy.array(self._written(value, self.depth), object)

    def _written(self, value: Any, depth: int) -> Any:
        if depth:
            return [self._written(each, depth - 1) for each in value]
        if self.is_json:
            value = value.to_dict(orient="records") if is_instance(value, "pandas", "DataFrame") else value
            return json.dumps(value, default=plain_value, ensure_ascii=False).encode()
        return value if isinstance(value, bytes) else str(getattr(value, "value", value)).encode()


def has_file(schema: Schema) -> bool:
    inner = [*schema.get("properties", {}).values(), schema.get("items")]
    return schema.get("type") == "file" or any(has_file(each) for each in inner if isinstance(each, dict))


def takes_tensors(endpoint: Endpoint) -> bool:
    return not (
        endpoint.callee.is_stream or has_file(endpoint.input_schema) or has_file(endpoint.output_schema)
    )


def input_ports(endpoint: Endpoint) -> list[Port]:
    given = endpoint.input_schema
    return [Port.of(*item) for item in given.get("properties", {"input": given}).items()]


class TensorEndpoint:
    def __init__(self, endpoint: Endpoint, refusal: Callable[[str], int | None]) -> None:
        """`refusal` gives the status with which the service's middleware turns a route's request away."""
        self._endpoint, self._refusal = endpoint, refusal
        given, result = endpoint.input_schema, endpoint.output_schema
        self._is_one_value = "properties" not in given
        self._inputs = input_ports(endpoint)
        # A field that may be missing cannot be an output, so such a result stays whole.
        fields = result.get("properties", {})
        self._has_fields = bool(fields) and fields.keys() == set(result.get("required", ()))
        self._outputs = [
            Port.of(*item) for item in (fields if self._has_fields else {"output": result}).items()
        ]

    def input_specs(self) -> list[TensorSpec]:
        required = self._endpoint.input_schema.get("required", ())
        optional = [not self._is_one_value and port.name not in required for port in self._inputs]
        return [
            TensorSpec(port.name, port.datatype, None, each) for port, each in zip(self._inputs, optional)
        ]

    def output_specs(self) -> list[TensorSpec]:
        return [TensorSpec(port.name, port.datatype) for port in self._outputs]

    def handle(self, jobs: list[Job]) -> None:
        (job,) = jobs
        exchange = Exchange(b"", b"", job)
        token = current_exchange.set(exchange)
        try:
            if (status := self._refusal(self._endpoint.route)) is not None:
                message = (
                    f"the service's middleware answered {status}; call POST {self._endpoint.route} instead"
                )
                job.fail(message, _CODES.get(status, Code.PERMISSION_DENIED))
            else:
                job.finish_arrays(self._run(job))
        except FAILURES as error:
            self._fail(job, error)
        finally:
            exchange.remove_temp_dir()
            current_exchange.reset(token)

    def _fail(self, job: Job, error: BaseException) -> None:
        self._endpoint.log(error)
        status = self._endpoint.status(error)
        message = str(error) if status < 500 or isinstance(error, DeclarationError) else UNEXPECTED
        if status == 400 and is_instance(error, "pydantic_core", "ValidationError"):
            found = error.errors()  # type: ignore[attr-defined]
            message = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in found[:10])
        default = Code.INVALID_ARGUMENT if status < 500 else Code.INTERNAL
        job.fail("Authorization error" if status in (401, 403) else message, _CODES.get(status, default))

    def _run(self, job: Job) -> list[tuple[str, Any]]:
        numpy, endpoint = require("numpy", "A tensor request"), self._endpoint
        rows, calls = self._calls(job.arrays())
        arguments = [endpoint.arguments(call["input"] if self._is_one_value else call) for call in calls]
        results = [
            endpoint.checked(endpoint.callee.call(*each)) for each in arguments if not job.is_cancelled()
        ]
        outputs = []
        for port in self._outputs:
            values = [_field(result, port.name) if self._has_fields else result for result in results]
            try:
                arrays = [port.array(value) for value in values]
                array = numpy.stack(arrays) if rows else numpy.atleast_1d(arrays[0])
            except (ValueError, TypeError, OverflowError, IndexError) as error:
                raise DeclarationError(
                    f"the result of '{endpoint.name}' does not fit a {port.datatype} tensor '{port.name}'; "
                    f"call POST {endpoint.route} instead"
                ) from error
            outputs.append((port.name, array))
        return outputs

    def _calls(self, arrays: dict[str, Any]) -> tuple[bool, list[dict[str, Any]]]:
        """Whether the request is one of rows, and the values of each call."""
        given = [(port, arrays[port.name]) for port in self._inputs if port.name in arrays]
        lists = [array.ndim > port.depth if port.depth else False for port, array in given if port.depth != 0]
        by_rows = bool(given) and (not lists or any(lists))
        columns = {}
        for port, array in given:
            if port.depth == 0:
                cells = list(array.reshape(-1))
            else:
                cells = list(array) if port.depth and array.ndim > port.depth else [array]
            if len(cells) > MAX_CALLS:
                raise BadInput(f"input '{port.name}' holds {len(cells)} calls, and the limit is {MAX_CALLS}")
            try:
                columns[port.name] = [port.value(cell) for cell in cells]
            except (ValueError, TypeError, RecursionError) as error:
                wanted = "JSON text" if port.is_json else "its parameter"
                message = f"input '{port.name}' cannot be read as {wanted}: {error}"
                if port.is_json:
                    message += (
                        "; hint: send JSON, with text in double quotes, give the parameter a type hint "
                        f"such as `str`, or call POST {self._endpoint.route}"
                    )
                raise BadInput(message) from None
        count = max(map(len, columns.values()), default=1) if by_rows else 1
        for name, values in columns.items():
            if not values or len(values) not in (1, count):
                raise BadInput(f"input '{name}' has {len(values)} values, and needs {count or 1}")
        return by_rows, [
            {name: values[row % len(values)] for name, values in columns.items()} for row in range(count)
        ]


def _field(result: Any, name: str) -> Any:
    if isinstance(result, dict):
        return result[name]
    aliases = {field.alias: key for key, field in getattr(type(result), "model_fields", {}).items()}
    return getattr(result, aliases.get(name, name))
