"""Replacements for BentoML names that are not part of infermux's own API."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from .. import _definition
from .._optional import require
from .alias import Alias

#: The release whose behaviour we follow.
__version__ = "1.4.40"

#: From `--arg` and the project's `args`.
arguments: dict[str, Any] = {}
#: From a built Bento: the commits of its Hugging Face models.
revisions: dict[str, set[str]] = {}

#: Imports that may fail while a Bento is built must not while it is served.
importing = contextlib.nullcontext


def use_arguments(model: Any = None) -> Any:
    return (model or SimpleNamespace)(**arguments)


def _refuse(function: str, keywords: dict[str, Any], *names: str) -> None:
    for name in names:
        if keywords.pop(name, None) is not None and Alias.current is not None:
            Alias.current.lack(f"bentoml.{function}({name}=...)", TypeError)


def depends(on: Any = None, **remote: Any) -> Any:
    _refuse("depends", remote, "url", "deployment", "cluster")
    return _definition.depends(on, **remote)


def service(inner: Any = None, /, **settings: Any) -> Any:
    _refuse("service", settings, "service_class")
    return _definition.service(**settings) if inner is None else _definition.service(inner)


class Image:
    """Describes how to build a container, which serving has no use for."""

    def __init__(self, *_args: Any, **_options: Any) -> None:
        pass

    def __getattr__(self, step: str) -> Callable[..., Image]:
        if step.startswith("_"):
            raise AttributeError(step)
        return lambda *_args, **_options: self


@dataclass(eq=False)
class HuggingFaceModel:
    """As a class attribute, it gives the folder that the model has been downloaded to."""

    model_id: str
    revision: str = "main"
    endpoint: str | None = field(default_factory=lambda: os.getenv("HF_ENDPOINT"))
    include: list[str] | None = None
    exclude: list[str] | None = None

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._folder

    @cached_property
    def _folder(self) -> str:
        return self.resolve()

    def resolve(self) -> str:
        hub = require("huggingface_hub", "HuggingFaceModel")
        patterns = {"allow_patterns": self.include, "ignore_patterns": self.exclude}
        place = {"endpoint": self.endpoint, "cache_dir": os.getenv("BENTOML_HF_CACHE_DIR")}
        pinned = revisions.get(self.model_id.lower(), set())
        revision = min(pinned) if len(pinned) == 1 else self.revision
        return str(hub.snapshot_download(self.model_id, revision=revision, **place, **patterns))
