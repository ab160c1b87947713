"""A running service: its object, its endpoints, and the services that it depends on."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

from .._context import DependencyContext
from .._definition import DEPLOYMENT_MARK, SHUTDOWN_MARK, STARTUP_MARK, join_paths
from ..io import IODescriptor
from .batches import Arguments, Batching
from .callee import Callee, is_async
from .configuration import config_of
from .endpoint import Endpoint
from .threads import Threads, directly, wait_for
from .uploads import Uploads

#: The size of Starlette's thread pool, in which BentoML runs such APIs.
DESCRIPTOR_STYLE_THREADS = 40


def services_of(service: Any) -> list[Any]:
    """A service and all that it needs in this process, each once, and after those that it needs."""
    needed = [each for on in local_dependencies(service).values() for each in services_of(on.on)]
    return list({id(each): each for each in [*needed, service]}.values())


def local_dependencies(service: Any) -> dict[str, Any]:
    dependencies = getattr(service, "dependencies", {})
    return {name: each for name, each in dependencies.items() if not each.url and not each.deployment}


def _marked(owner: Any, inner: type | None, mark: str) -> list[Callable[[], Any]]:
    names = [name for name in dir(inner) if not name.startswith("__")]
    members = {name: inspect.getattr_static(inner, name, None) for name in names}
    functions = {name: getattr(member, "__func__", member) for name, member in members.items()}
    return [
        getattr(owner, name)
        for name, each in functions.items()
        if inspect.isfunction(each) and mark in vars(each)
    ]


def has_command(service: Any) -> bool:
    return getattr(service, "cmd", None) is not None or hasattr(
        getattr(service, "inner", None), "__command__"
    )


def has_async_code(service: Any) -> bool:
    """In an API, or in any other method: a hook, a mounted route, a loop that `__init__` starts."""
    inner = getattr(service, "inner", None)
    members = [inspect.getattr_static(inner, name, None) for name in dir(inner)]
    functions = [*(api.func for api in service.apis.values()), *filter(inspect.isfunction, members)]
    # The `client` that a service with a command may make is an async one.
    return has_command(service) or any(
        is_async(each) or inspect.isasyncgenfunction(each) for each in functions
    )


def _run(hooks: Sequence[Callable[[], Any]], run: Callable[..., Any] = directly) -> None:
    for hook in hooks:
        if inspect.iscoroutine(result := run(hook)):
            wait_for(result)


def deploy(service: Any) -> None:
    inner = getattr(service, "inner", None)
    _run([*getattr(service, "deployment_hooks", ()), *_marked(inner, inner, DEPLOYMENT_MARK)])


class Instance:
    def __init__(
        self,
        service: Any,
        *,
        served: bool = True,
        fetch_hosts: Sequence[str] = (),
        is_dependency: bool = False,
    ) -> None:
        """When `served`, calls that its methods make to one another are validated and batched."""
        self.service = service
        self.inner: type | None = getattr(service, "inner", None)
        self.prefix: str = getattr(service, "path_prefix", None) or ""
        default_threads = DESCRIPTOR_STYLE_THREADS if self.inner is None else 1
        self.threads = Threads(max(int(config_of(service).get("threads") or default_threads), 1))
        self._context = DependencyContext(service.context.state) if is_dependency else service.context
        self._hook_threads = Threads(1)
        self.user: Any = None
        self.endpoints: list[Endpoint] = []
        if self.inner is None:
            self.endpoints = [self._from_descriptors(api) for api in service.apis.values()]
        else:
            self._from_class(self.inner, served, Uploads(fetch_hosts))
        if is_dependency:
            self._offer_is_ready()

    def _offer_is_ready(self) -> None:
        if not hasattr(self.user, "is_ready"):
            self.user.is_ready = self.user.to_async.is_ready = self._is_ready
            self.user.to_sync.is_ready = lambda timeout=None: wait_for(self._is_ready(timeout))

    async def _is_ready(self, timeout: float | None = None) -> bool:
        """What BentoML's proxy for a dependency offers. A hook that outlasts `timeout` counts as a no."""
        import asyncio

        if (hook := self.hook("__is_ready__")) is None:
            return True
        try:
            verdict = Callee(hook, self._hook_threads).call_async((), {})
            return bool(await asyncio.wait_for(verdict, timeout or None))
        except asyncio.TimeoutError:
            return False

    def _from_descriptors(self, api: Any) -> Endpoint:
        from .descriptor_endpoint import DescriptorEndpoint

        descriptors = [api.input, api.output]
        if not all(isinstance(each, IODescriptor) for each in descriptors):
            from .installed import our_descriptor

            descriptors = [our_descriptor(each) for each in descriptors]
        route, callee = join_paths(self.prefix, api.route), Callee(api.func, self.threads)
        return DescriptorEndpoint(api, descriptors, route, callee, self.service.context)

    def _from_class(self, inner: type, served: bool, uploads: Uploads) -> None:
        user = self.user = inner()
        user.bento_service = self.service
        user.to_sync, user.to_async = SimpleNamespace(), SimpleNamespace()
        for name, method in sorted(self.service.apis.items()):
            from .method_endpoint import MethodEndpoint

            batching = None
            if method.batchable:
                input_dim, output_dim = method.batch_dim
                batching = Batching(name, method.max_batch_size, input_dim, output_dim, method.is_task)
            callee = Callee(MethodType(method.func, user), self.threads, batching)
            if method.ctx_param is not None:
                callee.constants[method.ctx_param] = self._context
            endpoint = MethodEndpoint(method, join_paths(self.prefix, method.route), callee, uploads)
            self.endpoints.append(endpoint)
            plain, awaited = callers(callee, endpoint.bind)
            setattr(user.to_sync, name, plain)
            setattr(user.to_async, name, awaited)
            if served:
                caller: Any = awaited if callee.is_coroutine or callee.is_async_stream else plain
                caller.local = method.__get__(user, inner)
                setattr(user, name, caller)

    def hook(self, name: str) -> Callable[..., Any] | None:
        """One of `__is_ready__`, `__is_alive__`, `__metrics__` and `__command__`."""
        return getattr(self.user, name, None)

    def _hooks(self, listed: str, mark: str) -> list[Callable[[], Any]]:
        return [*getattr(self.service, listed, ()), *_marked(self.user, self.inner, mark)]

    @property
    def needs_loop(self) -> bool:
        hooks = self._hooks("startup_hooks", STARTUP_MARK)
        callees = [endpoint.callee for endpoint in self.endpoints]
        return (
            any(map(is_async, hooks))
            or any(callee.is_stream for callee in callees)
            or has_async_code(self.service)
        )

    def start(self, run: Callable[..., Any]) -> None:
        _run(self._hooks("startup_hooks", STARTUP_MARK), run)

    def stop(self) -> None:
        _run(self._hooks("shutdown_hooks", SHUTDOWN_MARK))


def callers(callee: Callee, bind: Callable[..., Arguments]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A plain function and an async one, which both call `callee`."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return callee.call(*bind(args, kwargs))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await callee.call_async(*bind(args, kwargs))

    def streamed(*args: Any, **kwargs: Any) -> Any:
        return callee.stream(*bind(args, kwargs))

    named = functools.wraps(callee.func, updated=())
    return named(plain), named(streamed if callee.is_stream else awaited)
