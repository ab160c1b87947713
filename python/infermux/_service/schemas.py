"""The JSON Schemas of a method's input and output, for `/schema.json` and `/docs.json`."""

from __future__ import annotations

from typing import Annotated, Any

Schema = dict[str, Any]


def is_root(spec: Any) -> bool:
    """Whether a model stands for its one field. BentoML's class has the same name as ours."""
    return any(base.__name__ == "IORootModel" for base in spec.__mro__)


def file_schema(schema: Schema) -> Schema | None:
    """The schema of a file, or of each file in a list. `None` for anything else."""
    inner = schema.get("items") if schema.get("type") == "array" else schema
    return inner if isinstance(inner, dict) and inner.get("type") == "file" else None


def adapter(spec: Any) -> Any:
    """A `TypeAdapter` for the value that `spec` stands for."""
    from pydantic import TypeAdapter

    if not is_root(spec):
        return TypeAdapter(spec)
    field = spec.model_fields["root"]
    hint: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(hint)


def client_schema(schema: Schema) -> Schema:
    """References inlined and each union cut to its first member, as BentoML's clients need."""
    if "anyOf" in schema:
        return schema  # Cut, `str | dict` would be read as text whichever it was.
    definitions = schema.get("$defs", {})

    def flatten(node: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(node, dict):
            return node
        node = {key: value for key, value in node.items() if key != "$defs"}
        for union in ("allOf", "anyOf"):
            if union in node:
                node.update(node.pop(union)[0])
        name = node.pop("$ref", "").rpartition("/")[2]
        if name:
            return {
                **node,
                **({"type": "object"} if name in within else flatten(definitions[name], (*within, name))),
            }
        if "properties" in node:
            node["properties"] = {key: flatten(value, within) for key, value in node["properties"].items()}
        if "items" in node:
            node["items"] = flatten(node["items"], within)
        return node

    return dict(flatten(schema, ()))


def as_component(schema: Any, components: Schema) -> Any:
    """Moves a schema's definitions to OpenAPI's `components`, and respells what OpenAPI 3.0 lacks."""
    if isinstance(schema, (list, tuple)):
        return [as_component(each, components) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: as_component(value, components) for key, value in schema.items()}
    components.update(schema.pop("$defs", {}))
    if isinstance(schema.get("$ref"), str):
        schema["$ref"] = "#/components/schemas/" + schema["$ref"].rpartition("/")[2]
    if {"type": "null"} in schema.get("anyOf", ()):
        schema.update(anyOf=[each for each in schema["anyOf"] if each != {"type": "null"}], nullable=True)
    return schema
