"""Real models on ONNX Runtime: called directly, served by infermux, and served by Triton."""

import functools
import os
import shutil
import time
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tritonclient.grpc
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench import generator, tiny
from bench.peers import install
from bench.process import BenchError, Server
from bench.rig import Rig

Arrays = dict[str, NDArray[Any]]
ENGINE = "--onnx-engine=onnxruntime"
THROUGH_PYTHON = "Triton (ONNX Runtime through Python)"
HOST_SOURCE = Path(__file__).with_name("peers") / "onnx_model.py"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def rows_per_second(run: Callable[[], Sized], seconds: float) -> float:
    """Repeats `run`, which gives one batch's rows, for that long."""
    done, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        done += len(run())
    return done / elapsed


@functools.cache
def _session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(path, options)


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    # A batch of this many rows, and the flags that make `infermux bench` send such rows.
    inputs: Callable[[int], Arrays]
    flags: Sequence[str]
    triton_tensors: str

    def run(self, inputs: Arrays, threads: int = 1) -> NDArray[Any]:
        """The first output, from the runtime called directly."""
        return np.asarray(_session(self.path, threads).run(None, inputs)[0])

    def direct_rate(self, rig: Rig, rows: int, seconds: float, instances: int = 1, threads: int = 1) -> float:
        """Rows a second with no server, on the server's cores."""
        inputs = self.inputs(rows)

        def instance(_: int) -> float:
            return rows_per_second(lambda: self.run(inputs, threads), seconds)

        os.sched_setaffinity(0, rig.server_cpus)
        try:
            self.run(inputs, threads)
            with ThreadPoolExecutor(instances) as pool:
                return sum(pool.map(instance, range(instances)))
        finally:
            os.sched_setaffinity(0, rig.load_cpus)

    def served_rate(self, rig: Rig, server: Server, clients: int, rows: int = 1) -> float:
        """Rows a second, with so many in each request."""
        load = [f"--connections={clients}", f"--batch={rows}", f"--duration={rig.seconds}"]
        return rows * float(generator.run(rig, server, self.name, *self.flags, *load)["answered_per_second"])

    def write(self, repository: Path, config: str = "") -> Path:
        tiny.write_model(repository, self.name, config)
        (repository / self.name / "1/model.onnx").symlink_to(self.path)
        return repository

    def write_for_triton(self, repository: Path, settings: str, ragged: bool = False) -> Path:
        """With `ragged`, Triton batches requests of any length, and the model pads them."""
        tensors = self.triton_tensors.replace("RAGGED", "allow_ragged_batch: true" if ragged else "")
        self.write(repository, f'backend: "python" {tensors} {settings}')
        shutil.copy(HOST_SOURCE, repository / self.name / "1/model.py")
        return repository

    def verified(self, server: Server, rows: int = 1) -> Server:
        """Raises unless `server` answers as the runtime does."""
        arrays, inputs = self.inputs(rows), []
        for name, array in arrays.items():
            datatype = tritonclient.utils.np_to_triton_dtype(array.dtype)
            inputs.append(
                tritonclient.grpc.InferInput(name, array.shape, datatype).set_data_from_numpy(array)
            )
        output = _session(self.path, 1).get_outputs()[0].name
        with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
            answer = client.infer(self.name, inputs).as_numpy(output)
        if not np.allclose(answer, self.run(arrays), rtol=0, atol=1e-3):
            raise BenchError(f"wrong answer from {self.name}")
        return server


def minilm(shortest: int, longest: int | None = None) -> Model:
    """For texts of this many tokens. Called directly, it gets the average length."""
    longest = longest or shortest

    def inputs(rows: int) -> Arrays:
        ids = np.random.default_rng(0).integers(1000, 20_000, (rows, (shortest + longest) // 2))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    values = {"input_ids": "1000..20000", "attention_mask": "1", "token_type_ids": "0"}
    return Model(
        "minilm",
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).resolve(),
        inputs,
        [f"--length={shortest}..{longest}", *(f"--values={name}={span}" for name, span in values.items())],
        "".join(f'input {{ name: "{name}" data_type: TYPE_INT64 dims: -1 RAGGED }}' for name in values)
        + 'output { name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384] }',
    )


def export_classifier(network: Any, inputs: Arrays, folder: Path) -> None:
    """Writes a PyTorch network as `model.onnx` in a new folder, taking any number of rows."""
    import torch

    folder.mkdir()
    torch.onnx.export(
        network.eval(),
        tuple(map(torch.from_numpy, inputs.values())),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes={tensor: {0: "n"} for tensor in [*inputs, "logits"]},
        opset_version=17,
        dynamo=False,
    )


def _export_resnet(name: str, folder: Path) -> None:
    from safetensors.torch import load_file
    from torchvision.models import get_model

    network = get_model(name)
    network.load_state_dict(load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")))
    export_classifier(network, {"image": np.zeros((1, 3, 224, 224), np.float32)}, folder)


def resnet(layers: int = 18) -> Model:
    export = functools.partial(_export_resnet, f"resnet{layers}")
    return Model(
        "resnet",
        install.cached(f"resnet{layers}.a1_in1k-opset17", export) / "model.onnx",
        lambda rows: {"image": np.random.default_rng(0).random((rows, 3, 224, 224), np.float32)},
        ["--samples=8"],
        'input { name: "image" data_type: TYPE_FP32 dims: [3, 224, 224] }'
        'output { name: "logits" data_type: TYPE_FP32 dims: 1000 }',
    )
