"""Generates an example call that an API's types accept, for the console and the server's OpenAPI document.

Whatever the service says itself comes first: a field's examples or default, a descriptor's sample.
"""

from __future__ import annotations

import contextlib
import json
import math
from typing import Any

from ..io._json import plain_value
from .endpoint import Endpoint
from .schemas import Schema
from .tensors import Port, input_ports, takes_tensors

MAX_ELEMENTS = 1 << 20
_FORMATS = {
    "date": "2030-01-31",
    "date-time": "2030-01-31T12:00:00Z",
    "duration": "PT1S",
    "email": "name@example.com",
    "time": "12:00:00",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}


def examples(endpoint: Endpoint) -> Schema:
    """The body as JSON text, and the same call as tensors; or nothing, as for an API that takes a file."""
    found: Schema = {}
    # Whatever a schema or a sample holds, the lack of an example must not fail the load.
    with contextlib.suppress(Exception):
        found["example"] = json.dumps(
            example_of(endpoint.example_schema()), default=plain_value, allow_nan=False
        )
        if takes_tensors(endpoint):
            value = json.loads(found["example"])
            values = value if "properties" in endpoint.input_schema else {"input": value}
            ports = [port for port in input_ports(endpoint) if port.name in values]
            found["tensors"] = {port.name: _tensor(port, values[port.name]) for port in ports}
    return found


def example_of(schema: Schema) -> Any:
    """Raises `ValueError` if there is no telling what `schema` would accept."""
    for given in (schema.get("examples"), [schema.get("default")], [schema.get("const")], schema.get("enum")):
        if isinstance(given, list) and given and given[0] is not None:
            return given[0]
    if "anyOf" in schema:
        return example_of(schema["anyOf"][0])
    kind = schema.get("type")
    if kind == "object":
        return {name: example_of(schema["properties"][name]) for name in schema.get("required", ())}
    if kind == "array":
        fixed = [example_of(each) for each in schema.get("prefixItems", ())]
        return fixed or _repeated(example_of(schema.get("items", {})), [max(1, schema.get("minItems", 1))])
    if kind == "tensor":
        one = True if schema.get("dtype") == "bool" else 1
        return _repeated(one, [abs(length) for length in schema.get("shape") or (1, 4)])
    if kind == "dataframe":
        row = dict.fromkeys(schema.get("columns") or "ab", 1)
        return [row] if schema.get("orient") == "records" else {name: [1] for name in row}
    if kind in ("integer", "number"):
        return _number(schema)
    if kind == "file" or schema.get("format") == "binary" or "pattern" in schema:
        raise ValueError("only its user can say")
    if kind != "string":
        return True if kind == "boolean" else 1
    text = "hello".ljust(min(schema.get("minLength", 0), MAX_ELEMENTS), "o")[: schema.get("maxLength")]
    return _FORMATS.get(schema.get("format", ""), text)


def _repeated(value: Any, shape: list[int]) -> Any:
    if math.prod(shape) > MAX_ELEMENTS:
        raise ValueError("too large for an example")
    for length in reversed(shape):
        value = [value] * length
    return value


def _number(schema: Schema) -> Any:
    above: float = schema.get("exclusiveMinimum", -math.inf)
    below: float = schema.get("exclusiveMaximum", math.inf)
    low, high = schema.get("minimum", above), schema.get("maximum", below)
    candidates = (schema.get("multipleOf", 1), low, high, low + 1, high - 1, (low + high) / 2)
    return next(each for each in candidates if low <= each <= high and above < each < below)


def _tensor(port: Port, value: Any) -> Schema:
    """Its values are JSON texts, which repeat to fill the shape."""
    shape: list[int] = []
    values = [value]
    while isinstance(values[0], list) and len(shape) != port.depth:
        shape.append(len(values[0]))
        values = [inner for outer in values for inner in outer]
    texts = [json.dumps(json.dumps(each) if port.is_json else each) for each in values]
    return {"shape": shape or [1], "values": texts[:1] if len(set(texts)) == 1 else texts}
