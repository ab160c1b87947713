"""An API made of a callback and two descriptors, checked when it is defined."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Generic

from ._context import Context
from .exceptions import InvalidArgument
from .io._base import IODescriptor, IOType

RESERVED_API_NAMES = ["index", "swagger", "docs", "metrics", "healthz", "livez", "readyz"]

_ILLEGAL_ROUTE = re.compile(r"[?#\x00-\x1f\x7f]|^//|^:")


class InferenceAPI(Generic[IOType]):
    """One route of a service: `input` decodes the request, `func` runs, `output` encodes the result."""

    def __init__(
        self,
        user_defined_callback: Callable[..., Any] | None,
        input_descriptor: IODescriptor[IOType],
        output_descriptor: IODescriptor[Any],
        name: str | None = None,
        doc: str | None = None,
        route: str | None = None,
    ) -> None:
        callback = user_defined_callback
        if name is not None or callback is not None:
            name = getattr(callback, "__name__", "") if name is None else name
            self._validate_name(name)
        self.name = name or ""
        self.route = self.name if route is None else route
        self.validate_route(self.route)
        self.doc = doc if doc is not None else "" if callback is None else callback.__doc__
        self.func: Callable[..., Any] = _do_nothing if callback is None else callback
        self.input = input_descriptor
        self.output = output_descriptor

        expected = input_descriptor.input_type()
        self.multi_input = isinstance(expected, dict)
        self.needs_ctx = False
        self.ctx_param: str | None = None
        if callback is not None:
            parameters = inspect.signature(callback).parameters
            if not parameters:
                raise ValueError("Expected API function to take parameters.")
            if self.multi_input:
                self._check_keywords(parameters, expected)
            else:
                self._check_positions(list(parameters.values()), expected)
        _register_yaml_representer(type(self))

    def _check_keywords(self, parameters: Mapping[str, inspect.Parameter], expected: dict[str, Any]) -> None:
        for name, parameter in parameters.items():
            if name in expected:
                _check_annotation(parameter, expected[name])
            elif name in ("context", "ctx") or _names_context(parameter.annotation):
                if self.needs_ctx:
                    raise ValueError(
                        f"API function has two context parameters: '{self.ctx_param}' and '{name}'; "
                        "it should only have one."
                    )
                self.needs_ctx, self.ctx_param = True, name
            else:
                raise ValueError(f"API function has extra parameter with name '{name}'.")
        if not expected.keys() <= parameters.keys():
            raise ValueError(
                f"expected API function to have arguments ({', '.join(expected)}, [context]), "
                f"got ({', '.join(parameters)})"
            )

    def _check_positions(self, parameters: list[inspect.Parameter], expected: Any) -> None:
        _check_annotation(parameters[0], expected)
        if len(parameters) > 2:
            raise ValueError("API function should only take one or two arguments")
        if len(parameters) == 2:
            self.needs_ctx = True
            annotation = parameters[1].annotation
            if _is_checkable(annotation) and annotation is not Context:
                raise TypeError(
                    f"Expected type of argument '{parameters[1].name}' to be 'infermux.Context', "
                    f"got '{annotation}'"
                )

    def __str__(self) -> str:
        return f"{type(self).__name__}({self.input} -> {self.output})"

    @staticmethod
    def _validate_name(api_name: str) -> None:
        if not api_name.isidentifier():
            raise InvalidArgument(
                f"Invalid API name: '{api_name}', a valid identifier may only contain letters, numbers, "
                "underscores and not starting with a number."
            )
        if api_name in RESERVED_API_NAMES:
            raise InvalidArgument(f"Reserved API name: '{api_name}' is reserved for infra endpoints")

    @staticmethod
    def validate_route(route: str) -> None:
        if _ILLEGAL_ROUTE.search(route):
            raise InvalidArgument(f"The path {route} contains illegal url characters")
        if route.removeprefix("/") in RESERVED_API_NAMES:
            raise InvalidArgument(f"Reserved API route: '{route}' is reserved for infra endpoints")


def _do_nothing(*_args: Any, **_kwargs: Any) -> None:
    pass


def _names_context(annotation: Any) -> bool:
    return annotation is Context or (
        isinstance(annotation, str) and annotation.rpartition(".")[2] == "Context"
    )


def _is_checkable(annotation: Any) -> bool:
    return isinstance(annotation, type) and annotation not in (inspect.Parameter.empty, Any)


def _fits(annotation: Any, expected: Any) -> bool:
    origin = typing.get_origin(expected)
    if origin is not None and origin in (typing.Union, getattr(types, "UnionType", None)):
        return any(_fits(annotation, member) for member in typing.get_args(expected))
    given, wanted = typing.get_origin(annotation) or annotation, origin or expected
    try:
        return not _is_checkable(wanted) or issubclass(given, wanted) or issubclass(wanted, given)
    except TypeError:  # Protocols and typed dictionaries refuse to be compared.
        return True


def _check_annotation(parameter: inspect.Parameter, expected: Any) -> None:
    if _is_checkable(parameter.annotation) and not _fits(parameter.annotation, expected):
        raise TypeError(
            f"Expected type of argument '{parameter.name}' to be '{expected}', got '{parameter.annotation}'"
        )


def _register_yaml_representer(api_class: type[InferenceAPI[Any]]) -> None:
    try:
        import yaml
    except ImportError:
        return

    def represent(dumper: Any, api: InferenceAPI[Any]) -> Any:
        names = {"input": type(api.input).__name__, "output": type(api.output).__name__}
        return dumper.represent_dict({"route": api.route, "doc": api.doc, **names})

    yaml.add_representer(api_class, represent)
    yaml.add_representer(api_class, represent, Dumper=yaml.SafeDumper)
