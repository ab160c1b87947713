"""The `model.py` through which Triton runs ONNX Runtime, since its wheel has no ONNX backend.

A batch is joined and run once. Texts of different lengths are padded with zeros, and trimmed again.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils


def _input(request: Any, name: str) -> NDArray[Any]:
    tensor = pb_utils.get_input_tensor_by_name(request, name)
    assert tensor is not None, f"the server let in a request without {name}"
    return tensor.as_numpy()


def _join(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    longest = max(array.shape[1] for array in arrays)
    padded = [
        array if array.shape[1] == longest else np.pad(array, [(0, 0), (0, longest - array.shape[1])])
        for array in arrays
    ]
    return padded[0] if len(padded) == 1 else np.concatenate(padded)


class TritonPythonModel:
    def initialize(self, _: object) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"), options)
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.output = self.session.get_outputs()[0].name

    def execute(self, requests: list[Any]) -> list[Any]:
        parts = {name: [_input(request, name) for request in requests] for name in self.inputs}
        (batch,) = self.session.run([self.output], {name: _join(arrays) for name, arrays in parts.items()})
        responses, start = [], 0
        for part in parts[self.inputs[0]]:
            rows = batch[start : start + len(part)]
            start += len(part)
            trimmed = rows[:, : part.shape[1]] if rows.ndim == 3 else rows
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor(self.output, trimmed)]))
        return responses
