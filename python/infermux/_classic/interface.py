"""The tensors that a predictor takes and gives."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from infermux._worker import TensorSpec
from infermux._worker.arrays import Array

from .predictor import Predictor
from .schema import by_name, has_text


def inputs(predictor: Predictor) -> dict[str, list[TensorSpec]]:
    """Of each signature, the default first."""
    columns = predictor.columns or []
    datatypes = {column.datatype for column in columns if not column.unread} or {"FP64"}
    found = {}
    if len(datatypes) == 1:
        dims = [-1] if predictor.takes_documents else [-1, len(columns) or -1]
        found["matrix"] = [TensorSpec("input", min(datatypes), dims)]
    if len(datatypes) > 1 or any(column.name for column in columns):
        named = [
            TensorSpec(name, column.datatype, [-1], optional=column.unread)
            for name, column in by_name(columns).items()
        ]
        is_default = predictor.needs_names or datatypes != {"FP64"}
        found = {"columns": named, **found} if is_default else {**found, "columns": named}
    return found


def outputs(predictor: Predictor, examples: Mapping[str, Array]) -> list[TensorSpec]:
    return [_output(predictor, name, examples.get(name)) for name in predictor.outputs]


def _output(predictor: Predictor, name: str, example: Array | None) -> TensorSpec:
    classes = predictor.classes
    dims = None if example is None else [-1, *example.shape[1:]]
    if example is None:
        example = np.asarray(classes if name == "label" else ())
    kinds = {"b": "BOOL", "i": "INT64", "u": "INT64", "f": "FP64"}
    values = example.ravel().tolist()
    datatype = "BYTES" if has_text(values) else kinds.get(np.array(values).dtype.kind, "BYTES")
    is_by_class = name == "probabilities" or (name == "scores" and dims == [-1, len(classes)])
    return TensorSpec(name, datatype, dims, labels=[str(each) for each in classes] if is_by_class else ())
