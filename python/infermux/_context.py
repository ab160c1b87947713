"""What a handler can know about its request, and say about its response."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ._http import Headers, Request
from .exceptions import InfermuxException


@dataclass
class Cookie:
    key: str
    value: str
    max_age: int | None = None
    expires: Any = None
    path: str | None = "/"
    domain: str | None = None
    secure: bool = False
    httponly: bool = False
    samesite: str | None = "lax"


def cookie_header(cookie: Cookie) -> str:
    from http.cookies import SimpleCookie

    jar = SimpleCookie()
    jar[cookie.key] = cookie.value
    for name in ("max_age", "expires", "path", "domain", "secure", "httponly", "samesite"):
        value = getattr(cookie, name)
        if hasattr(value, "tzinfo"):
            from email.utils import format_datetime

            value = format_datetime(value, usegmt=True)
        if value is not None:
            jar[cookie.key][name.replace("_", "-")] = value
    return jar.output(header="").strip()


class BackgroundTasks:
    """Calls that are made after the response has been sent."""

    def __init__(self) -> None:
        self.tasks: list[Callable[[], Any]] = []

    def add_task(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        async def task() -> None:
            import asyncio

            if inspect.iscoroutinefunction(func):
                await func(*args, **kwargs)
            else:
                await asyncio.to_thread(func, *args, **kwargs)

        self.tasks.append(task)


class ResponseContext:
    def __init__(self) -> None:
        self.status_code = 200
        self.headers = Headers()
        self.cookies: list[Cookie] = []
        self._background = BackgroundTasks()

    @property
    def background(self) -> BackgroundTasks:
        return self._background

    @background.setter
    def background(self, task: Callable[[], Any] | None) -> None:
        """Takes Starlette's `BackgroundTask` or `BackgroundTasks`."""
        if isinstance(task, BackgroundTasks):
            self._background = task
        else:
            self._background.tasks = [] if task is None else [task]

    @property
    def metadata(self) -> Headers:
        return self.headers

    def set_cookie(self, key: str, value: str, *args: Any, **attributes: Any) -> None:
        """Takes the attributes of `Cookie`."""
        self.cookies.append(Cookie(key, value, *args, **attributes))


class Exchange:
    """One request's state. Most handlers use none of it, so each part is made when first asked for.

    `head` is the request's content type, a newline, and the rest of its head as JSON.
    """

    _request: Request | None = None
    used_response: ResponseContext | None = None
    used_temp_dir: str | None = None
    #: The folders of the batches that it has shared.
    shared_folders: tuple[object, ...] = ()

    def __init__(self, head: bytes, body: bytes, job: Any = None) -> None:
        self.head = head
        self.body = body
        self.job = job

    @property
    def content_type(self) -> str:
        return self.head.partition(b"\n")[0].decode("latin-1")

    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.head.partition(b"\n")[2] or b"{}"))

    @property
    def is_task(self) -> bool:
        return self.job is not None and b',"task":"' in self.job.head

    @property
    def request_id(self) -> int | None:
        return self.request.scope.get("request_id")

    @property
    def request(self) -> Request:
        if self._request is None:
            self._request = Request(self.fields(), self.body)
        return self._request

    @request.setter
    def request(self, request: Request) -> None:
        self._request = request

    @property
    def response(self) -> ResponseContext:
        if self.used_response is None:
            self.used_response = ResponseContext()
        return self.used_response

    @property
    def temp_dir(self) -> str:
        if self.used_temp_dir is None:
            import tempfile

            self.used_temp_dir = tempfile.mkdtemp(prefix="infermux-request-")
        return self.used_temp_dir

    def finish_if_plain(self, result: Any) -> bool:
        """Answers the job if `result` is bare bytes, with no response settings or folder to deal with."""
        if type(result) is not bytes or self.used_response or self.used_temp_dir or self.shared_folders:
            return False
        self.job.finish(b"", result)
        return True

    def remove_temp_dir(self) -> None:
        self.shared_folders = ()
        if self.used_temp_dir is not None:
            import shutil

            shutil.rmtree(self.used_temp_dir, ignore_errors=True)


class SharedExchange(Exchange):
    """The exchange of a batch of several requests. Using its request or response sets `was_asked`."""

    was_asked = False

    def __init__(self, members: list[Exchange]) -> None:
        super().__init__(b"", b"", members[0].job)
        self._members = members

    def _refusal(self) -> Exception:
        self.was_asked = True
        return InfermuxException("a batch of several requests has no one request or response")

    @property
    def request_id(self) -> None:
        return None

    @property
    def request(self) -> Request:
        raise self._refusal()

    @request.setter
    def request(self, request: Request) -> None:
        raise self._refusal()

    @property
    def response(self) -> ResponseContext:
        raise self._refusal()

    @property
    def temp_dir(self) -> str:
        """Lasts until the last of the requests has gone, since any of their results may be a file in it."""
        if self.used_temp_dir is None:
            import shutil
            import weakref

            claim: set[None] = set()
            weakref.finalize(claim, shutil.rmtree, super().temp_dir, ignore_errors=True)
            self._share_folder(claim)
        return super().temp_dir

    def _share_folder(self, claim: object) -> None:
        for member in self._members:
            if isinstance(member, SharedExchange):
                member._share_folder(claim)
            else:
                member.shared_folders += (claim,)


current_exchange: ContextVar[Exchange] = ContextVar("exchange")


def _exchange() -> Exchange:
    try:
        return current_exchange.get()
    except LookupError:
        raise InfermuxException("the context has a request only while one is being handled") from None


class Context:
    """Passed to an API that asks for it. One object serves every request of a worker."""

    ResponseContext = ResponseContext

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        """Shared by the worker's hooks and requests."""

    @property
    def request(self) -> Request:
        return _exchange().request

    @property
    def response(self) -> _ResponseContext:
        return _exchange().response

    @property
    def temp_dir(self) -> str:
        """A folder that is removed once the request has been answered."""
        return _exchange().temp_dir


_ResponseContext = ResponseContext


class DependencyContext(Context):
    """A dependency answers the service that calls it, so its status, headers and cookies reach no client."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state

    @property
    def response(self) -> _ResponseContext:
        response = ResponseContext()
        if (exchange := current_exchange.get(None)) is not None:
            response._background = exchange.response.background
        return response


@dataclass
class ServerContext:
    """Says which service this process runs. `worker_index` counts from 1."""

    bento_name: str = ""
    bento_version: str = "not available"
    service_type: str | None = None
    service_name: str | None = None
    worker_index: int | None = None


server_context = ServerContext()
