"""A repository with one model of each kind that the console and the OpenAPI document tell apart."""

import numpy as np

from harness import ROOT, graphs
from harness.graphs import node, value
from scheduling.stateful import SUMMING, summing

MARKUP = "<img src=x onerror=alert(1)>"
#: Meant to break out of HTML, a URL, a shell's quotes and Python's.
HOSTILE = MARKUP + """ "it's" $(touch pwned) `id` \\ {a}:b?c#d&e%20\u202eé"""

PYTHON = """
import numpy as np
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        return [self.answer(request, request.inputs()[0].as_numpy()) for request in requests]

    def answer(self, request, x):
        give = lambda y: pb_utils.InferenceResponse([pb_utils.Tensor("y", y)])
        %s
"""
STREAM = """sender = request.get_response_sender()
        for number in range(x.item() % 4 + 1):
            sender.send(give(np.int32([number])))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)"""
PIPELINE = """
platform: "ensemble"
max_batch_size: 8
input { name: "x" data_type: TYPE_FP32 dims: 4 }
output { name: "total" data_type: TYPE_FP32 dims: 4 }
ensemble_scheduling {
  step { model_name: "plus" model_version: -1
         input_map { key: "x" value: "x" } output_map { key: "y" value: "raised" } }
  step { model_name: "pair" model_version: -1 input_map { key: "a" value: "raised" }
         input_map { key: "b" value: "x" } output_map { key: "sum" value: "total" } }
}"""


def python_config(given, result, rest=""):
    tensors = (
        f'input {{ name: "x" data_type: {given} dims: 1 }} output {{ name: "y" data_type: {result} dims: 1 }}'
    )
    return f'backend: "python" {tensors} {rest}'


def fill(repository):
    (repository / "digits").symlink_to(ROOT / "examples/digits/models/digits")
    repository.add("plus", graphs.add_constant(1), "version_policy { all {} }")
    repository.add("plus", graphs.add_constant(2), version=2)
    repository.add("pair", graphs.add_sub())
    repository.add("pipeline", config=PIPELINE)
    repository.add("long", graphs.identity(np.int64, ("n", 2)))
    repository.add("flags", graphs.unary("Not", bool, (2,)))
    repository.add("summing", summing(), SUMMING % ("", "zero_data: true"))

    ports = [value("id", np.int64, ["n"])], [value("vector")]
    table = {"table": np.eye(4, dtype=np.float32)}
    repository.add("lookup", graphs.model([node("Gather", ["table", "id"], ["vector"])], *ports, table))

    mean = node("ReduceMean", ["image"], ["colour"], axes=[2, 3], keepdims=0)
    ports = [value("image", shape=("n", 3, 64, 64))], [value("colour", shape=("n", 3))]
    repository.add("colour", graphs.model([mean], *ports))
    hostile = node("Identity", [HOSTILE], [MARKUP])
    repository.add(
        HOSTILE, graphs.model([hostile], [value(HOSTILE, object, ["n"])], [value(MARKUP, object, ["n"])])
    )

    lengths = PYTHON % "return give(np.int32([[len(row[0])] for row in x]))"
    repository.add("lengths", lengths, python_config("TYPE_STRING", "TYPE_INT32", "max_batch_size: 4"))
    decoupled = "model_transaction_policy { decoupled: true }"
    repository.add("counter", PYTHON % STREAM, python_config("TYPE_INT32", "TYPE_INT32", decoupled))
    repository.add("broken", f"raise ValueError({MARKUP!r})", python_config("TYPE_INT32", "TYPE_INT32"))
    return repository
