"""PyTorch models on their instance's device."""

import numpy as np
import pytest

from harness import cached
from harness.inference import infer, send
from harness.stand_in_gpus import StandInGpus
from python_backend import torch_models

TENSORS = """
max_batch_size: 8
dynamic_batching {}
input { name: "left" data_type: TYPE_FP32 dims: -1 }
input { name: "right" data_type: TYPE_FP32 dims: -1 }
output { name: "difference" data_type: TYPE_FP32 dims: -1 }
"""
EXPORTED = {"values": np.float32([[1, 3, 2]] * 3), "offset": np.float32([0, 0, 1])}


@pytest.fixture
def models(repository):
    files = cached("pytorch", torch_models.small)
    for kind in "GPU", "AUTO":
        group = f"instance_group {{ kind: KIND_{kind} }}"
        repository.add(kind, files / "scale.pt2", group, filename="model.pt2")
    repository.add("script", files / "Difference.pt", TENSORS, filename="model.pt")
    return repository


def kinds(server, name):
    return [group["kind"] for group in server.get(f"/v2/models/{name}/config").json()["instance_group"]]


def test_a_pytorch_that_cannot_use_the_gpu_says_so_and_falls_back_where_it_may(models, start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import torch\ntorch.cuda.is_available = lambda: False")
    (models / "script").rename(tmp_path / "unused")
    server = start("serve", models, env={**StandInGpus(tmp_path).driver, "PYTHONPATH": tmp_path})
    (row,) = (row for row in server.post("/v2/repository/index").json() if row["name"] == "GPU")
    assert "PyTorch" in row["reason"] and "CUDA" in row["reason"]
    assert kinds(server, "AUTO") == ["KIND_CPU"]
    assert infer(server.grpc_client(), "AUTO", EXPORTED)["largest"].tolist() == [1] * 3


@pytest.mark.gpu
def test_both_kinds_of_file_run_on_a_card(models, start):
    server = start("serve", models)
    client = server.grpc_client()
    for name in "GPU", "AUTO":
        assert kinds(server, name) == ["KIND_GPU"]
        assert infer(client, name, EXPORTED)["scaled"].tolist() == [[2, 6, 5]] * 3
    assert kinds(server, "script") == ["KIND_GPU"]
    ones = np.ones((1, 100_000), np.float32)
    futures = [send(client, "script", {"left": ones * index, "right": ones}) for index in range(200)]
    for index, future in enumerate(futures):
        np.testing.assert_array_equal(future.result()["difference"], ones * (index - 1))
