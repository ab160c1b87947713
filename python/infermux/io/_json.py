from __future__ import annotations

import dataclasses
import json
import sys
from typing import Any, Union

from .._body import Body
from .._optional import is_instance, is_subclass, require
from ..exceptions import BadInput
from ._base import BuiltIn


def plain_value(value: Any) -> Any:
    """One step from a model, array, frame or record towards what JSON can hold."""
    if is_instance(value, "pydantic", "BaseModel"):
        return value.model_dump() if hasattr(value, "model_dump") else value.dict()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if is_instance(value, "pandas", "DataFrame") or is_instance(value, "pandas", "Series"):
        return value.to_dict()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


class DefaultJsonEncoder(json.JSONEncoder):
    def default(self, o: Any) -> Any:
        return plain_value(o)


class JSON(BuiltIn[Any]):
    """Any JSON value, or with `pydantic_model` a validated instance of that model."""

    def __init__(
        self,
        *,
        pydantic_model: type[Any] | None = None,
        validate_json: bool | None = None,
        json_encoder: type[json.JSONEncoder] = DefaultJsonEncoder,
    ) -> None:
        if pydantic_model is not None and not is_subclass(pydantic_model, "pydantic", "BaseModel"):
            raise TypeError("'pydantic_model' must be a subclass of 'pydantic.BaseModel'.")
        self._pydantic_model = pydantic_model
        self._json_encoder = json_encoder
        self._dumps = json_encoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode

    def input_type(self) -> Any:
        return Union[str, dict, list, None, getattr(sys.modules.get("pydantic"), "BaseModel", dict)]

    def _from_sample(self, sample: Any) -> Any:
        if is_instance(sample, "pydantic", "BaseModel"):
            self._pydantic_model = type(sample)
        return json.loads(sample) if isinstance(sample, (str, bytes)) else sample

    def openapi_schema(self) -> Any:
        model = self._pydantic_model
        if model is None:
            return {"type": "object"}
        return model.model_json_schema() if hasattr(model, "model_json_schema") else model.schema()

    def to_spec(self) -> dict[str, Any]:
        args = {
            "has_pydantic_model": self._pydantic_model is not None,
            "has_json_encoder": self._json_encoder is not DefaultJsonEncoder,
        }
        return {"id": "bentoml.io.JSON", "args": args}

    def decode(self, body: Body) -> Any:
        return self.validate(body.json())

    def validate(self, value: Any) -> Any:
        model = self._pydantic_model
        if model is None:
            return value
        try:
            return model.model_validate(value) if hasattr(model, "model_validate") else model.parse_obj(value)
        except require("pydantic", "JSON(pydantic_model=...)").ValidationError as error:
            raise BadInput(f"Invalid JSON input received: {error}") from None

    def encode(self, obj: Any) -> bytes:
        if obj is None:
            return b""
        if type(obj) is not dict and is_instance(obj, "pydantic", "BaseModel"):
            obj = plain_value(obj)
        # A lone surrogate, which JSON input can hold, goes back as the escape that it came as.
        return self._dumps(obj).encode(errors="backslashreplace")
