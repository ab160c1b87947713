"""The log, and control of other models."""

from __future__ import annotations

import enum
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from infermux._worker import Host, ServerError

from .errors import TritonModelException, text

_LEVELS: Sequence[tuple[Literal["debug", "info", "warn", "error"], int]] = (
    ("info", logging.INFO),
    ("warn", logging.WARNING),
    ("error", logging.ERROR),
    ("debug", logging.DEBUG),
)

#: Set by the worker.
version_folder: str | None = None


def host() -> Host:
    if Host.current is None:
        raise TritonModelException("other models can be reached only inside the server")
    return Host.current


def get_model_dir() -> str:
    """The folder that holds `model.py`. Outside the server, the working directory."""
    return version_folder or os.getcwd()


class Logger:
    """Writes to the server's log, or outside the server to Python's `logging`."""

    class LogLevel(enum.IntEnum):
        INFO, WARNING, ERROR, VERBOSE = range(4)

    INFO, WARNING, ERROR, VERBOSE = LogLevel

    @staticmethod
    def log(message: str, level: LogLevel = INFO) -> None:
        if not isinstance(level, Logger.LogLevel):
            raise TypeError(f"the level must be Logger.INFO, WARNING, ERROR or VERBOSE, not {level!r}")
        name, number = _LEVELS[level]
        if Host.current is None:
            logging.getLogger("triton_python_backend_utils").log(number, "%s", text(message))
        else:
            Host.current.log(name, text(message))

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)


def load_model(model_name: str, config: str = "", files: Mapping[str, bytes] | None = None) -> None:
    """`files` has keys such as `file:1/model.onnx`."""
    contents = {name.removeprefix("file:"): bytes(content) for name, content in (files or {}).items()}
    sizes = [(name, len(content)) for name, content in contents.items()]
    _ask(
        "load",
        body=list(contents.values()),
        model=text(model_name),
        config=text(config) if config else None,
        files=sizes,
    )


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    _ask("unload", model=text(model_name), dependents=bool(unload_dependents))


def is_model_ready(model_name: str, model_version: str = "") -> bool:
    return bool(_ask("is_ready", model=text(model_name), version=text(model_version)))


def _ask(op: str, **fields: Any) -> Any:
    try:
        return host().ask(op, **fields)
    except ServerError as error:
        raise TritonModelException(str(error)) from None
