"""A service's mounted applications and middleware.

Middleware wraps every route, so a service that has any gets all its requests here. For a route
that the server answers itself, the request carries that answer, to be sent if the middleware allows.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import quote

from .._context import Exchange, current_exchange
from .._http import Request, Response
from .._optional import is_instance
from .._worker import Host, Job
from .answers import (
    CallerLeft,
    Message,
    Receive,
    Send,
    StreamFailed,
    Writer,
    failed,
    head,
    read_body,
    send_result,
    send_whole,
    text_headers,
)
from .callee import FAILURES
from .endpoint import Endpoint
from .handlers import cancellable

_PREPARED = "infermux.prepared"
_IS_LAST_RESORT = "infermux.is_last_resort"
_HEALTH = "infermux.health"
_JOB = "infermux.job"
_PROBES = {"/healthz": "alive", "/livez": "alive", "/readyz": "ready"}


class Application:
    def __init__(
        self,
        service: Any,
        endpoints: Sequence[Endpoint],
        host: Host,
        agrees: Callable[[str], Awaitable[bool]],
    ) -> None:
        """`agrees` asks the service's hooks whether it is `alive`, or `ready`."""
        self._host, self._agrees = host, agrees
        prefix = (getattr(service, "path_prefix", None) or "").strip("/")
        self._probes = {
            **_PROBES,
            **{f"/{prefix}{path}": question for path, question in _PROBES.items() if prefix},
        }
        self._endpoints = {endpoint.route: endpoint for endpoint in endpoints}
        self._mounts = [(path.rstrip("/"), app) for app, path, _ in service.mount_apps]
        self._links = _links(service.mount_apps)
        self._state: dict[str, Any] = {}
        self._lifespans: Any = None
        self._app: Any = self._route
        for middleware, options in reversed(service.middlewares):
            self._app = middleware(self._app, **options)

    def paths(self) -> list[str]:
        """The paths that the mounted applications declare."""
        routes = [(prefix, route) for prefix, app in self._mounts for route in getattr(app, "routes", ())]
        return [
            prefix + route.path for prefix, route in routes if isinstance(getattr(route, "path", None), str)
        ]

    def openapi(self) -> list[tuple[str, dict[str, Any]]]:
        return [
            (prefix, app.openapi()) for prefix, app in self._mounts if is_instance(app, "fastapi", "FastAPI")
        ]

    async def start(self) -> None:
        """Enters the mounted applications' lifespans, in a task that exits them at `stop`."""
        import asyncio

        started, stop = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def live() -> None:
            async with contextlib.AsyncExitStack() as stack:
                for _, app in self._mounts:
                    if is_instance(app, "starlette.applications", "Starlette"):
                        self._state.update(
                            await stack.enter_async_context(app.router.lifespan_context(app)) or {}
                        )
                    elif is_instance(app, "quart", "Quart"):
                        await app.startup()
                        stack.push_async_callback(app.shutdown)
                started.set_result(None)
                await stop.wait()

        task = asyncio.ensure_future(live())
        self._lifespans = task, stop
        await asyncio.wait([task, started], return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            task.result()

    async def stop(self) -> None:
        task, stop = self._lifespans
        stop.set()
        await task

    async def handle(self, jobs: list[Job]) -> None:
        (job,) = jobs
        exchange = Exchange(job.head, job.body, job)
        current_exchange.set(exchange)
        fields = exchange.fields()
        prepared = fields.get("prepared")
        if prepared is not None:
            exchange.body = job.body[: prepared["at"]]
        writer, scope = Writer(job, exchange.body), exchange.request.scope
        scope["state"].update(self._state)
        scope[_JOB], scope[_HEALTH] = job, fields.get("health")
        if "inbox" in fields:
            return await self._serve_websocket(exchange, fields["inbox"])
        if prepared is not None:
            scope[_IS_LAST_RESORT] = fields.get("is_last_resort")
            scope[_PREPARED] = (
                writer,
                Response(job.body[prepared["at"] :], prepared["status"], prepared["headers"]),
            )
        try:
            await cancellable(self._app(scope, writer.receive, writer.send), job)
        except (CallerLeft, StreamFailed):
            pass
        except FAILURES as error:
            if not job.is_cancelled():
                self._host.log_exception(f"the request for {scope['path']!r} failed", error)
        finally:
            exchange.remove_temp_dir()
            if not writer.started:
                job.finish(
                    head(500, [("content-type", "text/plain; charset=utf-8")]), b"Internal Server Error"
                )
            job.fail("the application did not finish its response")

    async def _serve_websocket(self, exchange: Exchange, inbox: str) -> None:
        from .websocket import NORMAL, SERVER_ERROR, WebSocket

        job, code = exchange.job, SERVER_ERROR
        socket, scope = WebSocket(job, inbox), WebSocket.scope(exchange.request.scope)
        try:
            await cancellable(self._app(scope, socket.receive, socket.send), job)
            code = NORMAL
        except FAILURES as error:
            has_left = isinstance(error, CallerLeft) or is_instance(
                error, "starlette.websockets", "WebSocketDisconnect"
            )
            if not (has_left or job.is_cancelled()):
                self._host.log_exception(f"the WebSocket at {scope['path']!r} failed", error)
        finally:
            exchange.remove_temp_dir()
            socket.close(code, status=500)

    async def admits(self, route: str) -> int | None:
        """Asks the middleware about a request with no headers. Gives its status if it refuses."""
        exchange = Exchange(b"", b"")
        exchange.request = Request({"target": route, "headers": [("content-type", "application/json")]}, b"")
        writer = Writer(_Unsent(), b"{}")  # type: ignore[arg-type]
        statuses = []

        async def send(message: Message) -> None:
            statuses.append(message.get("status"))
            await writer.send(message)

        current_exchange.set(exchange)
        await self._app(
            {**exchange.request.scope, _PREPARED: (writer, Response(b"{}"))}, writer.receive, send
        )
        return None if writer.reached else next(filter(None, statuses), 403)

    async def _route(self, scope: Message, receive: Receive, send: Send) -> None:
        path, method = scope["path"], scope.get("method")
        if _PREPARED in scope:
            if scope.get(_IS_LAST_RESORT) and await self._is_found_in_mount(scope, receive, send):
                return
            writer, response = scope[_PREPARED]
            writer.reached = True
            return await send_whole(response, send)
        if path in self._endpoints and method == "POST":
            return await _call(self._endpoints[path], scope, receive, send)
        if path in self._probes and method in ("GET", "HEAD") and scope.get(_HEALTH):
            return await send_whole(await self._probe(self._probes[path], scope[_HEALTH]), send)
        if (found := self._mount(scope)) is not None:
            return await found[0](found[1], receive, send)  # type: ignore[no-any-return]
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if path in self._endpoints:
            return await send_whole(
                Response("Method Not Allowed", 405, {"allow": "POST"}, "text/plain"), send
            )
        other = path[:-1] if path.endswith("/") else path + "/"
        if other in self._endpoints:
            query = scope["query_string"].decode("latin-1")
            location = quote(other) + (f"?{query}" if query else "")
            return await send_whole(Response(b"", 307, {"location": location}), send)
        await send_whole(Response("Not Found", 404, media_type="text/plain"), send)

    def _mount(self, scope: Message) -> tuple[Any, Message] | None:
        """The application that takes a request, and the scope to give it."""
        path = scope["path"]
        for prefix, app in self._mounts:
            if path == prefix or path.startswith(prefix + "/"):
                mounted = {**scope, **self._links, "root_path": prefix, "app_root_path": ""}
                if path == prefix:
                    mounted["path"] = path + "/"
                if _takes(app, mounted):
                    return app, mounted
        return None

    async def _is_found_in_mount(self, scope: Message, receive: Receive, send: Send) -> bool:
        """Sends a mounted application's answer, unless that says that it has no such page."""
        is_found = False

        async def send_if_found(message: Message) -> None:
            nonlocal is_found
            if message["type"] == "http.response.start":
                is_found = message["status"] not in (404, 405)
            if is_found:
                await send(message)

        if (found := self._mount(scope)) is not None:
            await found[0](found[1], receive, send_if_found)
        return is_found

    async def _probe(self, question: str, servers_view: dict[str, bool]) -> Response:
        """For a request that middleware has turned into a probe, as from SageMaker's `/ping`."""
        if servers_view[question] and await self._agrees(question):
            return Response("\n", media_type="text/plain")
        return Response(f"Service is not {question}.", 503, media_type="text/plain")


class _Unsent:
    """A job whose answer goes nowhere."""

    done = False

    def finish(self, _head: bytes, _body: bytes) -> None:
        self.done = True

    def send(self, _head: bytes, _body: bytes) -> bool:
        return True

    def on_cancel(self, _callback: object) -> None: ...
    def release(self) -> None: ...
    async def wait_for_credit(self) -> None: ...


def _links(mounts: Sequence[tuple[Any, str, str | None]]) -> dict[str, Any]:
    """What a scope needs so that Starlette's `url_for` gives paths with their mount's prefix."""
    routing = sys.modules.get("starlette.routing")
    if routing is None:
        return {}
    return {"router": routing.Router([routing.Mount(path, app, name=name) for app, path, name in mounts])}


def _takes(app: Any, scope: Message) -> bool:
    """A Starlette application takes only the paths that it has routes for."""
    if not is_instance(app, "starlette.applications", "Starlette"):
        return True
    paths = {scope["path"], scope["path"].rstrip("/"), scope["path"] + "/"}
    return any(route.matches({**scope, "path": path})[0].value for path in paths for route in app.routes)


async def _call(endpoint: Endpoint, scope: Message, receive: Receive, send: Send) -> None:
    """The request is read anew, because the middleware may have changed any of it."""
    body = await read_body(receive)
    request = Request({"headers": text_headers(scope["headers"])}, body)
    request.scope = dict(scope)
    exchange = Exchange(
        request.headers.get("content-type", "").encode("latin-1") + b"\n", body, scope.get(_JOB)
    )
    exchange.request = request
    current_exchange.set(exchange)
    try:
        result = await endpoint.respond(exchange)
    except FAILURES as error:
        result = failed(endpoint, exchange, error)
    except BaseException:
        exchange.remove_temp_dir()
        raise
    await send_result(endpoint, exchange, result, receive, send)
