"""ASGI's WebSocket events, over a job. The server speaks the protocol itself.

What the application sends are the parts of the job's answer. A job cannot be added to, so what the
client sends comes by a Unix socket, the inbox. `crates/frontends/bentoml/src/websocket` is the other end.
"""

from __future__ import annotations

import asyncio
import struct

from .._worker import Job
from .answers import CallerLeft, Message, Writer, head, text_headers

#: Before each message in the inbox: its kind and its length.
_FRAME = struct.Struct("!cI")
_CODE = struct.Struct("!H")
_TEXT, _BINARY, _CLOSE = b"t", b"b", b"c"
NORMAL, SERVER_ERROR, RESTARTING = 1000, 1011, 1012


class WebSocket:
    def __init__(self, job: Job, inbox: str) -> None:
        self._job, self._inbox = job, inbox
        self._refusal = Writer(job, b"")
        self._has_connected = False
        self._is_settled = asyncio.Event()
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        #: Kept between calls, since one may be cancelled half way through a message.
        self._frame: tuple[bytes, int] | None = None
        self._disconnect: Message | None = None

    @staticmethod
    def scope(request: Message) -> Message:
        offered = b",".join(value for name, value in request["headers"] if name == b"sec-websocket-protocol")
        return {
            **{key: value for key, value in request.items() if key != "method"},
            "type": "websocket",
            "scheme": "wss" if request["scheme"] == "https" else "ws",
            "subprotocols": [name.strip() for name in offered.decode("latin-1").split(",") if name.strip()],
            "extensions": {"websocket.http.response": {}},
        }

    async def receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        await self._is_settled.wait()
        if self._disconnect is not None or self._streams is None:
            return self._disconnected(NORMAL)
        reader = self._streams[0]
        try:
            kind, length = self._frame = self._frame or _FRAME.unpack(await reader.readexactly(_FRAME.size))
            body = await reader.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return self._disconnected(RESTARTING)
        self._frame = None
        if kind == _CLOSE:
            return self._disconnected(_CODE.unpack_from(body)[0], body[_CODE.size :].decode())
        return {
            "type": "websocket.receive",
            **({"text": body.decode()} if kind == _TEXT else {"bytes": body}),
        }

    def _disconnected(self, code: int, reason: str = "") -> Message:
        self._disconnect = self._disconnect or {
            "type": "websocket.disconnect",
            "code": code,
            "reason": reason,
        }
        return self._disconnect

    async def send(self, message: Message) -> None:
        kind, job = message["type"], self._job
        if kind == "websocket.close":
            self.close(int(message.get("code") or NORMAL), message.get("reason") or "", status=403)
        elif kind == "websocket.send" and self._streams is not None:
            text = message.get("text")
            await job.wait_for_credit()
            # While the server drains, the client is still there to be answered.
            has_left = self._disconnect is not None and self._disconnect["code"] != RESTARTING
            part = (_BINARY, bytes(message["bytes"])) if text is None else (_TEXT, text.encode())
            if has_left or not job.send(*part):
                raise CallerLeft
        elif self._streams is not None:
            raise RuntimeError(f"a WebSocket that has been accepted cannot send {kind!r}")
        elif kind == "websocket.accept":
            await self._accept(message)
        elif "http.response." in kind:
            await self._refusal.send({**message, "type": kind.removeprefix("websocket.")})
        else:
            raise RuntimeError(f"a WebSocket cannot send {kind!r} before it is accepted")

    async def _accept(self, message: Message) -> None:
        headers = text_headers(message.get("headers") or ())
        if subprotocol := message.get("subprotocol"):
            headers.append(("sec-websocket-protocol", subprotocol))
        try:
            self._streams = await asyncio.open_unix_connection(self._inbox)
        except (FileNotFoundError, ConnectionError):
            raise CallerLeft from None
        self._is_settled.set()
        if not self._job.send(head(200, headers, reached=True), b""):
            raise CallerLeft
        self._job.release()

    def close(self, code: int, reason: str = "", *, status: int) -> None:
        """`status` answers the handshake, if that has not been accepted. Only the first call counts."""
        if self._streams is not None:
            self._job.finish(_CLOSE, _CODE.pack(code) + reason.encode())
            self._streams[1].close()
        elif self._refusal.started:
            self._job.fail("the application did not finish its response")
        else:
            self._job.finish(head(status, []), b"")
        self._disconnected(code, reason)
        self._is_settled.set()
