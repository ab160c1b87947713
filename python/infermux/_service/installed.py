"""Serves a service that was defined with the installed BentoML, without BentoML's server."""

from __future__ import annotations

import os
import warnings
from importlib import import_module
from typing import Any

from .. import io
from .._context import Context, current_exchange, server_context
from ..validators import DataframeSchema, TensorSchema
from .batches import Batching
from .callee import Callee
from .instance import local_dependencies
from .threads import Threads


def prepare(arguments: dict[str, Any]) -> None:
    """Called before the user's module is imported."""
    os.environ.setdefault("BENTOML_DO_NOT_TRACK", "true")
    bentoml: Any = import_module("bentoml")
    for name in ("request", "response", "temp_dir"):
        setattr(bentoml.Context, name, vars(Context)[name])
    # BentoML's validators let an integer wrap around, and make a 500 of a value that NumPy or pandas refuses.
    for schema in TensorSchema, DataframeSchema:
        getattr(import_module("bentoml.validators"), schema.__name__).validate = schema.validate
    if arguments:
        import_module("bentoml._internal.utils.args").set_arguments(arguments)
    # `bentoml.monitor` notes it in each record.
    tracing = import_module("bentoml._internal.context").trace_context
    type(tracing).request_id = property(_request_id, lambda *_: None)
    _bentoml_context().worker_index = server_context.worker_index
    if not hasattr(bentoml.Service, "api"):
        _accept_both_styles(bentoml)


def _request_id(_context: object) -> int | None:
    exchange = current_exchange.get(None)
    return None if exchange is None else exchange.request_id


def _bentoml_context() -> Any:
    context = import_module("bentoml._internal.context")
    return getattr(context, "server_context", None) or context.component_context


def _accept_both_styles(bentoml: Any) -> None:
    """Late releases give the name `Service` to the class style, which breaks every older service."""
    class_style = bentoml.Service

    class Service(class_style):  # type: ignore[misc, valid-type]
        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is Service and len(args) <= 1 and kwargs.keys() <= {"name", "runners", "models"}:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    return import_module("bentoml.legacy").Service(*args, **kwargs)
            return super().__new__(cls)

        def __class_getitem__(cls, _: object) -> type:
            return cls

    bentoml.Service = Service


def is_service(value: object) -> bool:
    return any(base.__name__ == "Service" and "bentoml" in base.__module__ for base in type(value).__mro__)


def load_project(folder: str) -> Any:
    """A Bento or a build folder, whose model aliases and model store BentoML sets up."""
    return import_module("bentoml").load(folder)


def set_server_context(service: Any) -> None:
    """Tells BentoML what its own server would, for `bentoml.monitor` and `bentoml.server_context`."""
    if hasattr(service, "inject_config"):
        service.inject_config()
    for name, value in vars(server_context).items():
        if hasattr(_bentoml_context(), name):
            setattr(_bentoml_context(), name, value)


def share_current_service(instance: object) -> None:
    if instance is not None:
        import_module("_bentoml_sdk.service").set_current_service(instance)


def our_descriptor(theirs: Any) -> Any:
    """Our descriptor with the same options as BentoML's. A user's subclass stays as it is."""
    kind = type(theirs).__name__
    if not type(theirs).__module__.startswith("bentoml."):
        return theirs

    def options(*names: str) -> dict[str, Any]:
        return {name: getattr(theirs, f"_{name}") for name in names}

    checks = ("dtype", "enforce_dtype", "shape", "enforce_shape")
    if kind == "JSON":
        is_custom = not theirs._json_encoder.__module__.startswith("bentoml.")
        return io.JSON(**options("pydantic_model", *["json_encoder"] * is_custom))
    if kind == "Text":
        return io.Text(theirs.mime_type)
    if kind == "NumpyNdarray":
        return io.NumpyNdarray(**options(*checks))
    if kind == "PandasDataFrame":
        return io.PandasDataFrame(
            **options("orient", "columns", "apply_column_names", "default_format", *checks)
        )
    if kind == "PandasSeries":
        return io.PandasSeries(**options("orient", *checks))
    if kind == "Image":
        allowed = None if theirs._allow_all_images else theirs._allowed_mimes
        return io.Image(theirs._pilmode, theirs.mime_type, allowed_mime_types=allowed)
    if kind == "BytesIOFile":
        return io.File(mime_type=theirs.mime_type)
    if kind == "Multipart":
        return io.Multipart(**{name: our_descriptor(each) for name, each in theirs._inputs.items()})
    return theirs


class LocalRunner:
    """BentoML's `RunnerHandle`, for a runner that lives in this worker and is batched here."""

    def __init__(self, runner: Any) -> None:
        runnable, threads = runner.runnable_class(**runner.runnable_init_params), Threads(1)
        self.callees: dict[str, Callee] = {}
        for method in runner.runner_methods:
            config = method.config
            batching = (
                Batching(method.name, method.max_batch_size, *config.batch_dim) if config.batchable else None
            )
            func = runnable.bentoml_runnable_methods__[method.name].func.__get__(runnable)
            self.callees[method.name] = Callee(func, threads, batching)

    async def is_ready(self, _timeout: int) -> bool:
        return True

    def run_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.callees[method.name].call(args, kwargs)

    async def async_run_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await self.callees[method.name].call_async(args, kwargs)

    def async_stream_method(self, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.callees[method.name].stream(args, kwargs)


def start_runners(service: Any) -> None:
    for runner in getattr(service, "runners", ()):
        runner.destroy()
        runner.init_client(LocalRunner)


async def connect(service: Any, instance: object) -> list[Any]:
    """BentoML's clients for the services that `depends` names by URL, once they have read their schemas."""
    remote = service.dependencies.keys() - local_dependencies(service).keys()
    return [await getattr(instance, name).__aenter__() for name in sorted(remote)]
