"""What only a real card can show. `scripts/test gpu` runs these."""

import numpy as np
import pytest
from tfserving.exports import export_all

from bench.peers import install
from gpu import models
from gpu.models import on, rows
from gpu.test_placement import groups
from harness import cached, graphs
from harness.graphs import node, value
from harness.inference import infer, refused

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]
TENSORRT = 'optimization { execution_accelerators { gpu_execution_accelerator { name: "tensorrt" } } }'


def convolution():
    weights = np.random.default_rng(0).normal(size=(8, 3, 3, 3)).astype(np.float32)
    inputs, outputs = [value("x", shape=("n", 3, 16, 16))], [value("y", shape=("n", 8, 14, 14))]
    return graphs.model([node("Conv", ["x", "w"], ["y"])], inputs, outputs, {"w": weights})


def test_both_providers_agree_with_the_cpu_and_batch(repository, start):
    for name, config in ("cpu", "instance_group { kind: KIND_CPU }"), ("cuda", None), ("tensorrt", TENSORRT):
        repository.add(name, convolution(), config)
    server = start("serve", repository, timeout=1500)
    x = np.random.default_rng(1).random((5, 3, 16, 16), np.float32)
    with server.grpc_client() as client:
        expected = infer(client, "cpu", {"x": x})["y"]
        for name in "cuda", "tensorrt":
            assert groups(server, name)[0][0] == "KIND_GPU", server.log
            assert client.get_model_config(name).config.max_batch_size == 128
            np.testing.assert_allclose(infer(client, name, {"x": x})["y"], expected, atol=2e-2)


def test_a_batch_that_does_not_fit_fails_alone(repository, start):
    limit = 'parameters { key: "gpu_mem_limit" value { string_value: "4000000" } }'
    repository.add("add", models.add(1), on([0]) + limit)
    with start("serve", repository).grpc_client() as client:
        with refused("RESOURCE_EXHAUSTED", "the GPU is out of memory"):
            infer(client, "add", {"x": rows(1, 2_000_000)})
        assert infer(client, "add", {"x": rows(1)})["y"].tolist() == [[1, 2, 3, 4]]


def test_tensorflow_runs_on_every_gpu(repository, start):
    # Its CUDA libraries are of another version than ONNX Runtime's, and share their folders.
    packages = install.environment("tensorflow-cuda-2.22", "tensorflow[and-cuda]==2.22.0")
    (library,) = packages.glob("lib/*/site-packages/tensorflow/libtensorflow_cc.so*")
    exports, everywhere = cached("tensorflow", export_all), "instance_group { kind: KIND_GPU }"
    tag = 'parameters { key: "TF_GRAPH_TAG" value { string_value: "serve,edge" } }'
    repository.add("tagged", exports / "tagged/1", tag + everywhere, filename="model.savedmodel")
    repository.add("frozen", exports / "model.graphdef", everywhere, filename="model.graphdef")
    server = start("serve", repository, f"--tensorflow-library={library}")
    with server.grpc_client() as client:
        assert infer(client, "tagged", {"words": np.array([b"cat"], object)})["ids"].tolist() == [11]
        assert infer(client, "frozen", {"x": rows(1, 2)})["y"].tolist() == [[1, 4]]
