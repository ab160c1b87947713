"""From a JPEG to its answer, beside servers that prepare it with Pillow.

Each prepares it as timm does for ResNet-18. The trivial model answers the mean of each channel.
"""

import json
import shutil
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnx import TensorProto, helper, save

from bench import models, photos, tiny
from bench.figures import Figure, Rate, speedup
from bench.load import Http
from bench.peers import pillow
from bench.process import HOST, Ports, Server
from bench.rig import Rig, Row

CLIENTS = 8
TRITON = "Triton with Pillow"
PIXELS = "data_type: TYPE_FP32 dims: [3, 224, 224]"
FILE = "data_type: TYPE_STRING dims: 1"
ENSEMBLE = """
platform: "ensemble" max_batch_size: 8
input {{ name: "file" {file} }}
output {{ name: "answer" data_type: TYPE_FP32 dims: {dims} }}
ensemble_scheduling {{
  step {{ model_name: "prepare" model_version: -1
         input_map {{ key: "file" value: "file" }} output_map {{ key: "pixels" value: "pixels" }} }}
  step {{ model_name: "{model}" model_version: -1
         input_map {{ key: "image" value: "pixels" }} output_map {{ key: "logits" value: "answer" }} }}
}}"""

# Async, and the file as the whole body, are BentoML's fastest forms.
SERVICE = """
from pathlib import Path

import bentoml
import onnxruntime
from pillow import prepare

@bentoml.service(logging={"access": {"enabled": False}})
class Classifier:
    def __init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession("model.onnx", options)

    @bentoml.api
    async def classify(self, file: Path, /) -> int:
        return int(self.session.run(None, {"image": prepare(file.read_bytes())})[0].argmax())
"""


def _infermux(rig: Rig, model: models.Model) -> Server:
    repository = model.write(rig.folder / "ours")
    shutil.copy(hf_hub_download("timm/resnet18.a1_in1k", "config.json"), repository / model.name / "1")
    return rig.infermux("serve", repository, models.ENGINE)


def _triton(rig: Rig, model: models.Model, outputs: int) -> Server:
    """Batches spare its Python backend a hand-off for each request."""
    batching = "max_batch_size: 8 dynamic_batching {}"
    repository = model.write_for_triton(rig.folder / "theirs", batching)
    tensors = f'input {{ name: "file" {FILE} }} output {{ name: "pixels" {PIXELS} }}'
    tiny.write_model(repository, "prepare", f'backend: "python" {tensors} {batching}')
    shutil.copy(pillow.__file__, repository / "prepare/1/model.py")
    tiny.write_model(repository, "photo", ENSEMBLE.format(file=FILE, dims=outputs, model=model.name))
    return rig.triton(repository)


def _loads(
    ours: Server, theirs: Server, model: str, file: bytes, classes: int, check: Callable[[list[Any]], bool]
) -> dict[str, Http]:
    def judge(answer: bytes) -> bool:
        return check(json.loads(answer)["outputs"][0]["data"])

    data = struct.pack("<I", len(file)) + file
    size, top = {"binary_data_size": len(data)}, {"classification": classes} if classes else {}
    request = {
        "inputs": [{"name": "file", "shape": [1, 1], "datatype": "BYTES", "parameters": size}],
        "outputs": [{"name": "answer", "parameters": top}],
    }
    header = json.dumps(request).encode()
    binary = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(header))}
    path = f"/v2/models/{model}/infer" + (f"?classification={classes}" if classes else "")
    return {
        "infermux": Http(ours, path, file, judge, CLIENTS, {"Content-Type": "image/jpeg"}),
        TRITON: Http(theirs, "/v2/models/photo/infer", header + data, judge, CLIENTS, binary),
    }


def _channel_means(path: Path) -> models.Model:
    graph = helper.make_graph(
        [helper.make_node("ReduceMean", ["image"], ["logits"], axes=[2, 3], keepdims=0)],
        "means",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 3])],
    )
    save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    tensors = f'input {{ name: "image" {PIXELS} }} output {{ name: "logits" data_type: TYPE_FP32 dims: 3 }}'
    return models.Model("means", path, lambda rows: {}, [], tensors)


def _web_photo() -> bytes:
    """About 100 kB, with the chroma halved as cameras and websites do."""
    return photos.saved(photos.opened(photos.original("china")), quality=90)


def _direct(model: models.Model, file: bytes) -> NDArray[Any]:
    return model.run({"image": pillow.prepare(file)}).ravel()


def trivial(rig: Rig) -> list[Figure]:
    model = _channel_means(rig.folder / "means.onnx")
    ours, theirs = _infermux(rig, model), _triton(rig, model, 3)

    def race(file: bytes) -> dict[str, Rate]:
        expected = _direct(model, file)
        return rig.race(
            _loads(ours, theirs, model.name, file, 0, lambda it: np.allclose(it, expected, atol=0.01))
        )

    return [
        speedup("JPEG of 640x427 to answer, trivial model", race(_web_photo()), TRITON, 2),
        speedup("The same, 12 megapixels", race(photos.from_a_phone("china")), TRITON, None),
    ]


def _bentoml(rig: Rig, model: models.Model) -> Server:
    folder, ports = rig.folder / "bento", Ports()
    folder.mkdir()
    (folder / "service.py").write_text(SERVICE)
    (folder / "model.onnx").symlink_to(model.path)
    shutil.copy(pillow.__file__, folder)
    command = [
        f"{sys.prefix}/bin/bentoml",
        "serve",
        "service:Classifier",
        f"--host={HOST}",
        f"--port={ports.http}",
    ]
    env = {"BENTOML_HOME": str(rig.folder / "home"), "BENTOML_DO_NOT_TRACK": "true"}
    return rig.start(command, ports, env=env, cwd=folder, ready="/readyz")


def resnet(rig: Rig) -> list[Figure]:
    model, file = models.resnet(), _web_photo()
    best = str(_direct(model, file).argmax())
    ours, theirs = _infermux(rig, model), _triton(rig, model, 1000)
    loads = _loads(ours, theirs, model.name, file, 1, lambda lines: lines[0].split(":")[1] == best)
    raw = {"Content-Type": "image/jpeg"}
    loads["BentoML"] = Http(
        _bentoml(rig, model), "/classify", file, lambda it: it.decode() == best, CLIENTS, raw
    )
    rates = rig.race(loads)
    return [
        speedup("JPEG to class, ResNet-18", {name: rates[name] for name in ("infermux", peer)}, peer, 1)
        for peer in (TRITON, "BentoML")
    ]


ROWS = [Row("photos-trivial", trivial), Row("photos-resnet", resnet)]
