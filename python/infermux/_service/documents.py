"""`/schema.json`, from which BentoML's clients make their methods, and `/docs.json`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .endpoint import Endpoint
from .instance import Instance
from .schemas import Schema, as_component

_TASK_ROUTES = [
    ("submit", "post", "Starts a task, and gives its task_id."),
    ("status", "get", "Gives a task's state."),
    ("get", "get", "Gives a finished task's response."),
    ("retry", "post", "Starts a finished task again, under a new task_id."),
    ("cancel", "put", "Cancels an unfinished task."),
]


def client_document(instance: Instance, mounted_paths: Sequence[str]) -> Schema:
    paths = {endpoint.route: {"mounted": False} for endpoint in instance.endpoints}
    description = instance.inner and instance.inner.__doc__
    return {
        "name": instance.service.name,
        "type": "service",
        "routes": [_client_route(endpoint, instance.inner is None) for endpoint in instance.endpoints],
        **({"description": description} if description else {}),
        "paths": {**paths, **{path: {"mounted": True} for path in mounted_paths}},
    }


def _client_route(endpoint: Endpoint, has_descriptors: bool) -> Schema:
    given, output = dict(endpoint.input_schema), dict(endpoint.output_schema)
    if endpoint.is_root_input:
        given["root_input"] = True
    if endpoint.callee.is_stream:
        output["is_stream"] = True
    if endpoint.declared_output_type or has_descriptors:
        output["media_type"] = endpoint.output_type
    return {
        "name": endpoint.name,
        "route": endpoint.route,
        "batchable": endpoint.callee.batching is not None,
        "input": given,
        "output": output,
        "is_task": endpoint.is_task,
    }


def openapi_document(instance: Instance, version: str, mounted: Sequence[tuple[str, Schema]]) -> Schema:
    components: Schema = {}
    paths: Schema = {}
    for prefix, document in mounted:
        paths.update({prefix + path: item for path, item in document.get("paths", {}).items()})
        components.update(document.get("components", {}).get("schemas", {}))
    for name, summary in (
        ("healthz", "Liveness"),
        ("livez", "Liveness"),
        ("readyz", "Readiness"),
        ("metrics", "Metrics"),
    ):
        operation = {
            "tags": ["Infrastructure"],
            "summary": summary,
            "responses": {"200": {"description": "OK"}},
        }
        paths[f"{instance.prefix.rstrip('/')}/{name}"] = {"get": operation}
    for endpoint in instance.endpoints:
        paths.update(_operations(instance.service.name, endpoint, components))
    description = getattr(instance.service, "description", None) or (
        instance.inner and instance.inner.__doc__
    )
    return {
        "openapi": "3.0.2",
        "info": {"title": instance.service.name, "version": version, "description": description or ""},
        "paths": paths,
        "components": {"schemas": components},
    }


def _operations(service: str, endpoint: Endpoint, components: Schema) -> Schema:
    given, output = (as_component(schema, components) for schema in endpoint.openapi_schemas())
    body: Schema = {"content": {endpoint.input_type: {"schema": given}}}
    success: Schema = {
        "description": "Successful Response",
        "content": {endpoint.output_type: {"schema": output}},
    }
    errors = {"400": {"description": "Bad Request"}, "500": {"description": "Internal Server Error"}}
    for part, spec in zip((body, success), endpoint.descriptor_specs()):
        part["x-bentoml-io-descriptor"] = spec
    post = {
        "x-bentoml-name": endpoint.name,
        "tags": ["Service APIs"],
        "operationId": f"{service}__{endpoint.name}",
        "description": endpoint.doc or "",
        "requestBody": body,
        "responses": {"200": success, **errors},
    }
    paths: dict[str, Any] = {endpoint.route: {"post": post}}
    task_id = {"name": "task_id", "in": "query", "required": True, "schema": {"type": "string"}}
    for action, method, summary in _TASK_ROUTES if endpoint.is_task else ():
        takes = {"requestBody": body} if action == "submit" else {"parameters": [task_id]}
        responses = {"200": success if action == "get" else {"description": "Successful Response"}}
        paths[f"{endpoint.route}/{action}"] = {
            method: {"tags": ["Service APIs"], "summary": summary, **takes, "responses": responses}
        }
    return paths
