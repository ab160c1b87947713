"""A service as a kind of model: starts it, and describes it to the server."""

from __future__ import annotations

import functools
import json
import logging
import re
import sys
from typing import Any

from .._context import server_context
from .._definition import set_current_service
from .._http import with_charset
from .._worker import Description, Host, Job, LoadError, Model, Signature, Source
from .._worker.tracing import nested
from . import installed, metrics, observing, watchdog
from .asgi import Application
from .callee import Callee
from .documents import client_document, openapi_document
from .endpoint import Endpoint
from .examples import examples
from .handlers import async_handler, batch_handler, plain_handler
from .instance import Instance, deploy, has_async_code, has_command, local_dependencies, services_of
from .loader import load_service, option
from .settings import Settings, warnings
from .tensors import TensorEndpoint, has_file, takes_tensors
from .threads import Threads, directly, on_the_loop

ASYNC_CONCURRENCY = 1024
#: Requests that a lone worker is sent ahead of time, so that they share its reads and writes.
PIPELINE = 64
TENSOR_THREADS = 32
#: A worker that is silent for this much longer than the timeout is taken to hang.
HANG_GRACE_SECONDS = 2
_HOOKS = {"ready": "__is_ready__", "alive": "__is_alive__", "metrics": "__metrics__"}


def load(source: Source, host: Host) -> Model:
    server_context.worker_index = source.instance + 1
    service, is_installed = load_service(source, host)
    server_context.service_type = "entry_service"
    server_context.service_name = service.name
    server_context.bento_name = source.parameters.get("bento_name") or service.name
    server_context.bento_version = source.parameters.get("bento_version") or server_context.bento_version
    # Services commonly log through BentoML's logger, and count on its showing `info`.
    logger = logging.getLogger("bentoml")
    if not logger.handlers and not logging.root.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    return ServiceModel(service, is_installed, source, host)


