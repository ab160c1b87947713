"""BentoML's `tracing` and `logging` settings, in the terms of the server, which acts on them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextvars import Context
from typing import Any

from .._context import Exchange
from .._worker import Job, LoadError
from .configuration import config_of

_FIELDS = {
    "request_content_type": "request_type",
    "request_content_length": "request_bytes",
    "response_content_type": "response_type",
    "response_content_length": "response_bytes",
}


def for_server(service: Any) -> dict[str, Any] | None:
    config = config_of(service)
    tracing, access = config.get("tracing") or {}, (config.get("logging") or {}).get("access") or {}
    settings = {
        "tracing": _tracing(tracing) if tracing else None,
        "access_log": _access_log(access) if access and access.get("enabled", True) else None,
    }
    return {"name": service.name, **settings} if any(settings.values()) else None


def _tracing(tracing: dict[str, Any]) -> dict[str, Any]:
    rate = tracing.get("sample_rate") or 0
    if not (isinstance(rate, (int, float)) and 0 <= rate <= 1):
        raise LoadError(f"the service's `tracing.sample_rate` is {rate!r}; it must be from 0 to 1")
    otlp = (tracing.get("otlp") or {}) if tracing.get("exporter_type") == "otlp" else {}
    protocol = otlp.get("protocol")
    if otlp and protocol not in ("http", "grpc"):
        raise LoadError(f"the service's `tracing.otlp.protocol` is {protocol!r}; it must be http or grpc")
    options = otlp.get(protocol) or {}
    excluded = tracing.get("excluded_urls") or []
    patterns = excluded.split(",") if isinstance(excluded, str) else excluded
    return {
        "endpoint": otlp.get("endpoint"),
        "protocol": protocol,
        "insecure": bool(options.get("insecure")),
        "headers": dict(options.get("headers") or {}),
        "certificate_file": options.get("certificate_file"),
        "sample_rate": rate,
        "timeout": tracing.get("timeout"),
        "excluded_urls": [pattern.strip() for pattern in patterns if pattern.strip()],
    }


def _access_log(access: dict[str, Any]) -> dict[str, Any]:
    return {
        "skip_paths": list(access.get("skip_paths") or ()),
        "omitted": [field for setting, field in _FIELDS.items() if not access.get(setting, True)],
    }


def warnings(service: Any) -> Iterator[str]:
    config = config_of(service)
    tracing = config.get("tracing") or {}
    if tracing.get("exporter_type") not in (None, "otlp"):
        yield (
            f"the service's `tracing.exporter_type` is {tracing['exporter_type']!r}, "
            "but the server sends its spans only over OTLP"
        )
    if (tracing.get("otlp") or {}).get("compression") not in (None, "none"):
        yield "the service's setting `tracing.otlp.compression` has no effect on the server's spans"
    if ((config.get("logging") or {}).get("access") or {}).get("format"):
        yield "the service's setting `logging.access.format` has no effect"


def callers_context(job: Job) -> dict[str, str]:
    """W3C's fields as an HTTP client sent them, for a request that the server does not trace."""
    if job.has_tensors or b'"traceparent"' not in job.head:
        return {}
    headers = Exchange(job.head, b"").fields().get("headers", ())
    return {name: value for name, value in headers if name in ("traceparent", "tracestate")}


def continue_span(source: Context, target: Context) -> None:
    """Makes the OpenTelemetry span that is open in `source` the open one in `target`."""
    if (api := sys.modules.get("opentelemetry.trace")) is not None:
        span = source.copy().run(api.get_current_span)
        target.run(lambda: sys.modules["opentelemetry.context"].attach(api.set_span_in_context(span)))
