"""The tensors that a predictor takes and gives, and whether its rows may share a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from infermux._worker import TensorSpec
from infermux._worker.arrays import Array

from .predictor import Column, Predictor, has_text

_TRIAL_ROWS = 3


def forms(predictor: Predictor) -> dict[str, list[TensorSpec]]:
    """The inputs of each signature, the default first."""
    columns = predictor.columns or []
    kinds = {_datatype(column) for column in columns} or {"FP64"}
    found = {}
    if len(kinds) == 1:
        dims = [-1] if predictor.takes_documents else [-1, len(columns) or -1]
        found["matrix"] = [TensorSpec("input", min(kinds), dims)]
    if len(kinds) > 1 or any(column.name for column in columns):
        named = [TensorSpec(name, _datatype(column), [-1]) for name, column in by_name(predictor).items()]
        is_default = predictor.needs_names or "BYTES" in kinds
        found = {"columns": named, **found} if is_default else {**found, "columns": named}
    return found


def by_name(predictor: Predictor) -> dict[str, Column]:
    return {column.name or f"x{place}": column for place, column in enumerate(predictor.columns or ())}


def _datatype(column: Column) -> str:
    return "BYTES" if column.is_text else "FP64"


def rows_of(predictor: Predictor, columns: Mapping[str, Column], arrays: Mapping[str, Array]) -> Any:
    """From a tensor for each of the `columns`, or from one that holds them all."""
    if predictor.needs_fp32:
        arrays = {name: each if each.dtype == object else each.astype("f4") for name, each in arrays.items()}
    if columns and arrays.keys() == columns.keys() and len({array.size for array in arrays.values()}) == 1:
        return predictor.gather([column.read(arrays[name].ravel()) for name, column in columns.items()])
    if len(arrays) != 1:
        raise ValueError("every column must have one value for each row")
    (matrix,) = arrays.values()
    if predictor.takes_documents:
        matrix = matrix.reshape(-1, 1)
    if matrix.dtype != object and not any(column.codes for column in columns.values()):
        return matrix
    if not columns:
        # Only a configuration can have said that it takes texts.
        texts = Column().read(matrix.ravel())
        return texts if matrix.shape[1:] in ((), (1,)) else texts.reshape(matrix.shape)
    if matrix.shape[1:] != (len(columns),):
        raise ValueError(f"it takes rows of {len(columns)} features, and not the shape {list(matrix.shape)}")
    return predictor.gather([column.read(values) for column, values in zip(columns.values(), matrix.T)])


class Trial:
    """A run on made-up rows, together and one by one. A model may fairly refuse them."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._results: dict[str, Array] = {}
        self.error: Exception | None = None
        #: Why requests may not be joined.
        self.obstacle = ""
        if not predictor.columns:
            self.obstacle = "it does not say how many features it takes"
            return
        try:
            self._results = self._run_together()
            alone = [self._run(slice(row, row + 1)) for row in range(_TRIAL_ROWS)]
        except Exception as error:
            self.error, self.obstacle = error, f"it refused made-up rows ({str(error)[:200]})"
            return
        for name, joined in self._results.items():
            if not _agree(joined, [each[name] for each in alone]):
                self.obstacle = f"its output '{name}' for a row depends on the other rows, or on chance"

    def _run_together(self) -> dict[str, Array]:
        try:
            return self._run(slice(None))
        except ValueError as error:
            if "dtype mismatch" not in str(error):
                raise
        self._predictor.needs_fp32 = True
        return self._run(slice(None))

    def _run(self, rows: slice) -> dict[str, Array]:
        predictor, columns = self._predictor, by_name(self._predictor)
        arrays = {
            name: np.roll(column.examples(_TRIAL_ROWS), place)[rows]
            for place, (name, column) in enumerate(columns.items())
        }
        return predictor.predict(rows_of(predictor, columns, arrays), predictor.outputs)

    def outputs(self) -> list[TensorSpec]:
        return [self._output(name) for name in self._predictor.outputs]

    def _output(self, name: str) -> TensorSpec:
        classes, example = self._predictor.classes, self._results.get(name)
        dims = None if example is None else [-1, *example.shape[1:]]
        if example is None:
            example = np.asarray(classes if name == "label" else ())
        kinds = {"b": "BOOL", "i": "INT64", "u": "INT64", "f": "FP64"}
        values = example.ravel().tolist()
        datatype = "BYTES" if has_text(values) else kinds.get(np.array(values).dtype.kind, "BYTES")
        is_by_class = name == "probabilities" or (name == "scores" and dims == [-1, len(classes)])
        return TensorSpec(name, datatype, dims, labels=[str(each) for each in classes] if is_by_class else ())


def _agree(joined: Array, alone: list[Array]) -> bool:
    if len(joined) != len(alone) or any(each.shape != (1, *joined.shape[1:]) for each in alone):
        return False
    if joined.dtype.kind == "f":
        return bool(np.allclose(joined, np.concatenate(alone), rtol=1e-4, atol=1e-6, equal_nan=True))
    return bool(np.array_equal(joined, np.concatenate(alone)))
