from __future__ import annotations

import re
from collections.abc import AsyncIterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._body import Body
from .._http import Response
from ..exceptions import InfermuxException
from ._base import BuiltIn


class Text(BuiltIn[str]):
    """The body as a string. A callback that returns a generator streams its items."""

    def __init__(self, content_type: str = "text/plain") -> None:
        self._mime_type = content_type

    def input_type(self) -> Any:
        return str

    def openapi_schema(self) -> Any:
        return {"type": "string"}

    def to_spec(self) -> dict[str, Any]:
        return {"id": "bentoml.io.Text"}

    def decode(self, body: Body) -> str:
        return body.text()

    def encode(self, obj: Any) -> bytes | Response:
        if isinstance(obj, (str, bytes)):
            return obj.encode() if isinstance(obj, str) else obj
        if isinstance(obj, (AsyncIterable, Iterator, list, tuple)):
            return Response(obj, media_type=self._mime_type)
        raise TypeError(
            f"an API with Text output must return a string or a generator, not {type(obj).__name__}"
        )


@dataclass
class SSE:
    """One server-sent event. Yield `marshal()` from an API with `Text("text/event-stream")` output."""

    data: str
    event: str | None = None
    id: str | None = None
    retry: int | None = None

    def marshal(self) -> str:
        fields = [("event", self.event or None), ("id", self.id), ("retry", self.retry)]
        lines = [f"{name}: {value}" for name, value in fields if value is not None]
        if any("\n" in line or "\r" in line for line in lines):
            raise InfermuxException("an event's name and id cannot hold a line break")
        lines += [f"data: {line}" for line in re.split(r"\r\n|\r|\n", self.data)]
        return "\n".join(lines) + "\n\n"
