"""Makes a service of a plain function, so that serving one takes no change to its code."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from .._definition import Service
from .._method import APIMethod


def is_function(value: object) -> bool:
    return inspect.isfunction(value) or inspect.ismethod(value)


def service_of(function: Callable[..., Any], name: str) -> Service[Any]:
    """Its one API is `POST /NAME`."""
    method: Any = functools.wraps(function)(_method_calling(function))
    method.__name__ = name
    signature = inspect.signature(function)
    this = inspect.Parameter("__self", inspect.Parameter.POSITIONAL_ONLY)
    method.__signature__ = signature.replace(parameters=[this, *signature.parameters.values()])
    return Service(name, inner=type(name, (), {name: APIMethod(method)}))


def _method_calling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Of the function's own kind, since that decides how it is run and whether it streams."""

    def plain(_: object, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def coroutine(_: object, /, *args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    def generator(_: object, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
        yield from function(*args, **kwargs)

    async def async_generator(_: object, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async for item in function(*args, **kwargs):
            yield item

    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    return coroutine if inspect.iscoroutinefunction(function) else plain
