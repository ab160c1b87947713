"""`hf://`, against the hub itself and against a mock that can fail."""

import re

import numpy as np
import onnxruntime
import pytest
from stores.samples import FLAGS, QUICK

from harness import CACHE, minilm, run
from harness.files import MINILM
from harness.graphs import add_constant
from harness.inference import infer
from harness.stores import SECRET
from harness.traffic import amount


def test_minilm_from_the_hub_answers_as_its_file_does(start):
    server = start("serve", f"hf://{MINILM}", "--store-cache-dir", CACHE / "hub", timeout=170)
    ids = np.int64([[101, 7592, 2088, 102]])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    (expected,) = onnxruntime.InferenceSession(minilm()).run(None, inputs)
    answer = infer(server.grpc_client(), "all-MiniLM-L6-v2", inputs)
    np.testing.assert_allclose(answer["last_hidden_state"], expected, atol=1e-4)


def test_the_usual_file_comes_with_its_external_data_and_the_hub_is_not_polled(start, env, hub):
    server = start("serve", "hf://owner/net", *QUICK, env=env(hub.variables))
    assert amount(server, "net") == 1
    assert hub.downloads() == ["onnx/model.onnx", "onnx/model.onnx_data"]
    assert sum("/revision/" in path for _, path in hub.requests) == 1


@pytest.mark.parametrize("revision", ["refs%2Fpr%2F1", "refs/pr/1"])
def test_a_revision_and_a_file_can_be_named(start, env, hub, revision):
    flags = ["--model_name=m", f"--model_base_path=hf://owner/net@{revision}/onnx/small.onnx", *FLAGS]
    assert amount(start("tensorflow_model_server", *flags, env=env(hub.variables)), "m") == 2
    assert hub.requests[0] == ("API", "/api/models/owner/net/revision/refs/pr/1")


def test_a_stale_token_does_not_fail_a_public_model(start, env, hub):
    variables = env(hub.variables, HF_TOKEN="revoked")
    refused = run("check", "hf://owner/net", *FLAGS, env=variables)
    assert refused.returncode == 1 and "renew HF_TOKEN" in refused.stderr
    hub.is_public = True
    server = start("serve", "hf://owner/net@refs/pr/1", *QUICK, env=variables)
    assert amount(server, "net") == 1 and server.log.count("the hub refuses the token") == 1


def test_the_rate_limit_is_waited_out(start, env, hub):
    hub.limits = {"API": {"RateLimit": '"api";r=0;t=1'}, "GET": {"Retry-After": 0}}
    server = start("serve", "hf://owner/net", *QUICK, env=env(hub.variables))
    assert amount(server, "net") == 1
    assert re.findall(r"limits the rate of requests seconds=(\d+)", server.log) == ["2", "1"]


def test_each_failure_names_its_cause(env, hub):
    def complaint(url, **changes):
        ended = run("check", url, *FLAGS, env=env(hub.variables, **changes))
        assert ended.returncode == 1 and SECRET not in ended.stdout + ended.stderr
        return ended.stdout + ended.stderr

    assert "needs HF_TOKEN" in complaint("hf://owner/net", HF_TOKEN=None)
    assert "hf://owner/typo: the store answered 404 Not Found (RepoNotFound)" in complaint("hf://owner/typo")
    assert "RevisionNotFound" in complaint("hf://owner/net:v9")
    assert "onnx/model.onnx, onnx/small.onnx" in complaint("hf://owner/net/large.onnx")
    hub.meddle = lambda kind, key: add_constant(3).SerializeToString() if kind == "GET" else None
    assert "does not match the store's checksum" in complaint("hf://owner/net/onnx/small.onnx")
    hub.objects = {f"{number}.onnx": b"" for number in range(251)}
    assert "more than 250000 files or 250 pages" in complaint("hf://owner/net")
    hub.objects = {"model.safetensors": b"weights"}
    assert "the model has no ONNX file" in complaint("hf://owner/net")
