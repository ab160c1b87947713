"""Checks a configuration against an engine's tensors, and fills in what it leaves out, as Triton does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from infermux._worker import LoadError, TensorSpec, configs


@dataclass
class Port:
    """One of an engine's inputs or outputs."""

    name: str
    datatype: str
    dims: Sequence[int]
    is_input: bool
    #: Whether its values are lengths. If the model batches, the first counts the rows.
    is_shape: bool = False
    is_on_host: bool = False

    def spec(self, has_rows: bool) -> TensorSpec:
        """A shape tensor is given the first dimension that a configuration's `dims` leave out."""
        if self.is_shape and has_rows:
            return TensorSpec(self.name, self.datatype, [-1, (self.dims or [1])[0] - 1])
        return TensorSpec(self.name, self.datatype, self.dims)


def may_add_batching(config: dict[str, Any], ports: Sequence[Port]) -> bool:
    """Whether the configuration leaves batching open, and every tensor has a dimension for it."""
    ranks = {port.name: len(port.dims) for port in ports}
    has_whole_shapes = any(
        tensor["dims"] and len(configs.model_dims(tensor)) == ranks.get(tensor["name"])
        for tensor in config["input"] + config["output"]
    )
    is_open = config["max_batch_size"] == 0 and not has_whole_shapes
    return is_open and all(list(port.dims[:1]) == [-1] and not port.is_shape for port in ports)


def complete(config: dict[str, Any], ports: Sequence[Port], most_rows: int, may_fill: bool) -> None:
    """`most_rows` is the largest batch that every instance's profiles allow."""
    has_rows = config["max_batch_size"] > 0
    if config["max_batch_size"] > most_rows:
        raise LoadError(
            f"`max_batch_size` is {config['max_batch_size']}, "
            f"but the engine's profiles allow {most_rows} rows; "
            "hint: lower it, or name a profile with larger batches in `instance_group.profile`"
        )
    fed, taken = configs.input_names(config), configs.output_types(config)
    wants_all = may_fill and not config["output"]
    for port in ports:
        if port.is_input and port.name not in fed:
            if not may_fill:
                raise LoadError(f"the configuration lacks the engine's input '{port.name}'; hint: add it")
            config["input"].append({"name": port.name, "data_type": "TYPE_INVALID", "dims": []})
        elif not port.is_input and wants_all and port.name not in taken:
            config["output"].append({"name": port.name, "data_type": "TYPE_INVALID", "dims": []})

    for side, names in ("input", configs.input_names(config)), ("output", configs.output_types(config)):
        own = {port.name: port for port in ports if port.is_input == (side == "input")}
        for name in names:
            if name not in own:
                raise LoadError(
                    f"{side} '{name}' is in the configuration but not in the engine; "
                    f"hint: its {side}s are {', '.join(own)}"
                )
        for tensor in config[side]:
            _complete_tensor(tensor, own[tensor["name"]], has_rows, may_fill)
    if may_fill and config["max_batch_size"] > 1 and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})


def _complete_tensor(tensor: dict[str, Any], port: Port, has_rows: bool, may_fill: bool) -> None:
    what = f"{'input' if port.is_input else 'output'} '{port.name}'"
    spec = port.spec(has_rows)
    own = configs.declaration(spec, has_rows)
    if may_fill:
        tensor["is_shape_tensor"] = tensor.get("is_shape_tensor") or port.is_shape
        if not configs.datatype_in(tensor):
            tensor["data_type"] = own["data_type"]
        if not tensor["dims"]:
            tensor.update({key: own[key] for key in ("dims", "reshape") if key in own})
    if tensor.get("optional"):
        raise LoadError(f"{what} is `optional`, but an engine needs every input")
    if tensor["is_shape_tensor"] != port.is_shape:
        raise LoadError(
            f"{what} needs `is_shape_tensor: {str(port.is_shape).lower()}`, as it is in the engine"
        )
    if tensor["data_type"] != own["data_type"]:
        raise LoadError(
            f"{what} is {tensor['data_type']} in the configuration, but {own['data_type']} in the engine; "
            "hint: correct its `data_type`, or leave that out"
        )
    seen, real = [-1] * has_rows + configs.model_dims(tensor), list(spec.dims or ())
    # A scalar has no spelling of its own where there is no batch.
    if seen == [1] and not real:
        return
    if len(seen) != len(real) or any(a != b and -1 not in (a, b) for a, b in zip(seen, real)):
        raise LoadError(
            f"{what} has the shape {seen} by the configuration, but {real} in the engine; "
            "hint: `max_batch_size` above 0 adds a first dimension that `dims` leaves out"
        )
