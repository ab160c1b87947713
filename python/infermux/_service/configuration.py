"""A service's settings as BentoML's three configuration variables change them."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._optional import require
from .._worker import LoadError

FILE, OVERRIDES, OPTIONS = "BENTOML_CONFIG", "BENTOML_CONFIG_OVERRIDES", "BENTOML_CONFIG_OPTIONS"

#: Values by their keys, outermost first.
Flat = dict[tuple[str, ...], Any]

#: Under `services`, these are defaults for every service. Any other key is a service's name.
_DEFAULTS = {
    *("backlog", "batching", "grpc", "http", "logging", "max_runner_connections", "metrics", "monitoring"),
    *("resources", "runner_probe", "ssl", "tracing", "traffic", "workers"),
}
#: Older spellings, which BentoML still reads. They apply in order.
_RENAMED = {
    "api_server.host": "api_server.http.host",
    "api_server.port": "api_server.http.port",
    "api_server.timeout": "api_server.traffic.timeout",
    "api_server.cors": "api_server.http.cors",
    "api_server.http.cors.access_control_allow_origin": "api_server.http.cors.access_control_allow_origins",
    "tracing.type": "tracing.exporter_type",
    "tracing.otlp.url": "tracing.otlp.endpoint",
}
_OPTION = re.compile(r'((?:[^="]|"[^"]*")+?)(?:\[(\d+)\])?=(.*)', re.DOTALL)
_VARIABLE = re.compile(r"\$\{(.+?)(?::-(.+?))?\}")


def anchor_file() -> None:
    """Makes `BENTOML_CONFIG` absolute, before the worker changes its working directory."""
    if os.environ.get(FILE):
        os.environ[FILE] = os.path.abspath(os.environ[FILE])


def config_of(service: Any) -> dict[str, Any]:
    own, given = getattr(service, "config", {}), _given()
    if not given:
        return own
    if getattr(service, "inner", None) is None:
        sections = {keys: value for keys, value in given.items() if keys[0] in ("tracing", "monitoring")}
        return _nested(_flat(own), sections, _under(given, "api_server"))
    defaults = {keys: value for keys, value in _under(given, "services").items() if keys[0] in _DEFAULTS}
    return _nested(defaults, _flat(own), _under(given, "services", service.name))


def warnings(services: Sequence[Any]) -> Iterator[str]:
    """One for each setting that applies to none of `services`. The last of them is the one served."""
    entry, unused = services[-1], {}
    names = {service.name for service in services} | _DEFAULTS
    for keys, value in _given().items():
        if value is None or keys == ("version",):
            continue
        if getattr(entry, "inner", None) is not None:
            if keys[0] != "services":
                unused[keys[0]] = "a service that is a class is configured under `services`"
            elif len(keys) < 2 or keys[1] not in names:
                unused[".".join(keys[:2])] = "no service has that name"
        elif keys[0] == "runners":
            # The installed BentoML reads these itself, as it makes each runner.
            if keys[-2:] not in (("batching", "enabled"), ("batching", "max_batch_size")):
                unused[".".join(keys)] = "runners run inside the service's workers"
        elif keys[0] not in ("api_server", "tracing", "monitoring"):
            unused[keys[0]] = "a service with descriptors is configured under `api_server`"
    for name, reason in unused.items():
        yield f"`{name}` in BentoML's configuration has no effect: {reason}"


@functools.cache
def _given() -> Flat:
    given: Flat = {}
    for variable, read in (FILE, _read_file), (OVERRIDES, _read_json), (OPTIONS, _read_options):
        if not (text := os.environ.get(variable)):
            continue
        try:
            given.update({_renamed(keys): _expanded(value) for keys, value in read(text).items()})
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise LoadError(f"{variable} cannot be read: {cause}; correct it, or unset it") from None
    return given


def _read_file(path: str) -> Flat:
    return _document(require("yaml", "Reading it").safe_load(Path(path).read_bytes()) or {})


def _read_json(text: str) -> Flat:
    return _document(json.loads(text))


def _document(value: Any) -> Flat:
    if not isinstance(value, dict):
        raise ValueError("it must hold a mapping")
    return _flat(value)


def _read_options(text: str) -> Flat:
    """As in `a.b=1 a."c.d"[0]=x`."""
    found: Flat = {}
    lists: dict[tuple[str, ...], dict[int, Any]] = {}
    for option in re.findall(r'(?:[^\s"]|"[^"]*")+', text):
        if not (match := _OPTION.fullmatch(option)):
            raise ValueError("each option must be written as KEY=VALUE")
        keys = tuple(key.strip('"') for key in re.findall(r'"[^"]*"|[^."]+', match[1]))
        value = require("yaml", "Reading it").safe_load(match[3])
        if match[2] is None:
            found.update(_flat(value, keys))
        else:
            lists.setdefault(keys, {})[int(match[2])] = value
    return {**found, **{keys: [items[at] for at in sorted(items)] for keys, items in lists.items()}}


def _renamed(keys: tuple[str, ...]) -> tuple[str, ...]:
    for old, new in _RENAMED.items():
        start = tuple(old.split("."))
        if keys[: len(start)] == start:
            keys = (*new.split("."), *keys[len(start) :])
    return keys


def _expanded(value: Any) -> Any:
    """Fills in `${NAME}` and `${NAME:-default}`."""
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: os.environ.get(match[1], match[2] or ""), value)
    return [_expanded(each) for each in value] if isinstance(value, list) else value


def _flat(value: Any, keys: tuple[str, ...] = ()) -> Flat:
    if not isinstance(value, dict):
        return {keys: value}
    return {
        path: leaf for key, each in value.items() for path, leaf in _flat(each, (*keys, str(key))).items()
    }


def _under(given: Flat, *start: str) -> Flat:
    depth = len(start)
    return {keys[depth:]: value for keys, value in given.items() if keys[:depth] == start and keys[depth:]}


def _nested(*layers: Flat) -> dict[str, Any]:
    """Later layers win, and a null gives a setting its default back."""
    merged: dict[str, Any] = {}
    for keys, value in {keys: value for layer in layers for keys, value in layer.items()}.items():
        if value is None:
            continue
        place = merged
        for key in keys[:-1]:
            if not isinstance(place.get(key), dict):
                place[key] = {}
            place = place[key]
        place[keys[-1]] = value
    return merged
