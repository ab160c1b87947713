"""An ASGI application that passes requests on to a service's command."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

from .._http import Response
from .._optional import require
from .._worker import Host
from .answers import Message, Receive, Send, read_body, send_whole, text_headers

#: Headers that concern one connection, and so are not forwarded.
_HOP_BY_HOP = {
    *("connection", "expect", "keep-alive", "proxy-authenticate", "proxy-authorization"),
    *("te", "trailer", "transfer-encoding", "upgrade"),
}
#: The command sees these only if the client sent them.
_NOT_ADDED = ("accept", "accept-encoding", "content-type", "user-agent")
#: An answer of up to this length is passed on in one piece.
_WHOLE_BYTES = 64 << 10


class Proxy:
    def __init__(self, session: Any, host: Host) -> None:
        self._session, self._host = session, host
        self._client_error = require("aiohttp", "A service with a command").ClientError
        self._url = require("yarl", "A service with a command").URL

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        # The command would resolve dot segments to another path than the middleware saw.
        if not {".", ".."}.isdisjoint(scope["path"].split("/")):
            return await send_whole(
                Response("A path may not hold . or ..", 400, media_type="text/plain"), send
            )
        # The body may have been inflated.
        headers = _end_to_end(text_headers(scope["headers"]), "host", "content-length")
        try:
            answer = await self._session.request(
                scope["method"],
                self._target(scope),
                headers=headers,
                data=await read_body(receive) or None,
                allow_redirects=False,
                auto_decompress=False,
                skip_auto_headers=_NOT_ADDED,
            )
        except self._client_error as error:
            self._host.log("error", f"the service's command did not answer: {type(error).__name__}")
            refusal = Response("Upstream service unavailable.", 503, {"retry-after": "1"}, "text/plain")
            return await send_whole(refusal, send)
        async with answer:
            await _pass_back(answer, send)

    def _target(self, scope: Message) -> Any:
        """The path and query as the client sent them, unless middleware changed the path. Never a host."""
        path, prefix = scope["raw_path"].decode(), quote(scope["root_path"])
        if unquote(path) != scope["path"] or not path.startswith(prefix):
            path = quote(scope["path"])
        query = scope["query_string"].decode()
        return self._url.build(path=path.removeprefix(prefix), query_string=query, encoded=True)


async def _pass_back(answer: Any, send: Send) -> None:
    pairs = _end_to_end(text_headers(answer.raw_headers), "date")
    headers = [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    if answer.content_length is not None and answer.content_length <= _WHOLE_BYTES:
        return await send({"type": "http.response.body", "body": await answer.read()})
    await send({"type": "http.response.body", "more_body": True})
    async for piece in answer.content.iter_any():
        await send({"type": "http.response.body", "body": piece, "more_body": True})
    await send({"type": "http.response.body"})


def _end_to_end(pairs: Iterable[tuple[str, str]], *dropped: str) -> list[tuple[str, str]]:
    return [pair for pair in pairs if (name := pair[0].lower()) not in _HOP_BY_HOP and name not in dropped]
