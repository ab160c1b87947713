"""Whether an engine's rows may share a batch: a free first dimension does not prove it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import numpy as np

from infermux._worker.arrays import BFLOAT16, DTYPES, Array
from infermux._worker.cuda import CudaError
from infermux._worker.device_array import AnyArray, on_host

from .completion import Port
from .profiles import Misfit, Profile

Run = Callable[[dict[str, list[Array]], list[str]], dict[str, AnyArray]]

#: A fraction of an output's largest value. Kernels for two batch sizes may round differently in FP16.
_TOLERANCE = 0.02


def obstacle(run: Run, ports: Sequence[Port], profile: Profile) -> str:
    """Runs two made-up rows alone and joined. Empty if the results agree."""
    random = np.random.default_rng(0)
    parts = {
        port.name: [_row(port, profile.bounds[port.name].best[1:], random) for _ in range(2)]
        for port in ports
        if port.is_input
    }
    names = [port.name for port in ports if not port.is_input]

    def results(rows: slice) -> list[Array]:
        outputs = run({name: each[rows] for name, each in parts.items()}, names)
        return [_numbers(on_host(outputs[name])) for name in names]

    try:
        runs = [results(rows) for rows in (slice(0, 1), slice(1, 2), slice(0, 2))]
    except (Misfit, CudaError) as error:
        return f"it did not run one and two made-up rows ({error})"
    for name, first, second, both in zip(names, *runs):
        if first.shape != second.shape or first.shape[:1] != (1,) or both.shape != (2, *first.shape[1:]):
            return f"its output '{name}' does not have one row for each row of input"
        limit = _TOLERANCE * np.abs(both[np.isfinite(both)]).max(initial=0)
        if not np.allclose(np.concatenate([first, second]), both, rtol=0, atol=limit, equal_nan=True):
            return f"its output '{name}' for a row depends on the other rows"
    return ""


def _row(port: Port, dims: Sequence[int], random: np.random.Generator) -> Array:
    """Whole numbers are 0 or 1, which are valid as indexes and as masks."""
    values: Array = random.uniform(0.1, 1, (1, *dims)).astype("f4")
    if port.datatype == "BF16":
        return np.asarray(values.view("u4") >> 16, "<u2").view(BFLOAT16)
    return np.asarray(values if port.datatype.startswith("FP") else values.round(), DTYPES[port.datatype])


def _numbers(array: Array) -> Array:
    """A copy, since the next run reuses the memory."""
    if array.dtype == BFLOAT16:
        array = (array.view("<u2").astype("u4") << 16).view("f4")
    return array.astype("f8")
