"""Models for stores to hold. Each adds an amount, which tells whose files were loaded."""

import numpy as np
import onnx

from harness import graphs

FLAGS = ("--onnx-engine=embedded", "--store-settle-secs=0")
QUICK = (*FLAGS, "--poll-secs=0.05")
# It loads however few of its parts are there, as a model of many shards might.
SUM_OF_PARTS = """
from pathlib import Path
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        self.amount = sum(int(part.read_text()) for part in Path(args["model_repository"]).rglob("*.part"))

    def execute(self, requests):
        xs = [pb_utils.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", x + self.amount)]) for x in xs]
"""


def padded(amount, size):
    """An `add_constant` model of about `size` bytes."""
    model = graphs.add_constant(amount)
    model.doc_string = np.random.default_rng(amount).bytes(size // 2).hex()
    return model


def with_external_data(amount, location):
    """An `add_constant` model, and the contents of the file at `location` that holds its constant."""
    model = graphs.add_constant([amount] * 4)
    (weights,) = model.graph.initializer
    data = weights.raw_data
    onnx.external_data_helper.set_external_data(weights, location, offset=0, length=len(data))
    weights.ClearField("raw_data")
    return model, data
