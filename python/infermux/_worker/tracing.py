"""Joins the OpenTelemetry spans of a model's own code to the server's, if that code has any.

Nothing here imports OpenTelemetry before the model has.
"""

from __future__ import annotations

import inspect
import sys
from importlib import import_module
from typing import Any, Callable

from .job import Job

_API = "opentelemetry.trace"


def context_of(job: Job) -> dict[str, str]:
    """W3C's fields for the job's `run` span. Empty if the request is not traced."""
    return {name: value for name, value in job.origin.items() if name != "request_id"}


def current_span(job: Job) -> int | None:
    """The id of the span that the model's code has open, if it is in the job's trace."""
    api = sys.modules.get(_API)
    if api is None or not job.origin:
        return None
    span = api.get_current_span().get_span_context()
    is_its_own = job.origin.get("traceparent", "")[3:35] == f"{span.trace_id:032x}"
    return span.span_id if is_its_own and span.trace_flags.sampled else None


def nested(
    handler: Callable[[list[Job]], Any], callers_context: Callable[[Job], dict[str, str]]
) -> Callable[[list[Job]], Any]:
    """Has `handler` run in the context of its batch's first traced request, or else of its caller."""
    if _API not in sys.modules:
        return handler
    contexts = import_module("opentelemetry.context")
    propagator = import_module(f"{_API}.propagation.tracecontext").TraceContextTextMapPropagator()

    def enter(jobs: list[Job]) -> object:
        for job in jobs:
            if "traceparent" in job.origin:
                return contexts.attach(propagator.extract(job.origin))
        fields = callers_context(jobs[0])
        return contexts.attach(propagator.extract(fields)) if fields else None

    def handle(jobs: list[Job]) -> None:
        token = enter(jobs)
        try:
            handler(jobs)
        finally:
            if token is not None:
                contexts.detach(token)

    async def handle_async(jobs: list[Job]) -> None:
        # Its context variables are its own, and end with it.
        enter(jobs)
        await handler(jobs)

    return handle_async if inspect.iscoroutinefunction(handler) else handle
