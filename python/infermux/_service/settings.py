"""A service's settings: what the server is told, and a warning for each that has no effect."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .._worker import LoadError, Source
from . import configuration, observing
from .configuration import config_of
from .instance import has_command, services_of

DEFAULT_TIMEOUT = 60.0
#: Settings that draw no warning: they take effect, or concern only building or an autoscaler.
_KNOWN = {
    "workers": None,
    "threads": None,
    "resources": None,
    "replicate_process": None,
    "endpoints": ("livez", "readyz"),
    "traffic": ("timeout", "max_concurrency", "concurrency", "external_queue"),
    "http": ("cors", "host", "port", "proxy_port"),
    "metrics": ("enabled", "namespace", "duration"),
    "tracing": ("exporter_type", "sample_rate", "timeout", "excluded_urls", "otlp"),
    "logging": ("access",),
}
_DEFAULT_BUCKETS = [
    *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75),
    *(1, 2.5, 5, 7.5, 10, 15, 30, 60, 120, 180),
]


def _positive(name: str, value: Any, kind: type) -> Any:
    try:
        if 0 < kind(value) < math.inf:
            return kind(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise LoadError(f"the service's `{name}` is {value!r}; it must be a number above 0")


class Settings:
    def __init__(self, service: Any, source: Source) -> None:
        config = self._config = config_of(service)
        for name, known in _KNOWN.items():
            if known and not isinstance(config.get(name) or {}, dict):
                raise LoadError(f"the service's `{name}` must be a mapping, with keys such as `{known[0]}`")
        flags, traffic, ssl = source.parameters, config.get("traffic") or {}, config.get("ssl") or {}
        if ssl.get("enabled", bool(ssl.get("certfile"))):
            raise LoadError(
                "the service's `ssl` setting is not read; pass --ssl-certfile and --ssl-keyfile instead"
            )
        workers = flags.get("workers") or config.get("workers") or 1
        self.workers: int = source.cores if workers == "cpu_count" else _positive("workers", workers, int)
        timeout = flags.get("timeout") or traffic.get("timeout") or DEFAULT_TIMEOUT
        self.timeout: float = _positive("traffic.timeout", timeout, float)
        self._timeout_text = f"{self.timeout:g}" if flags.get("timeout") else str(timeout)
        limit = traffic.get("max_concurrency")
        self._max_concurrency = _positive("traffic.max_concurrency", limit, int) if limit else None

    def for_server(self, is_class_style: bool) -> dict[str, Any]:
        metrics, http = self._config.get("metrics") or {}, self._config.get("http") or {}
        endpoints = self._config.get("endpoints") or {}
        namespace = metrics.get("namespace") or (
            "bentoml_service" if is_class_style else "bentoml_api_server"
        )
        if not (namespace.isidentifier() and namespace.isascii()):
            raise LoadError(f"`metrics.namespace` is {namespace!r}; use letters, digits and underscores")
        return {
            "timeout": self.timeout,
            "timeout_text": self._timeout_text,
            "max_concurrency": self._max_concurrency,
            "host": http.get("host"),
            "port": http.get("port"),
            "cors": _cors(http.get("cors") or {}),
            "live_path": endpoints.get("livez"),
            "ready_path": endpoints.get("readyz"),
            "metrics": {"namespace": namespace, "buckets": _buckets(metrics.get("duration") or {})}
            if metrics.get("enabled", True)
            else None,
        }


def warnings(service: Any, is_installed: bool) -> Iterator[str]:
    """One for each thing that is asked for and has no effect."""
    for name, value in config_of(service).items():
        known = _KNOWN.get(name)
        ignored = [f"{name}.{key}" for key in value or () if key not in known] if known else []
        if name not in _KNOWN and not (name == "monitoring" and is_installed):
            ignored = [name]
        yield from (f"the service's setting `{each}` has no effect" for each in ignored)
    yield from observing.warnings(service)
    for dependency in services_of(service)[:-1]:
        for what in _ignored_in_dependency(dependency):
            yield (
                f"{what} of '{dependency.name}' has no effect, "
                f"since a dependency runs inside each worker of '{service.name}'"
            )
    yield from configuration.warnings(services_of(service))


def _ignored_in_dependency(service: Any) -> Iterator[str]:
    of_command = ("http", "replicate_process") if has_command(service) else ()
    for name, value in config_of(service).items():
        if name == "traffic":
            yield from (f"`traffic.{key}`" for key in ("timeout", "max_concurrency") if key in (value or ()))
        elif name not in ("threads", "resources", "endpoints", *of_command):
            yield f"`{name}`"
    if service.mount_apps:
        yield "the mounted application"
    if service.middlewares:
        yield "the middleware"


def _buckets(duration: dict[str, Any]) -> list[float]:
    if duration.get("buckets"):
        return sorted({float(edge) for edge in duration["buckets"] if math.isfinite(edge)})
    if not all(duration.get(key) for key in ("min", "max", "factor")):
        return _DEFAULT_BUCKETS
    low, high, factor = (
        _positive(f"metrics.duration.{key}", duration[key], float) for key in ("min", "max", "factor")
    )
    edges = [low * factor**step for step in range(100)]
    return sorted({*(edge for edge in edges if edge < high), high})


def _cors(options: dict[str, Any]) -> dict[str, Any] | None:
    if not options.get("enabled"):
        return None

    def listed(name: str, *default: str) -> list[str]:
        value = options.get(f"access_control_{name}") or default
        return [value] if isinstance(value, str) else list(value)

    origins, pattern = listed("allow_origins"), options.get("access_control_allow_origin_regex")
    if not origins and not pattern:
        raise LoadError("`http.cors` is enabled, so `access_control_allow_origins` must be set")
    return {
        "origins": origins,
        "origin_pattern": pattern,
        "methods": listed("allow_methods", "GET"),
        "headers": listed("allow_headers"),
        "exposed": listed("expose_headers"),
        "credentials": bool(options.get("access_control_allow_credentials")),
        "max_age": int(options.get("access_control_max_age") or 600),
    }
