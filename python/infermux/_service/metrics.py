"""The metrics that only a worker knows: batch sizes, and the service's own."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import sys
import time
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from .._context import server_context
from .instance import Instance

_NAME = "bentoml_service_adaptive_batch_size"


def batch_sizes(instances: Sequence[Instance]) -> str:
    lines = []
    for instance in instances:
        for endpoint in instance.endpoints:
            batching, sizes = endpoint.callee.batching, dict(endpoint.callee.batch_sizes)
            if batching is None or not sizes:
                continue
            values = {
                "method_name": endpoint.name,
                "runner_name": instance.service.name,
                "service_name": server_context.bento_name,
                "service_version": server_context.bento_version,
                "worker_index": str(server_context.worker_index),
            }
            labels = ",".join(
                f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items()
            )
            edges = sorted(
                {min(2**step, batching.max_rows) for step in range(batching.max_rows.bit_length() + 1)}
            )
            for edge in edges:
                count = sum(batches for size, batches in sizes.items() if size <= edge)
                lines.append(f'{_NAME}_bucket{{{labels},le="{edge}.0"}} {count}')
            lines.append(f'{_NAME}_bucket{{{labels},le="+Inf"}} {sum(sizes.values())}')
            lines.append(f"{_NAME}_count{{{labels}}} {sum(sizes.values())}")
            lines.append(f"{_NAME}_sum{{{labels}}} {sum(size * batches for size, batches in sizes.items())}")
    heading = [f"# HELP {_NAME} Requests in each batch.", f"# TYPE {_NAME} histogram"]
    return "\n".join([*heading, *lines, ""]) if lines else ""


def own_metrics() -> str:
    """Those of `prometheus_client`, less its own about the process.

    The server adds up equal series, so each gauge is written as its `multiprocess_mode` demands.
    """
    client: Any = sys.modules.get("prometheus_client")
    if client is None:
        return ""
    for collector in client.GC_COLLECTOR, client.PLATFORM_COLLECTOR, client.PROCESS_COLLECTOR:
        with contextlib.suppress(KeyError):
            client.REGISTRY.unregister(collector)
    time_gauges()
    families, comments = [copy.copy(family) for family in client.REGISTRY.collect()], []
    for family in families:
        gauge = client.REGISTRY._names_to_collectors.get(family.name)
        mode = getattr(gauge, "_multiprocess_mode", "all").removeprefix("live")
        if family.type in ("counter", "histogram", "summary"):
            family.samples = [each for each in family.samples if each.name != f"{family.name}_created"]
        elif mode in ("min", "max"):
            comments.append(f"# MERGE {family.name} {mode}\n")
        elif mode == "mostrecent":
            family.samples = [each._replace(timestamp=_set_at(gauge, each.labels)) for each in family.samples]
        elif mode != "sum":
            process = {"pid": str(os.getpid())}
            family.samples = [each._replace(labels=process | each.labels) for each in family.samples]
    return "".join([client.generate_latest(SimpleNamespace(collect=lambda: families)).decode(), *comments])


def time_gauges() -> None:
    """Has gauges note when they are set, which `prometheus_client` does only in its multiprocess files."""
    values: Any = sys.modules.get("prometheus_client.values")
    if values is None or hasattr(values.MutexValue, "set_at"):
        return
    plain_set = values.MutexValue.set

    def timed_set(self: Any, value: float, timestamp: float | None = None) -> None:
        plain_set(self, value)
        self.set_at = time.time()

    values.MutexValue.set, values.MutexValue.set_at = timed_set, 0.0


def _set_at(gauge: Any, labels: dict[str, str]) -> float:
    series = gauge._metrics.get(tuple(labels[name] for name in gauge._labelnames)) if labels else gauge
    value = getattr(series, "_value", None)
    # One that was set before `time_gauges` comes before any other, but after one that was never set.
    return float(getattr(value, "set_at", 0.0) or bool(value and value.get()))
