"""Turns a method's type hints into the pydantic models that check its input and output."""

from __future__ import annotations

import collections.abc
import inspect
import sys
import types
import typing
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Optional, Union

from pydantic import BaseModel, Field, create_model

from ._optional import is_subclass
from .validators import (
    ContentType,
    DataframeSchema,
    DType,
    FileSchema,
    PILImageEncoder,
    Shape,
    TensorSchema,
    _Codec,
)

_TENSORS = [
    ("numpy", "ndarray", "numpy-array"),
    ("torch", "Tensor", "torch-tensor"),
    ("tensorflow", "Tensor", "tf-tensor"),
]
_STREAMS = [
    getattr(collections.abc, prefix + name)
    for prefix in ("", "Async")
    for name in ("Generator", "Iterator", "Iterable")
]


class _WithCodecs:
    media_type: ClassVar[Optional[str]] = None  # noqa: UP045 - pydantic evaluates it, on Python 3.9 too.

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        for field in cls.model_fields.values():  # type: ignore[attr-defined]
            field.annotation, field.metadata = _with_codec(field.annotation, field.metadata)
        return handler(source)


class IODescriptor(_WithCodecs, BaseModel):
    """A pydantic model whose fields may also be arrays, tensors, frames, images and files."""


class IORootModel(IODescriptor):
    """Stands for its one field, `root`."""


def _with_codec(annotation: Any, marks: Sequence[Any] = ()) -> tuple[Any, list[Any]]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _with_codec(arguments[0], [*arguments[1:], *marks])
    if origin is not None and origin is getattr(types, "UnionType", None):
        origin = Union
    if origin in (Union, list, dict, tuple) and arguments:
        members = [_with_codec(argument) for argument in arguments]
        return origin[tuple(Annotated[(kind, *extra)] if extra else kind for kind, extra in members)], list(
            marks
        )
    codec = (
        None
        if any(isinstance(mark, _Codec) for mark in marks)
        else _codec(origin or annotation, arguments, marks)
    )
    return annotation, [codec, *marks] if codec else list(marks)


def _codec(kind: Any, arguments: tuple[Any, ...], marks: Sequence[Any]) -> _Codec | None:
    def marked(mark_class: type, name: str) -> Any:
        return next((getattr(mark, name) for mark in marks if isinstance(mark, mark_class)), None)

    if hasattr(kind, "__value__"):  # `numpy.typing.NDArray` may be a `type` statement.
        kind, arguments = typing.get_origin(kind.__value__), (Any, list[arguments])  # type: ignore[valid-type]
    if is_subclass(kind, "pathlib", "PurePath"):
        return FileSchema(content_type=marked(ContentType, "content_type"))
    if is_subclass(kind, "PIL.Image", "Image"):
        return PILImageEncoder()
    if is_subclass(kind, "pandas", "DataFrame"):
        return DataframeSchema()
    for module, name, format in _TENSORS:
        if is_subclass(kind, module, name):
            scalars = typing.get_args(arguments[1]) if len(arguments) == 2 else ()
            hinted = (
                scalars[0].__name__
                if scalars and scalars[0] in sys.modules["numpy"].sctypeDict.values()
                else None
            )
            return TensorSchema(format, marked(DType, "dtype") or hinted, marked(Shape, "dimensions"))
    return None


def resolve(func: Callable[..., Any], annotation: Any) -> Any:
    """Evaluates one annotation of `func`, which may be postponed, or missing."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    names = getattr(inspect.unwrap(func), "__globals__", {})
    try:
        return typing.get_type_hints(holder, names, include_extras=True)["hint"]
    except NameError as error:
        raise TypeError(
            f"the annotation {annotation!r} of {func.__qualname__} cannot be resolved: {error}; "
            "import the name at the top of the module"
        ) from None


def as_spec(annotation: Any, default: Any = inspect.Parameter.empty) -> Any:
    """A new model for one value, which is either a model itself or the `root` of one."""
    if is_subclass(annotation, "pydantic", "BaseModel"):
        bases = (annotation,) if issubclass(annotation, _WithCodecs) else (_WithCodecs, annotation)
        name = annotation.__name__ + ("" if len(bases) == 1 else "IODescriptor")
        return type(annotation)(name, bases, {"__module__": annotation.__module__})
    root = (annotation, Field() if default is inspect.Parameter.empty else default)
    spec: Any = create_model("Input", __base__=IORootModel, root=root)
    marks = typing.get_args(annotation)[1:] if typing.get_origin(annotation) is Annotated else ()
    spec.media_type = next((mark.content_type for mark in marks if isinstance(mark, ContentType)), None)
    return spec


def input_spec(func: Callable[..., Any], context: str | None) -> Any:
    parameters = [
        each for each in list(inspect.signature(func).parameters.values())[1:] if each.name != context
    ]
    if parameters and parameters[0].kind is inspect.Parameter.POSITIONAL_ONLY:
        if len(parameters) > 1:
            raise TypeError("When positional-only argument is used, no other parameters can be specified")
        spec = as_spec(resolve(func, parameters[0].annotation), parameters[0].default)
        spec.__root_input__ = True
        return spec
    fields: dict[str, Any] = {}
    for parameter in parameters:
        hint = resolve(func, parameter.annotation)
        if parameter.kind is parameter.VAR_POSITIONAL:
            fields["args"] = (list[hint], Field())  # type: ignore[valid-type]
        elif parameter.kind is parameter.VAR_KEYWORD:
            fields["kwargs"] = (dict[str, Any], Field())
        else:
            fields[parameter.name] = (
                hint,
                Field() if parameter.default is parameter.empty else parameter.default,
            )
    return create_model("Input", __base__=IODescriptor, __module__=func.__module__, **fields)


def output_spec(func: Callable[..., Any]) -> Any:
    hint = resolve(func, inspect.signature(func).return_annotation)
    if (typing.get_origin(hint) or hint) in _STREAMS:
        hint = (*typing.get_args(hint), Any)[0]
    return as_spec(Any if is_subclass(hint, "starlette.responses", "Response") else hint)
