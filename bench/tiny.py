"""The tiny model of the speed rows: four floats in and out.

Ours is an ONNX graph that adds 1. Triton's is the `echo` backend, which runs nothing, so no real
backend of Triton's can be faster.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import onnx.parser

from bench.load import Check, Http
from bench.process import Server

VALUES = [1.0, 2.0, 3.0, 4.0]
EMBEDDED = "--onnx-engine=embedded"
TENSORS = """
max_batch_size: 64
input { name: "INPUT0" data_type: TYPE_FP32 dims: 4 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 4 }
"""


def graph(text: str) -> bytes:
    """An ONNX model, from the text form of its graph."""
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    return bytes(onnx.parser.parse_model(header + text).SerializeToString())


ADD_ONE = graph(
    "add (float[n, 4] INPUT0) => (float[n, 4] OUTPUT0) <float one = {1}> { OUTPUT0 = Add(INPUT0, one) }"
)


def write_model(repository: Path, name: str, config: str = "", model: bytes = b"") -> Path:
    """Adds a model, whose configuration and ONNX file are each optional, and returns `repository`."""
    (repository / name / "1").mkdir(parents=True)
    if config:
        (repository / name / "config.pbtxt").write_text(config)
    if model:
        (repository / name / "1/model.onnx").write_bytes(model)
    return repository


def write_echo(repository: Path, name: str, settings: str = "dynamic_batching {}") -> Path:
    return write_model(repository, name, f'backend: "echo" {TENSORS} {settings}')


def body(**parameters: object) -> bytes:
    tensor = {"name": "INPUT0", "shape": [1, 4], "datatype": "FP32", "data": VALUES}
    return json.dumps({"inputs": [tensor], **({"parameters": parameters} if parameters else {})}).encode()


def output(answer: bytes) -> list[float]:
    return list(json.loads(answer)["outputs"][0]["data"])


def adds(amount: int) -> Check:
    return lambda answer: output(answer) == [value + amount for value in VALUES]


def load(server: Server, models: Sequence[str], amount: int) -> Http:
    """JSON requests to each of `models` in turn, which must add `amount`."""
    return Http(server, [f"/v2/models/{model}/infer" for model in models], body(), adds(amount))
