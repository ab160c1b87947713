"""The metrics that only a worker knows: batch sizes, and the service's own."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Sequence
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
    """Those of `prometheus_client`, less the ones that make no sense when workers are added up."""
    client: Any = sys.modules.get("prometheus_client")
    if client is None:
        return ""
    for collector in client.GC_COLLECTOR, client.PLATFORM_COLLECTOR, client.PROCESS_COLLECTOR:
        with contextlib.suppress(KeyError):
            client.REGISTRY.unregister(collector)
    if hasattr(client, "disable_created_metrics"):
        client.disable_created_metrics()
    return str(client.generate_latest().decode())