class ServiceModel(Model):
    def __init__(self, service: Any, is_installed: bool, source: Source, host: Host) -> None:
        self._host, self._is_installed = host, is_installed
        self._settings = Settings(service, source)
        services = services_of(service)
        if source.instance == 0 and source.first:
            for warning in warnings(service, is_installed):
                host.log("warn", warning)
            for each in services:
                deploy(each)
        if is_installed:
            installed.set_server_context(service)
            installed.start_runners(service)

        fetch_hosts = option(source, "fetch_hosts").lower().replace(",", " ").split()
        self._instances: list[Instance] = []
        self._remotes: list[Any] = []
        self._commands: list[Any] = []
        for each in services:
            self._start(each, fetch_hosts, is_dependency=each is not service)
            if has_command(each):
                self._run_command(source.instance, is_served=each is service)
        self._entry = self._instances[-1]
        _check_routes(self._entry.endpoints)
        self._application = None
        if service.mount_apps or service.middlewares:
            self._application = Application(service, self._entry.endpoints, host, self._hooks_agree)
            host.run(self._application.start())
        self._hooks = self._find_hooks()
        # Plain functions run on the main thread, with no hand-off, only if it has nothing else to do.
        self._is_inline = self._entry.threads.count == 1 and not (
            self._application
            or self._hooks
            or any(instance.needs_loop for instance in self._instances)
            or any(endpoint.waits for endpoint in self._entry.endpoints)
        )
        if source.worker_timeout != 0:
            watchdog.start(host, source.worker_timeout or self._settings.timeout + HANG_GRACE_SECONDS)

    def _start(self, service: Any, fetch_hosts: list[str], is_dependency: bool) -> None:
        for dependency in local_dependencies(service).values():
            dependency._resolved = next(
                each.user for each in self._instances if each.service is dependency.on
            )
        # Async clients and background tasks can be made only while a loop is running.
        run = on_the_loop if has_async_code(service) else directly
        instance = run(
            functools.partial(Instance, service, fetch_hosts=fetch_hosts, is_dependency=is_dependency)
        )
        self._instances.append(instance)
        set_current_service(instance.user)
        if self._is_installed:
            installed.share_current_service(instance.user)
        if len(local_dependencies(service)) < len(getattr(service, "dependencies", ())):
            self._remotes += self._host.run(installed.connect(service, instance.user))
        instance.start(run)

    def _run_command(self, worker: int, is_served: bool) -> None:
        """Starts the latest instance's command. If `is_served`, it gets every path that has no route."""
        from .command import Command
        from .proxy import Proxy

        instance = self._instances[-1]
        command = Command(instance, self._host, worker)
        self._host.run(command.start())
        self._commands.append(command)
        if is_served:
            instance.service.mount_asgi_app(Proxy(command.session, self._host))

    def _find_hooks(self) -> dict[str, list[Callee]]:
        found = {}
        for question, name in _HOOKS.items():
            asked = self._instances if question == "ready" else [self._entry]
            if hooks := [Callee(hook, Threads(1)) for each in asked if (hook := each.hook(name)) is not None]:
                found[question] = hooks
        for remote in self._remotes:
            found.setdefault("ready", []).append(Callee(functools.partial(remote.is_ready, 5), Threads(1)))
        return found

    async def _ask_hooks(self, jobs: list[Job]) -> None:
        (job,) = jobs
        question = job.head.decode()
        if question == "metrics":
            job.finish(b"", (await self._hooks[question][0].call_async((job.body.decode(),), {})).encode())
        else:
            job.finish(b"", b"yes" if await self._hooks_agree(question) else b"")

    async def _hooks_agree(self, question: str) -> bool:
        verdicts = [await hook.call_async((), {}) for hook in self._hooks.get(question, ())]
        return all(verdicts)

    def describe(self) -> Description:
        entry, settings = self._entry, self._settings
        signatures = [self._tensor_signature(each) for each in entry.endpoints if takes_tensors(each)]

        def added(signature: Signature) -> int:
            signatures.append(signature)
            return len(signatures) - 1

        apis = [
            {
                "name": endpoint.name,
                "route": endpoint.route,
                "signature": added(self._http_signature(endpoint)),
                "content_type": with_charset(endpoint.output_type),
                "is_task": endpoint.is_task,
                "is_async": endpoint.callee.is_coroutine,
                "takes_files": has_file(endpoint.input_schema),
                "max_latency_ms": endpoint.max_latency_ms,
                **examples(endpoint),
            }
            for endpoint in entry.endpoints
        ]
        extra = {
            **settings.for_server(is_class_style=entry.inner is not None),
            **self._documents(),
            "name": entry.service.name,
            "bento_name": server_context.bento_name,
            "bento_version": server_context.bento_version,
            "is_class_style": entry.inner is not None,
            "prefix": "/" + entry.prefix.strip("/") if entry.prefix.strip("/") else "",
            "apis": apis,
            "threads": entry.threads.count,
            "imports_bentoml": "bentoml" in sys.modules,
            "inner_batching": self._inner_batching(),
            "has_dependencies": len(self._instances) > 1 or bool(getattr(entry.service, "runners", ())),
        }
        if self._application is not None:
            signature = Signature(
                "HTTP", self._application.handle, concurrency=ASYNC_CONCURRENCY, streams=True
            )
            extra["application"] = {
                "signature": added(signature),
                "mounts": [path.rstrip("/") for _, path, _ in entry.service.mount_apps],
                "paths": self._application.paths(),
                "has_middleware": bool(entry.service.middlewares),
                "has_command": has_command(entry.service),
            }
        if self._hooks:
            signature = Signature("HOOKS", self._ask_hooks, concurrency=ASYNC_CONCURRENCY)
            extra["hooks"] = {"signature": added(signature), "questions": list(self._hooks)}
        if not signatures:
            raise LoadError(f"the service '{entry.service.name}' has no API; mark a method with `@api`")
        for signature in signatures:
            signature.handler = nested(signature.handler, observing.callers_context)
        metrics.time_gauges()
        # A task may take any time, and others wait behind it.
        has_tasks = any(endpoint.is_task for endpoint in entry.endpoints)
        return Description(
            signatures,
            instances=settings.workers,
            timeout=None if has_tasks else settings.timeout + HANG_GRACE_SECONDS,
            engine="installed bentoml" if self._is_installed else "service",
            service={**extra, "telemetry": observing.for_server(entry.service)},
        )

    def _inner_batching(self) -> str:
        """What this process batches itself, whether or not the server hands it batches."""
        limits = [
            (f"{instance.service.name}.{endpoint.name}", endpoint.callee.batching.max_rows)
            for instance in self._instances
            for endpoint in instance.endpoints
            if endpoint.callee.batching is not None
        ]
        limits += [
            (f"{runner.name}.{method.name}", method.max_batch_size)
            for runner in getattr(self._entry.service, "runners", ())
            for method in runner.runner_methods
            if method.config.batchable
        ]
        return ", ".join(f"up to {rows} rows for `{name}`" for name, rows in limits)

    def _documents(self) -> dict[str, str]:
        application = self._application
        schema = client_document(self._entry, application.paths() if application else ())
        try:
            openapi = openapi_document(
                self._entry, server_context.bento_version, application.openapi() if application else ()
            )
        except Exception as error:
            self._host.log_exception("/docs.json could not be made", error)
            openapi = {"error": "Failed to generate OpenAPI spec"}
        documents = {"schema": schema, "openapi": openapi}
        return {
            name: json.dumps(each, default=str, separators=(",", ":")) for name, each in documents.items()
        }

    def _http_signature(self, endpoint: Endpoint) -> Signature:
        callee, name = endpoint.callee, f"POST {endpoint.route}"
        threads = 0 if self._is_inline else callee.threads.count
        if endpoint.waits or (callee.batching is None and (callee.is_coroutine or callee.is_stream)):
            return Signature(name, async_handler(endpoint), concurrency=ASYNC_CONCURRENCY, streams=True)
        if callee.batching is not None:
            return Signature(
                name,
                batch_handler(endpoint),
                max_batch_size=callee.batching.max_rows,
                concurrency=callee.threads.count,
                streams=True,
                threads=threads,
            )
        # With several workers, a request must not wait in a busy one while another is free.
        is_alone = self._settings.workers == 1
        concurrency = (
            PIPELINE if self._is_inline and is_alone else callee.threads.count * (2 if is_alone else 1)
        )
        return Signature(
            name, plain_handler(endpoint), concurrency=concurrency, streams=True, threads=threads
        )

    def _tensor_signature(self, endpoint: Endpoint) -> Signature:
        tensors = TensorEndpoint(endpoint, self._refusal)
        callee = endpoint.callee
        overlaps = callee.batching is not None or callee.is_coroutine
        return Signature(
            endpoint.name,
            tensors.handle,
            tensors.input_specs(),
            tensors.output_specs(),
            concurrency=TENSOR_THREADS if overlaps or self._settings.workers == 1 else callee.threads.count,
            threads=0 if self._is_inline and not overlaps else TENSOR_THREADS,
            pool="tensors",
        )

    def _refusal(self, route: str) -> int | None:
        if self._application is None or not self._entry.service.middlewares:
            return None
        return self._host.run(self._application.admits(route))

    def metrics(self) -> str:
        return metrics.batch_sizes(self._instances) + metrics.own_metrics()

    def close(self) -> None:
        if self._application is not None:
            self._host.run(self._application.stop())
        for command in reversed(self._commands):
            self._host.run(command.stop())
        for instance in reversed(self._instances):
            instance.stop()
        for remote in self._remotes:
            self._host.run(remote.close())


def _check_routes(endpoints: list[Endpoint]) -> None:
    owners: dict[str, str] = {}
    for endpoint in endpoints:
        if re.search(r"[{}]", endpoint.route):
            raise LoadError(
                f"the route {endpoint.route} of '{endpoint.name}' has a parameter; mount an "
                "application for it"
            )
        if owners.setdefault(endpoint.route, endpoint.name) != endpoint.name:
            raise LoadError(
                f"the APIs '{owners[endpoint.route]}' and '{endpoint.name}' share the route {endpoint.route}"
            )
