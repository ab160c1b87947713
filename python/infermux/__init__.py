"""Define Python services for the infermux model server.

Names are imported on first use, because every worker imports this package, whatever it runs.
"""

from __future__ import annotations

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pydantic import Field as Field

    from . import exceptions as exceptions
    from . import io as io
    from . import validators as validators
    from ._context import Context as Context
    from ._context import Cookie as Cookie
    from ._context import server_context as server_context
    from ._definition import Dependency as Dependency
    from ._definition import Service as Service
    from ._definition import asgi_app as asgi_app
    from ._definition import depends as depends
    from ._definition import get_current_service as get_current_service
    from ._definition import on_deployment as on_deployment
    from ._definition import on_shutdown as on_shutdown
    from ._definition import on_startup as on_startup
    from ._definition import service as service
    from ._inference_api import RESERVED_API_NAMES as RESERVED_API_NAMES
    from ._inference_api import InferenceAPI as InferenceAPI
    from ._method import api as api
    from ._method import task as task
    from ._models import Model as Model
    from ._specs import IODescriptor as IODescriptor

__version__ = "0.1.0"

_DEFINED_IN = {
    "Context": "._context",
    "Cookie": "._context",
    "Dependency": "._definition",
    "Field": "pydantic",
    "IODescriptor": "._specs",
    "InferenceAPI": "._inference_api",
    "Model": "._models",
    "RESERVED_API_NAMES": "._inference_api",
    "Service": "._definition",
    "api": "._method",
    "asgi_app": "._definition",
    "depends": "._definition",
    "get_current_service": "._definition",
    "on_deployment": "._definition",
    "on_shutdown": "._definition",
    "on_startup": "._definition",
    "server_context": "._context",
    "service": "._definition",
    "task": "._method",
}
_MODULES = ("exceptions", "io", "validators")

if not TYPE_CHECKING:
    # `import *` must work without pydantic.
    __all__ = [name for name in _DEFINED_IN if name not in ("Field", "IODescriptor")]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name not in _DEFINED_IN:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_DEFINED_IN[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return sorted([*_DEFINED_IN, *_MODULES])
