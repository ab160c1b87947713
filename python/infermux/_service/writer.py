"""Writes a result as JSON, spaced as BentoML spaces it."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from ..io._json import plain_value
from .schemas import Schema


def _make_dumps() -> Callable[[Any], str]:
    """`json.dumps` builds its encoder anew each time, which takes longer than a small answer does."""
    module: Any = json.encoder
    try:
        encode = module.c_make_encoder(
            None, plain_value, module.encode_basestring_ascii, None, ": ", ", ", False, False, True
        )
    except (AttributeError, TypeError):
        return json.dumps
    return lambda value: "".join(encode(value, 0))


_dumps = _make_dumps()
_N, _QUOTE = b'n"'


def json_writer(serializer: Any, schema: Schema) -> Callable[[Any], bytes]:
    """`serializer` is pydantic's, for values of `schema`."""
    to_python, to_json = serializer.to_python, serializer.to_json

    def write(value: Any) -> bytes:
        return _dumps(to_python(value, mode="json", fallback=plain_value)).encode()

    def write_numbers(value: Any) -> bytes:
        # Several times faster, but pydantic writes NaN as null, and a string may hold a comma.
        text: bytes = to_json(value, fallback=plain_value)
        return write(value) if _N in text or _QUOTE in text else text.replace(b",", b", ")

    while schema.get("type") == "array" and isinstance(schema.get("items"), dict):
        schema = schema["items"]
    return write_numbers if schema.get("type") in ("number", "integer", "tensor") else write
