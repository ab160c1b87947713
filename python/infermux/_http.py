"""Requests and responses with Starlette's interface, at a fraction of its cost."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote

from ._optional import require


class Headers(MutableMapping[str, str]):
    """Ignores the case of names, and keeps repeated ones."""

    def __init__(self, pairs: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> None:
        items = pairs.items() if isinstance(pairs, Mapping) else pairs
        self.pairs = [(name.lower(), value) for name, value in items]

    def __getitem__(self, name: str) -> str:
        values = self.getlist(name)
        if not values:
            raise KeyError(name)
        return values[0]

    def __setitem__(self, name: str, value: str) -> None:
        del self[name]
        self.append(name, value)

    def __delitem__(self, name: str) -> None:
        name = name.lower()
        self.pairs = [pair for pair in self.pairs if pair[0] != name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict(self.pairs))

    def __len__(self) -> int:
        return len(dict(self.pairs))

    def __ior__(self, other: Mapping[str, str]) -> Headers:
        self.update(other)
        return self

    def __repr__(self) -> str:
        return f"Headers({self.pairs!r})"

    def getlist(self, name: str) -> list[str]:
        name = name.lower()
        return [value for key, value in self.pairs if key == name]

    def append(self, name: str, value: str) -> None:
        self.pairs.append((name.lower(), value))

    @property
    def raw(self) -> list[tuple[bytes, bytes]]:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self.pairs]


class Request:
    """The current request. Whatever is not defined here is looked up on Starlette's request."""

    def __init__(self, head: Mapping[str, Any], body: bytes) -> None:
        self._head = head
        self._body = body
        self.method: str = head.get("method", "POST")
        self.headers = self.metadata = Headers(head.get("headers", ()))

    async def body(self) -> bytes:
        return self._body

    async def json(self) -> Any:
        return json.loads(self._body)

    @cached_property
    def cookies(self) -> dict[str, str]:
        pairs = (item.partition("=") for line in self.headers.getlist("cookie") for item in line.split(";"))
        return {name.strip(): value.strip().strip('"') for name, _, value in pairs if name.strip()}

    @cached_property
    def state(self) -> Any:
        state = SimpleNamespace()
        vars(state).update(self.scope["state"])
        self.scope["state"] = vars(state)
        return state

    @cached_property
    def scope(self) -> dict[str, Any]:
        """The request as ASGI describes it."""
        head = self._head
        path, _, query = head.get("target", "/").partition("?")
        return {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "http_version": head.get("version", "1.1"),
            "method": self.method,
            "scheme": head.get("scheme", "http"),
            "path": unquote(path),
            "raw_path": path.encode(),
            "root_path": "",
            "query_string": query.encode(),
            "headers": self.headers.raw,
            "client": tuple(head["client"]) if head.get("client") else None,
            "server": None,
            "state": {"task_id": head["task"]} if "task" in head else {},
            "request_id": head.get("id"),
        }

    @cached_property
    def _starlette(self) -> Any:
        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": self._body}

        return require("starlette.requests", "This part of a request").Request(self.scope, receive)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._starlette, name)


class Response:
    """An answer. `body` is bytes, or an iterator of either kind over text or bytes."""

    def __init__(
        self,
        body: Any = b"",
        status_code: int = 200,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        media_type: str | None = None,
    ) -> None:
        self.body = body.encode() if isinstance(body, str) else body
        self.status_code = status_code
        self.headers = Headers(headers)
        self.media_type = media_type
        if media_type is not None:
            self.headers.setdefault("content-type", with_charset(media_type))


def with_charset(media_type: str) -> str:
    needs_one = media_type.startswith("text/") and "charset=" not in media_type
    return f"{media_type}; charset=utf-8" if needs_one else media_type
