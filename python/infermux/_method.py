"""An API of the class style: a method whose type hints describe it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from ._context import Context
from ._optional import is_instance, require

Result = TypeVar("Result")


class APIMethod(Generic[Result]):
    """On an instance it is the plain method; in a server it is validated and batched first."""

    def __init__(
        self,
        func: Callable[..., Result],
        *,
        route: str | None = None,
        name: str | None = None,
        input_spec: type[Any] | None = None,
        output_spec: type[Any] | None = None,
        batchable: bool = False,
        batch_dim: int | tuple[int, int] = 0,
        max_batch_size: int = 100,
        max_latency_ms: int = 60000,
        is_task: bool = False,
    ) -> None:
        require("pydantic", "Serving a function or a method")
        from . import _specs

        self.func = func
        self.name = func.__name__
        self.doc = func.__doc__
        self.route = f"/{self.name}" if route is None else route
        self.is_stream = inspect.isgeneratorfunction(func) or inspect.isasyncgenfunction(func)
        self.is_task = is_task
        self.batchable = batchable
        self.batch_dim = (batch_dim, batch_dim) if isinstance(batch_dim, int) else tuple(batch_dim)
        self.max_batch_size = max_batch_size
        self.max_latency_ms = max_latency_ms
        if self.name.startswith("__"):
            raise ValueError("API methods cannot start with '__'")
        if not self.route.startswith("/"):
            raise ValueError("route must start with a leading slash")
        if max_batch_size < 2:
            raise ValueError(f"'max_batch_size' must be > 1: {max_batch_size}")
        if is_task and self.is_stream:
            raise ValueError("Async task cannot return a stream.")

        self.ctx_param = next(
            (
                parameter.name
                for parameter in inspect.signature(func).parameters.values()
                if _specs.resolve(func, parameter.annotation) is Context
                or (parameter.name in ("ctx", "context") and parameter.annotation is parameter.empty)
            ),
            None,
        )
        self.input_spec = (
            _specs.as_spec(input_spec) if input_spec else _specs.input_spec(func, self.ctx_param)
        )
        self.output_spec = _specs.as_spec(output_spec) if output_spec else _specs.output_spec(func)
        if self.is_stream and not self.output_spec.media_type:
            self.output_spec.media_type = "text/event-stream"

    @overload
    def __get__(self, instance: None, owner: type) -> APIMethod[Result]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> Callable[..., Result]: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        signature = inspect.signature(self.func)

        @functools.wraps(self.func)
        def call(*args: Any, **kwargs: Any) -> Result:
            given = signature.bind_partial(instance, *args, **kwargs).arguments
            for name, parameter in signature.parameters.items():
                field = parameter.default
                if (
                    name not in given
                    and is_instance(field, "pydantic.fields", "FieldInfo")
                    and not field.is_required()
                ):
                    kwargs[name] = field.get_default(call_default_factory=True)
            return self.func(instance, *args, **kwargs)

        call.local = call  # type: ignore[attr-defined]
        return call


@overload
def api(func: Callable[..., Result], /) -> APIMethod[Result]: ...
@overload
def api(
    *,
    route: str | None = ...,
    name: str | None = ...,
    input_spec: type[Any] | None = ...,
    output_spec: type[Any] | None = ...,
    batchable: bool = ...,
    batch_dim: int | tuple[int, int] = ...,
    max_batch_size: int = ...,
    max_latency_ms: int = ...,
) -> Callable[[Callable[..., Result]], APIMethod[Result]]: ...
def api(func: Any = None, /, **options: Any) -> Any:
    """Serves a method at `POST /METHOD`, or at `route`."""
    return functools.partial(APIMethod, **options) if func is None else APIMethod(func, **options)


@overload
def task(func: Callable[..., Result], /) -> APIMethod[Result]: ...
@overload
def task(**options: Any) -> Callable[[Callable[..., Result]], APIMethod[Result]]: ...
def task(func: Any = None, /, **options: Any) -> Any:
    """As `api`, with routes to submit a call and to fetch its result later."""
    options["is_task"] = True
    return api(**options) if func is None else APIMethod(func, **options)
