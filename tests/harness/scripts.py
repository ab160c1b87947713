"""A Python model that takes `harness.traffic`'s requests."""

CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] }
"""

# It adds the number in `amount.txt`, and does not miss that file.
ADDS_FROM_FILE = """
import os

import triton_python_backend_utils as pb

class TritonPythonModel:
    def initialize(self, args):
        folder = os.path.dirname(__file__)
        path = os.path.join(folder, "amount.txt")
        self.amount = float(open(path).read()) if os.path.exists(path) else 0

    def execute(self, requests):
        inputs = [pb.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        return [pb.InferenceResponse([pb.Tensor("y", x + self.amount)]) for x in inputs]
"""


def adds_one(at_start="", at_each_batch=""):
    """The text of a `model.py`, with one more line for its load and one for its runs."""
    loads = f"self.amount = 1; {at_start}\n\n    def execute(self, requests):\n        {at_each_batch}"
    before, _, rest = ADDS_FROM_FILE.partition("self.amount = float")
    return before + loads + rest.partition("def execute(self, requests):")[2]
