"""Sends a result to the server: whole, or as a stream.

An answer's head is empty for a 200 of the API's usual content type. Otherwise it is JSON: the
status, the headers, and whether the middleware let through a request that the server answers itself.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from .._context import Exchange, cookie_header
from .._http import Headers, Response
from .._worker import Host, Job
from .callee import FAILURES, as_async_iterator
from .endpoint import Endpoint

Message = MutableMapping[str, Any]
Send = Callable[[Message], Awaitable[None]]
Receive = Callable[[], Awaitable[Message]]

_running: set[object] = set()


class CallerLeft(OSError):
    """What ASGI has `send` raise once nobody is listening."""


class StreamFailed(Exception):
    """A stream raised after it had begun. Its response is left unfinished, so that the client can tell."""


def head(status: int, headers: Any, reached: bool = False) -> bytes:
    return json.dumps([int(status), headers, reached]).encode()


def text_headers(raw: Any) -> list[tuple[str, str]]:
    return [(bytes(name).decode("latin-1"), bytes(value).decode("latin-1")) for name, value in raw]


class Writer:
    """The `receive` and `send` of ASGI, over a job."""

    def __init__(self, job: Job, body: bytes) -> None:
        self.job = job
        self.reached = False
        self.started = False
        self._body: bytes | None = body
        self._head = b""
        self._over: Any = None

    async def receive(self) -> Message:
        import asyncio

        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body, "more_body": False}
        if not self.job.done:
            if self._over is None:
                over = self._over = asyncio.Event()
                loop = asyncio.get_running_loop()
                self.job.on_cancel(lambda: loop.call_soon_threadsafe(over.set))
            await self._over.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        job = self.job
        if message["type"] == "http.response.start":
            self._head = head(message["status"], text_headers(message.get("headers", ())), self.reached)
        elif message["type"] == "http.response.body":
            first, self._head = self._head, b""
            body = bytes(message.get("body", b""))
            self.started = True
            if not message.get("more_body"):
                job.finish(first, body)
                if self._over is not None:
                    self._over.set()
            elif first or body:
                await job.wait_for_credit()
                if not job.send(first, body):
                    raise CallerLeft
                if first:
                    # The timeout runs to the start of the response, and a stream may then pause.
                    job.release()


def with_context(endpoint: Endpoint, exchange: Exchange, result: Any) -> Any:
    """`result` as a response, with what the handler has set on its context."""
    response = Response(result, media_type=endpoint.output_type) if isinstance(result, bytes) else result
    context = exchange.used_response
    if context is None:
        return response
    if context.status_code != 200:
        response.status_code = context.status_code
    pairs = getattr(context.headers, "pairs", None) or Headers(context.headers).pairs
    for name in dict(pairs).keys() - {"set-cookie"}:
        del response.headers[name]
    # A custom descriptor may have copied the cookies already.
    have = {line.partition("=")[0] for line in response.headers.getlist("set-cookie")}
    cookies = [("set-cookie", cookie_header(cookie)) for cookie in context.cookies if cookie.key not in have]
    for name, value in [*pairs, *cookies]:
        response.headers.append(name, str(value))
    return response


def failed(endpoint: Endpoint, exchange: Exchange, error: BaseException) -> Response:
    """The error's response. What the handler set on its context is dropped, background tasks included."""
    exchange.used_response = None
    return endpoint.failure(error)


def answer(job: Job, endpoint: Endpoint, exchange: Exchange, result: Any) -> None:
    """Answers a job from any thread. Streams and background tasks continue on the event loop."""
    context = exchange.used_response
    is_whole = isinstance(result, bytes) or (isinstance(result, Response) and isinstance(result.body, bytes))
    if is_whole and not (context and context.background.tasks):
        response = with_context(endpoint, exchange, result)
        job.finish(head(response.status_code, response.headers.pairs), response.body)
        exchange.remove_temp_dir()
        return
    import asyncio

    assert Host.current is not None
    future = asyncio.run_coroutine_threadsafe(
        answer_async(job, endpoint, exchange, result), Host.current.loop
    )
    _running.add(future)
    future.add_done_callback(_running.discard)


async def answer_async(job: Job, endpoint: Endpoint, exchange: Exchange, result: Any) -> None:
    writer = Writer(job, b"")
    try:
        await send_result(endpoint, exchange, result, writer.receive, writer.send)
    except (CallerLeft, StreamFailed):
        pass
    except FAILURES as error:
        endpoint.log(error)
    finally:
        job.fail("the response could not be sent")


async def send_result(
    endpoint: Endpoint, exchange: Exchange, result: Any, receive: Receive, send: Send
) -> None:
    """Sends a result as an ASGI application would, then runs the background tasks and cleans up."""
    try:
        if not isinstance(result, (bytes, Response)):
            await with_context(endpoint, exchange, result)(exchange.request.scope, receive, send)
        elif isinstance(getattr(result, "body", result), bytes):
            await send_whole(with_context(endpoint, exchange, result), send)
        else:
            await _send_stream(endpoint, exchange, result, send)
        for task in exchange.used_response.background.tasks if exchange.used_response else ():
            await task()
    finally:
        exchange.remove_temp_dir()


async def read_body(receive: Receive) -> bytes:
    pieces, more = [], True
    while more:
        message = await receive()
        pieces.append(message.get("body", b""))
        more = message.get("more_body", False)
    return b"".join(pieces)


async def send_whole(response: Response, send: Send) -> None:
    headers = [*response.headers.raw, (b"content-length", b"%d" % len(response.body))]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


async def _send_stream(endpoint: Endpoint, exchange: Exchange, response: Any, send: Send) -> None:
    """The head waits for the first item, so that an error before it still gets its status."""
    items = as_async_iterator(response.body, endpoint.callee.threads)
    started = False

    async def send_piece(piece: bytes, more: bool) -> None:
        nonlocal started
        if not started:
            started = True
            with_context(endpoint, exchange, response)
            await send(
                {
                    "type": "http.response.start",
                    "status": response.status_code,
                    "headers": response.headers.raw,
                }
            )
        await send({"type": "http.response.body", "body": piece, "more_body": more})

    try:
        async for item in items:
            await send_piece(item.encode() if isinstance(item, str) else bytes(memoryview(item)), True)
    except CallerLeft:
        raise
    except FAILURES as error:
        if not started:
            return await send_whole(failed(endpoint, exchange, error), send)
        endpoint.log(error)
        raise StreamFailed from None
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
    await send_piece(b"", False)
