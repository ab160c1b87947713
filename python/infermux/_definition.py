"""A service as its author declares it, in either style. Serving it is `_service`'s job."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, overload

from ._context import Context
from ._inference_api import InferenceAPI
from ._method import APIMethod
from ._optional import is_instance, require
from .exceptions import InfermuxException
from .io._base import IODescriptor

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

# BentoML's marks, so that one reader finds the hooks of its services and of ours.
STARTUP_MARK = "__bentoml_startup_hook__"
SHUTDOWN_MARK = "__bentoml_shutdown_hook__"
DEPLOYMENT_MARK = "__bentoml_deployment_hook__"
_MOUNTS = "__infermux_mounts__"


def join_paths(*paths: str) -> str:
    joined = "/" + "/".join(filter(None, (path.strip("/") for path in paths)))
    return joined + "/" if joined != "/" and paths[-1].endswith("/") and paths[-1] != "/" else joined


class Service(Generic[T]):
    """Made directly and filled with `@svc.api`, or made from a class by `@service`.

    Other keywords, and `config`, are settings: `workers`, `threads`, `traffic`, `http`, `metrics`.
    """

    def __init__(
        self,
        name: str,
        *,
        inner: type[T] | None = None,
        runners: Sequence[Any] | None = None,
        models: Sequence[Any] | None = None,
        description: str | None = None,
        path_prefix: str | None = None,
        envs: Sequence[dict[str, str]] | None = None,
        labels: dict[str, str] | None = None,
        image: Any = None,
        cmd: Sequence[str] | None = None,
        config: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        if inner is None and cmd is not None:
            inner = type(name, (), {})
        self.name = name.lower() if inner is None else name
        self.inner = inner
        self.config = {**(config or {}), **settings}
        self.runners = list(runners or ())
        self.models = list(models or ())
        self.description = description
        self.path_prefix = path_prefix or ""
        self.envs = list(envs or ())
        self.labels = labels or {}
        self.image = image
        self.cmd = cmd
        self.context = Context()
        self.mount_apps: list[tuple[Any, str, str | None]] = []
        self.middlewares: list[tuple[Any, dict[str, Any]]] = []
        self.startup_hooks: list[Callable[[], Any]] = []
        self.shutdown_hooks: list[Callable[[], Any]] = []
        self.deployment_hooks: list[Callable[[], Any]] = []
        members = {name: inspect.getattr_static(inner, name, None) for name in dir(inner)}
        self.apis: dict[str, Any] = {
            key: each for key, each in members.items() if isinstance(each, APIMethod)
        }
        self.dependencies = {key: each for key, each in members.items() if isinstance(each, Dependency)}
        for app, path, app_name in getattr(inner, _MOUNTS, ()):
            self.mount_asgi_app(app, path, app_name)

    def __repr__(self) -> str:
        return f"<Service name={self.name!r}>"

    def __call__(self) -> T:
        """An instance of the class, for use with no server."""
        if self.inner is None:
            raise TypeError(f"{self!r} was not made from a class; call its functions directly")
        from ._service.instance import Instance

        return Instance(self, served=False).user  # type: ignore[no-any-return]

    def api(
        self,
        input: IODescriptor[Any],
        output: IODescriptor[Any],
        *,
        name: str | None = None,
        doc: str | None = None,
        route: str | None = None,
    ) -> Callable[[Function], Function]:
        def register(func: Function) -> Function:
            api = InferenceAPI(func, input, output, name, doc, route)
            if api.name in self.apis:
                raise InfermuxException(f"API {api.name} is already defined in Service {self.name}")
            self.apis[api.name] = api
            return func

        return register

    def on_startup(self, func: Function) -> Function:
        """Calls `func(context)` in each worker before it serves."""
        self.startup_hooks.append(functools.partial(func, self.context))
        return func

    def on_shutdown(self, func: Function) -> Function:
        self.shutdown_hooks.append(functools.partial(func, self.context))
        return func

    def on_deployment(self, func: Function) -> Function:
        """Calls `func()` once, before the first worker starts the service."""
        self.deployment_hooks.append(func)
        return func

    def mount_asgi_app(self, app: Any, path: str = "/", name: str | None = None) -> None:
        self.mount_apps.append((app, join_paths(self.path_prefix, path), name))
        if self.inner is not None and is_instance(app, "fastapi", "FastAPI"):
            _bind_fastapi_methods(self.inner, app)

    def mount_wsgi_app(self, app: Any, path: str = "/", name: str | None = None) -> None:
        self.mount_asgi_app(require("a2wsgi", "A WSGI application").WSGIMiddleware(app), path, name)

    def add_asgi_middleware(self, middleware_cls: Any, **options: Any) -> None:
        self.middlewares.append((middleware_cls, options))


def _bind_fastapi_methods(inner: type, app: Any) -> None:
    """Has FastAPI pass the running instance as `self` to routes that are methods of `inner`."""
    import fastapi

    methods = [member for member in vars(inner).values() if inspect.isfunction(member)]
    router = fastapi.APIRouter()
    for route in [route for route in app.routes if getattr(route, "endpoint", None) in methods]:
        this, *others = inspect.signature(route.endpoint).parameters.values()
        parameters = [this.replace(default=fastapi.Depends(get_current_service)), *others]
        route.endpoint.__signature__ = inspect.Signature(
            [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
        )
        app.routes.remove(route)
        router.routes.append(route)
    if router.routes:
        # Including a route makes FastAPI read its signature again.
        app.include_router(router)


@overload
def service(inner: type[T], /) -> Service[T]: ...
@overload
def service(*, name: str | None = ..., **settings: Any) -> Callable[[type[T]], Service[T]]: ...
def service(inner: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
    """Makes a service of a class. Takes the keywords of `Service`."""

    def make(inner: type[T]) -> Service[T]:
        if isinstance(inner, Service):
            raise TypeError("service() decorator can only be applied once")
        return Service(name or inner.__name__, inner=inner, **settings)

    return make if inner is None else make(inner)


class Dependency(Generic[T]):
    """A class attribute that becomes an instance of another service."""

    url = deployment = None

    def __init__(self, on: Service[T]) -> None:
        self.on = on
        self._resolved: T | None = None

    @overload
    def __get__(self, instance: None, owner: type) -> Dependency[T]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self.get()

    def get(self) -> T:
        if self._resolved is None:
            self._resolved = self.on()
        return self._resolved


def depends(on: Service[T]) -> Dependency[T]:
    if not isinstance(on, Service) or on.inner is None:
        raise TypeError("depends() expects a class decorated with @service")
    return Dependency(on)


def asgi_app(app: Any, *, path: str = "/", name: str | None = None) -> Callable[[T], T]:
    """Mounts an ASGI application on a service, above or below its `@service`."""

    def mount(target: T) -> T:
        if isinstance(target, Service):
            target.mount_asgi_app(app, path, name)
        else:
            setattr(target, _MOUNTS, [*getattr(target, _MOUNTS, ()), (app, path, name)])
        return target

    return mount


def on_startup(func: Function) -> Function:
    """Calls a method in each worker, after `__init__` and before it serves."""
    setattr(func, STARTUP_MARK, True)
    return func


def on_shutdown(func: Function) -> Function:
    setattr(func, SHUTDOWN_MARK, True)
    return func


def on_deployment(func: Any) -> Any:
    """Calls a static method once, before the first worker makes its instance."""
    func = getattr(func, "__func__", func)
    setattr(func, DEPLOYMENT_MARK, True)
    return staticmethod(func)


_current: Any = None


def get_current_service() -> Any:
    """The instance that this worker serves."""
    if _current is None:
        raise InfermuxException("service isn't instantiated yet")
    return _current


def set_current_service(instance: Any) -> None:
    global _current
    _current = instance
