"""ONNX models on a GPU give the right answers."""

import numpy as np
import pytest

from gpu.models import rows
from harness.inference import infer, send


# The largest takes several turns of the staging buffer, and ends within one.
@pytest.mark.parametrize("shape", [(1, 4), (3, 0), (5, 300_001)])
def test_tensors_of_any_size_go_there_and_back(client, shape):
    x = rows(*shape)
    np.testing.assert_array_equal(infer(client, "add", {"x": x})["y"], x + 1, strict=True)


def test_only_the_outputs_asked_for_come_back(client):
    answer = infer(client, "add_sub", {"a": rows(2) * 3, "b": rows(2)}, ["difference"])
    assert list(answer) == ["difference"]
    np.testing.assert_array_equal(answer["difference"], rows(2) * 2)


def test_strings_and_an_input_that_is_also_an_output(client):
    words = np.array([[b"a\0b", b""]], object)
    assert infer(client, "strings", {"x": words})["y"].tolist() == words.tolist()
    answer = infer(client, "passes_on", {"x": rows(2)})
    assert (answer["x"].tolist(), answer["y"].tolist()) == (rows(2).tolist(), (-rows(2)).tolist())


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("add", lambda x: x + 1),
        ("on_device", lambda x: x + 12),
        ("nested", lambda x: x + 13),
        ("mixed", lambda x: 2 * x + 113),
    ],
)
def test_requests_that_share_batches_get_their_own_rows(machine, model, expected):
    inputs = [rows(1 + n % 3) + 100 * n for n in range(48)]
    with machine.server.grpc_client() as client:
        answers = [send(client, model, {"x": x}) for x in inputs]
        for x, answer in zip(inputs, answers, strict=True):
            np.testing.assert_array_equal(answer.result(60)["y"], expected(x))


def test_the_configuration_and_the_metrics_show_the_gpu(machine):
    config = machine.server.get("/v2/models/add/config").json()
    (group,) = config["instance_group"]
    assert (group["kind"], group["gpus"], group["count"], config["max_batch_size"]) == (
        "KIND_GPU",
        [0],
        1,
        128,
    )
    assert 'nv_gpu_memory_used_bytes{gpu_uuid="GPU-' in machine.server.get("/metrics").text
    assert "cuda_shared_memory" in machine.server.get("/v2").json()["extensions"]
