"""The HTTP server that a service names in `cmd` or `__command__`, as a child of the worker.

It is in the worker's process group, so it ends with the worker however that ends.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from importlib.util import find_spec
from string import Template
from typing import Any

from .._definition import join_paths
from .._optional import require
from .._worker import Host, LoadError, Restart
from .configuration import config_of
from .instance import Instance

DEFAULT_PORT = 8000
HEALTH_PERIOD_SECONDS = 0.1
HEALTH_TIMEOUT_SECONDS = 5
#: Shorter than the 20 s that the server gives a worker to stop.
STOP_SECONDS = 15


class Command:
    #: An `aiohttp` session whose base is the command's server.
    session: Any

    def __init__(self, instance: Instance, host: Host, worker: int) -> None:
        self._aiohttp = require("aiohttp", "A service with a command")
        self._instance, self._host = instance, host
        config = config_of(instance.service)
        self._name = f"the command of '{instance.service.name}'"
        self._port = int((config.get("http") or {}).get("proxy_port") or DEFAULT_PORT)
        usual = join_paths(instance.prefix, "livez") if instance.prefix else "/health"
        self._health_path = (config.get("endpoints") or {}).get("livez") or usual
        self._is_replicated = bool(config.get("replicate_process"))
        self._words = self._command_line() if worker == 0 or self._is_replicated else None
        self._process: asyncio.subprocess.Process | None = None
        self._stack = contextlib.AsyncExitStack()

    def _command_line(self) -> list[str]:
        hook = self._instance.hook("__command__")
        words = self._instance.service.cmd if hook is None else hook()
        if isinstance(words, str) or not words:
            raise LoadError(f"{self._name} must be a list of words, the first of which is a program")
        try:
            return [Template(str(word)).substitute(os.environ) for word in words]
        except KeyError as error:
            raise LoadError(f"{self._name} uses the variable {error}, which is not set") from None
        except ValueError:
            raise LoadError(f"{self._name} has a `$` that begins no variable; write it as `$$`") from None

    async def start(self) -> None:
        """Returns once the command's server is healthy."""
        aiohttp, url = self._aiohttp, f"http://localhost:{self._port}"
        own = getattr(self._instance.user, "client", None)
        if isinstance(own, aiohttp.ClientSession):
            self.session = own
        else:
            if self._words is not None and not self._is_replicated:
                await self._require_free_port()
            session = aiohttp.ClientSession(
                url,
                timeout=aiohttp.ClientTimeout(),
                connector=aiohttp.TCPConnector(limit=0),
                # A jar would send one client's cookies with the next one's request.
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            self.session = await self._stack.enter_async_context(session)
        if self._words is not None:
            await self._spawn(self._words)
        await self._wait_until_healthy()
        state = self._instance.service.context.state
        state["proc"] = self._process
        # BentoML offers this one to hooks and APIs, and code that uses it has the package.
        if find_spec("httpx") is not None:
            client = require("httpx", "The command's client").AsyncClient(base_url=url, timeout=None)
            state["client"] = await self._stack.enter_async_context(client)
        if self._process is not None:
            self._stack.callback(asyncio.ensure_future(self._watch(self._process)).cancel)

    async def _require_free_port(self) -> None:
        """Fails the load if the port is taken, since requests would go to whatever listens there."""
        try:
            _, writer = await asyncio.open_connection("localhost", self._port)
        except OSError:
            return
        writer.close()
        raise LoadError(
            f"port {self._port}, which {self._name} is to listen on, is taken; "
            "give the command another, and name it in the service's `http.proxy_port`"
        )

    async def _spawn(self, words: list[str]) -> None:
        try:
            self._process = await asyncio.create_subprocess_exec(*words)
        except OSError as error:
            raise LoadError(f"{self._name}, `{words[0]}`, cannot be started: {error.strerror}") from None
        self._stack.push_async_callback(_end, self._process)
        # Its arguments may hold secrets.
        self._host.log("info", f"started `{words[0]}`; waiting for {self._health_path} on port {self._port}")

    async def _wait_until_healthy(self) -> None:
        limit = self._aiohttp.ClientTimeout(HEALTH_TIMEOUT_SECONDS)
        while self._process is None or self._process.returncode is None:
            with contextlib.suppress(self._aiohttp.ClientError, asyncio.TimeoutError):
                async with self.session.get(
                    self._health_path, timeout=limit, allow_redirects=False
                ) as answer:
                    if answer.status == 404:
                        raise LoadError(
                            f"{self._name} answers 404 for {self._health_path}; "
                            "name its health route in the service's `endpoints.livez`"
                        )
                    if answer.ok:
                        return
            await asyncio.sleep(HEALTH_PERIOD_SECONDS)
        raise LoadError(
            f"{self._name} exited with status {self._process.returncode} before it was healthy; "
            "the log has what it printed"
        )

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        status = await process.wait()
        self._host.restart(Restart(f"{self._name} exited with status {status}", {}))

    async def stop(self) -> None:
        await self._stack.aclose()


async def _end(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), STOP_SECONDS)
        except asyncio.TimeoutError:
            process.kill()
