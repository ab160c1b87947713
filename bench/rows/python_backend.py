"""The same `model.py` under infermux and under Triton, each with its workers on one core."""

import json
import struct
from pathlib import Path

from bench import tiny
from bench.figures import Figure, speedup
from bench.load import Http
from bench.process import Server
from bench.rig import Rig, Row

ADD_ONE = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            values = pb_utils.get_input_tensor_by_name(request, "INPUT0").as_numpy()
            responses.append(pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", values + 1)]))
        return responses
"""
IMAGE = [1, 3, 224, 224]
IMAGE_VALUES = 3 * 224 * 224
IMAGE_TENSORS = f"""
input {{ name: "INPUT0" data_type: TYPE_FP32 dims: {IMAGE} }}
output {{ name: "OUTPUT0" data_type: TYPE_FP32 dims: {IMAGE} }}
"""


def _repository(rig: Rig, config: str) -> Path:
    repository = tiny.write_model(rig.folder / "models", "add", f'backend: "python" {config}')
    (repository / "add/1/model.py").write_text(ADD_ONE)
    return repository


def _small_requests(rig: Rig, what: str, scheduler: str) -> list[Figure]:
    repository = _repository(rig, tiny.TENSORS + scheduler)
    servers = {"infermux": rig.infermux("serve", repository), "Triton": rig.triton(repository)}
    loads = {name: tiny.load(server, ["add"], 1) for name, server in servers.items()}
    return [speedup(what, rig.race(loads), "Triton", 3)]


def batched(rig: Rig) -> list[Figure]:
    return _small_requests(rig, "The same model.py, batched", "dynamic_batching {}")


def unbatched(rig: Rig) -> list[Figure]:
    return _small_requests(rig, "The same model.py, one request at a time", "")


def _image_load(server: Server) -> Http:
    data, expected = (struct.pack("<f", value) * IMAGE_VALUES for value in (1, 2))
    tensor = {
        "name": "INPUT0",
        "shape": IMAGE,
        "datatype": "FP32",
        "parameters": {"binary_data_size": len(data)},
    }
    header = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {
        "Content-Type": "application/octet-stream",
        "Inference-Header-Content-Length": str(len(header)),
    }
    path = "/v2/models/add/infer"
    return Http(server, path, header + data, lambda answer: answer.endswith(expected), headers=headers)


def large_tensor(rig: Rig) -> list[Figure]:
    repository = _repository(rig, IMAGE_TENSORS)
    servers = {"infermux": rig.infermux("serve", repository), "Triton": rig.triton(repository)}
    loads = {name: _image_load(server) for name, server in servers.items()}
    return [speedup("A 600 kB tensor in and out of Python", rig.race(loads), "Triton", 1.5)]


ROWS = [Row("python-model", batched), Row("python-unbatched", unbatched), Row("python-tensor", large_tensor)]
