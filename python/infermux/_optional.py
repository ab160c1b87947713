"""Libraries that only some services need."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from .exceptions import MissingDependencyException

#: What to `pip install` for a module, where the two names differ.
DISTRIBUTIONS = {
    "PIL": "pillow",
    "cv2": "opencv-python-headless",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "yaml": "pyyaml",
}


def require(module: str, purpose: str) -> Any:
    """Imports `module`, or says what needs it and how to install it."""
    try:
        return sys.modules.get(module) or import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if error.name != package:
            raise
        distribution = DISTRIBUTIONS.get(package, package)
        raise MissingDependencyException(
            f"{purpose} needs {distribution}; install it with `pip install {distribution}`"
        ) from None


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` with no import: a library that was never imported has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_subclass(value: object, module: str, name: str) -> bool:
    try:
        return isinstance(value, type) and issubclass(value, getattr(sys.modules.get(module), name, ()))
    except TypeError:  # Before Python 3.11, `list[int]` passes for a class until it is used as one.
        return False
