"""A real model, from a folder that holds nothing but its file."""

import numpy as np
import onnxruntime
import psutil
import pytest

from harness import minilm, wait_until
from harness.inference import infer, send


def tokens(seed, length=12):
    ids = np.random.default_rng(seed).integers(1000, 20_000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.fixture(scope="module")
def check():
    session = onnxruntime.InferenceSession(minilm())

    def compare(inputs, answer):
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(answer["last_hidden_state"], expected, rtol=0, atol=1e-4, strict=True)

    return compare


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("minilm", minilm())
    return module_repository


@pytest.fixture(scope="module", params=["embedded", "onnxruntime"])
def server(request, models, module_start):
    return module_start("serve", models, f"--onnx-engine={request.param}")


@pytest.mark.parametrize("protocol", ["http_client", "grpc_client"])
def test_answers_match_onnx_runtime(server, check, protocol):
    with getattr(server, protocol)() as client:
        for length in (1, 12, 40):
            inputs = tokens(length, length)
            check(inputs, infer(client, "minilm", inputs))


def test_concurrent_requests_are_merged(server, check):
    requests = [tokens(seed, 8 + seed % 2) for seed in range(64)]
    before = server.statistics("minilm")
    with server.grpc_client() as client:
        answers = [future.result() for future in [send(client, "minilm", each) for each in requests]]
    for inputs, answer in zip(requests, answers, strict=True):
        check(inputs, answer)
    after = server.statistics("minilm")
    assert after["inference_count"] - before["inference_count"] == 64
    assert after["execution_count"] - before["execution_count"] < 64


@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_memory_comes_back_on_unload(start, models, engine):
    flags = ["--model-repository", models, "--model-control-mode=explicit", f"--onnx-engine={engine}"]
    server = start("tritonserver", *flags, wait="live")
    client, process = server.http_client(), psutil.Process(server.pid)

    def heap():
        memory = process.memory_info()
        return memory.rss - memory.shared

    weights, empty = minilm().stat().st_size, heap()
    for _ in range(2):
        client.load_model("minilm")
        infer(client, "minilm", tokens(0))
        assert heap() > empty + weights * 0.8
        client.unload_model("minilm")
        wait_until(lambda: heap() < empty + weights * 0.6, 10, "the memory to come back")
