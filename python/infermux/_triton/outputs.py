"""Warns, once for each output, when a model's answers differ from its configuration.

They are passed on all the same, since Triton does so and models depend on it.
"""

from __future__ import annotations

from typing import Any

from infermux._worker.device_array import AnyArray

from .server import Logger
from .tensor import TYPES, type_number

_KEPT_FORMS = 1024


class OutputChecker:
    def __init__(self, config: dict[str, Any]) -> None:
        batch = [-1] if config["max_batch_size"] > 0 else []
        self._declared = {
            output["name"]: (
                output["data_type"],
                batch + output.get("reshape", {}).get("shape", output["dims"]),
            )
            for output in config["output"]
        }
        states = config.get("sequence_batching", {}).get("state", ())
        self._settled = {state["output_name"] for state in states}
        self._seen: set[object] = set()

    def check(self, outputs: list[tuple[str, AnyArray]]) -> None:
        for name, array in outputs:
            form = name, array.dtype, array.shape
            if form in self._seen or name in self._settled or not self._declared:
                continue
            if len(self._seen) >= _KEPT_FORMS:
                self._seen.clear()
            self._seen.add(form)
            if difference := self._difference(name, array):
                self._settled.add(name)
                Logger.log_warn(f"the output '{name}' {difference}")

    def _difference(self, name: str, array: AnyArray) -> str | None:
        if name not in self._declared:
            return "is not in the configuration, so it is dropped"
        kind, dims = self._declared[name]
        actual = dict(enumerate(TYPES, 1)).get(type_number(array.dtype) or 0, array.dtype)
        fits = len(dims) == len(array.shape) and all(
            dim in (-1, length) for dim, length in zip(dims, array.shape)
        )
        if fits and actual == kind:
            return None
        return (
            f"is {actual} {list(array.shape)} where the configuration says {kind} {dims}; it is sent as it is"
        )
