"""Tensors as a model's configuration spells them."""

from __future__ import annotations

from typing import Any

from .errors import LoadError
from .model import TensorSpec


def datatype_in(tensor: dict[str, Any]) -> str:
    """A tensor's datatype, by its KServe V2 name. Empty if the configuration leaves it out."""
    name: str = tensor["data_type"].removeprefix("TYPE_")
    return {"STRING": "BYTES", "INVALID": ""}.get(name, name)


def input_names(config: dict[str, Any]) -> list[str]:
    """The inputs' names, including the controls and states that the sequence scheduler adds."""
    sequences = config.get("sequence_batching", {})
    names = [tensor["name"] for tensor in config["input"] + sequences.get("control_input", [])]
    return names + [state["input_name"] for state in sequences.get("state", ())]


def output_types(config: dict[str, Any]) -> dict[str, str]:
    """The datatype of each output and state, by KServe V2's name for it."""
    types = {tensor["name"]: datatype_in(tensor) for tensor in config["output"]}
    for state in config.get("sequence_batching", {}).get("state", ()):
        types.setdefault(state["output_name"], datatype_in(state))
    return types


def model_dims(tensor: dict[str, Any]) -> list[int]:
    """The shape that the model sees, less any batch dimension."""
    return list(tensor.get("reshape", {}).get("shape", tensor["dims"]))


def refuse_ragged(config: dict[str, Any], kind: str) -> None:
    is_ragged = any(tensor["allow_ragged_batch"] for tensor in config["input"])
    if is_ragged or config["batch_input"] or config["batch_output"]:
        raise LoadError(f"{kind} models do not support allow_ragged_batch, batch_input or batch_output")


def declaration(spec: TensorSpec, has_rows: bool) -> dict[str, Any]:
    """An entry for `input` or `output`. With `has_rows`, the first dimension is the batch's."""
    dims = [-1] if spec.dims is None else list(spec.dims[1 if has_rows else 0 :])
    entry = {"name": spec.name, "data_type": "TYPE_" + spec.datatype.replace("BYTES", "STRING"), "dims": dims}
    # A configuration cannot say that a row is a scalar.
    return entry if dims else {**entry, "dims": [1], "reshape": {"shape": []}}
