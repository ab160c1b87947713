"""A `python_function` model's signature as tensors, for the APIs that are not MLflow's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from infermux._classic.declared import Declared
from infermux._classic.rows import ColumnReader
from infermux._classic.schema import Column, by_name
from infermux._worker import Source, TensorSpec
from infermux._worker.arrays import DATATYPES, DTYPES, Array
from infermux._worker.joining import WrongOutput

#: MLflow's types that an output can have.
_OUTPUT_TYPES = {
    "boolean": "BOOL",
    "integer": "INT32",
    "long": "INT64",
    "float": "FP32",
    "double": "FP64",
    "string": "BYTES",
    "binary": "BYTES",
    "datetime": "BYTES",
}


class Tensors:
    @classmethod
    def of(cls, metadata: Any, source: Source) -> Tensors | None:
        """`None` if the signature lacks a side, or has nested values."""
        inputs, outputs = metadata.get_input_schema(), metadata.get_output_schema()
        if not (inputs and outputs) or metadata._is_signature_from_type_hint():
            return None
        columns = source.table.get("signature", ())
        has_types = bool(columns) and all("type" in column for column in columns)
        is_flat = _specs(inputs, "input") if inputs.is_tensor_spec() else has_types
        output_specs = _specs(outputs, "prediction")
        return cls(inputs, output_specs, source) if is_flat and output_specs else None

    def __init__(self, inputs: Any, outputs: list[TensorSpec], source: Source) -> None:
        self._signature, self.outputs = inputs, outputs
        self._readers: dict[str, ColumnReader] = {}
        self.schema: dict[str, Any] | None = None
        if inputs.is_tensor_spec():
            self.name, self.inputs = "tensors", _specs(inputs, "input")
            return
        declared = Declared(source)
        columns = [Column(name, has_custom_reader=True) for name in declared.names]
        declared.apply(columns, takes_codes=False)
        self._readers = {name: ColumnReader(name, column, True) for name, column in by_name(columns).items()}
        self.name, self.schema = "columns", {"columns": [column.describe() for column in columns]}
        self.inputs = [TensorSpec(name, column.datatype, [-1]) for name, column in by_name(columns).items()]

    def read(self, arrays: Mapping[str, Array]) -> Any:
        """What `predict` takes."""
        specs, has_names = self._signature.inputs, self._signature.has_input_names()
        if not self._readers:
            tensors = {it.name: _decoded(arrays[it.name], spec.type) for it, spec in zip(self.inputs, specs)}
            return tensors if has_names else next(iter(tensors.values()))
        import pandas

        columns = {}
        for place, (spec, (name, reader)) in enumerate(zip(specs, self._readers.items())):
            values = reader.read(arrays[name].ravel())
            columns[spec.name if has_names else place] = _narrowed(values, spec.type.name, name)
        return pandas.DataFrame(columns)

    def write(self, result: Any) -> dict[str, Array]:
        """From what `predict` gave."""
        if isinstance(result, list) and result and isinstance(result[0], dict):
            result = {name: [row[name] for row in result] for name in result[0]}
        if hasattr(result, "columns"):
            named = {name: result[name] for name in result.columns}
            result = named if len(named) == len(self.outputs) else result.to_numpy()
        if not isinstance(result, Mapping):
            parts = [result] if len(self.outputs) == 1 else list(np.asarray(result, object).T)
        elif all(spec.name in result for spec in self.outputs):
            parts = [result[spec.name] for spec in self.outputs]
        else:
            parts = list(result.values())
        if len(parts) != len(self.outputs):
            raise WrongOutput(
                f"the model gave {len(parts)} outputs, but its signature has {len(self.outputs)}"
            )
        return {spec.name: _output(spec, part) for spec, part in zip(self.outputs, parts)}


def _specs(schema: Any, usual_name: str) -> list[TensorSpec]:
    """Empty if one of them is no tensor."""
    specs = []
    for place, spec in enumerate(schema.inputs):
        name = str(spec.name or (usual_name if len(schema.inputs) == 1 else f"{usual_name}{place}"))
        if schema.is_tensor_spec():
            datatype, dims = (
                "BYTES" if spec.type.kind in "OSU" else DATATYPES.get(spec.type),
                list(spec.shape),
            )
        else:
            datatype, dims = _OUTPUT_TYPES.get(getattr(spec.type, "name", "")), [-1]
        if datatype is None:
            return []
        specs.append(TensorSpec(name, datatype, dims))
    return specs


def _decoded(array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype != object:
        return array
    cells = [each if dtype.kind == "S" else each.decode() for each in array.ravel().tolist()]
    return np.array(cells, dtype).reshape(array.shape)


def _narrowed(values: Any, kind: str, name: str) -> Any:
    """MLflow widens a column to its signature's type, but never narrows one."""
    if kind == "float":
        return values.astype("float32")
    if kind == "integer" and values.dtype == np.int64:
        if (values != values.astype("int32")).any():
            raise ValueError(f"the column '{name}' takes integers of 32 bits")
        return values.astype("int32")
    if kind == "boolean" and values.dtype == np.float64:
        return np.array([{0: False, 1: True}.get(each, each) for each in values.tolist()], object)
    return values


def _output(spec: TensorSpec, values: Any) -> Array:
    given = np.asarray(values, object if spec.datatype == "BYTES" else None)
    try:
        with np.errstate(invalid="ignore"):
            array = given.astype(DTYPES[spec.datatype])
        if array.dtype.kind not in "biu" or (array == given).all():
            return array
    except (TypeError, ValueError):
        pass
    raise WrongOutput(f"the model's output '{spec.name}' is not {spec.datatype}, as its signature says it is")
