"""What `serve` works out for itself: padding, shedding to a latency target, and its own account of both."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from prometheus_client.parser import text_string_to_metric_families

from harness import graphs, minilm, run
from harness.inference import infer, send

WAIT_FOR_FOUR = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 30000000 }"
SETTINGS = """
[models.padded.padding]
inputs.input_ids = { axis = 1, value = 0 }
inputs.attention_mask = { axis = 1, value = 0 }
inputs.token_type_ids = { axis = 1, value = 0 }
outputs.last_hidden_state = { axis = 1 }

[models.softmax.padding]
inputs.x = { axis = 1, value = 0 }
outputs.y = { axis = 1 }

[models.strict]
latency_target = "1ms"
instances = 1
"""


def tokens(length):
    ids = np.random.default_rng(length).integers(1000, 20_000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def softmax_over_length():
    ports = [[graphs.value(name, shape=("n", "length"))] for name in "xy"]
    return graphs.model([helper.make_node("Softmax", ["x"], ["y"], axis=1)], *ports)


@pytest.fixture(scope="module")
def server(module_repository, module_start, tmp_path_factory):
    module_repository.add("padded", minilm(), "instance_group { count: 1 } " + WAIT_FOR_FOUR)
    module_repository.add("strict", minilm())
    module_repository.add("softmax", softmax_over_length())
    settings = tmp_path_factory.mktemp("settings") / "infermux.toml"
    settings.write_text(SETTINGS)
    return module_start("serve", module_repository, "--config", settings, "--onnx-engine=onnxruntime")


def performance(server, name):
    (model,) = (model for model in server.get("/_infermux/performance").json() if model["name"] == name)
    return model


def test_mixed_lengths_share_a_batch_and_keep_their_answers(server):
    requests = [tokens(length) for length in (13, 14, 15, 16)]
    with server.grpc_client() as client:
        answers = [future.result() for future in [send(client, "padded", each) for each in requests]]
    session = onnxruntime.InferenceSession(minilm())
    for inputs, answer in zip(requests, answers, strict=True):
        (expected,) = session.run(None, inputs)
        np.testing.assert_allclose(answer["last_hidden_state"], expected, rtol=0, atol=1e-4, strict=True)
    assert [(batch["rows"], batch["count"]) for batch in performance(server, "padded")["batches"]] == [(4, 1)]


def test_padding_that_would_change_answers_is_turned_off(server):
    assert "`padding` is off: it changes output 'y'" in server.log
    assert performance(server, "softmax")["batching"].endswith("not padded")


def test_padding_an_axis_that_is_not_there_fails_the_load(repository, tmp_path):
    repository.add("softmax", softmax_over_length())
    settings = tmp_path / "infermux.toml"
    settings.write_text("[models.softmax.padding]\ninputs.x = { axis = 2, value = 0 }")
    result = run("check", repository, "--config", settings)
    assert result.returncode == 1
    assert "axis 2 of input 'x' is not a variable length" in result.stdout + result.stderr


def test_what_cannot_meet_the_target_is_refused_and_the_rest_is_answered(server):
    inputs = tokens(128)
    with server.grpc_client() as client:
        infer(client, "strict", inputs)
    described = [
        {"name": name, "shape": array.shape, "datatype": "INT64", "data": array.tolist()}
        for name, array in inputs.items()
    ]
    body = {"inputs": described, "parameters": {"binary_data_output": True}}
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: server.post("/v2/models/strict/infer", json=body), range(32)))
    refused = [answer for answer in answers if answer.status_code != 200]
    assert 0 < len(refused) < len(answers)
    for answer in refused:
        assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
        assert "latency target" in answer.json()["error"]
    requests = performance(server, "strict")["requests"]
    assert requests == {"succeeded": 1 + len(answers) - len(refused), "failed": len(refused), "waiting": 0}


def test_a_model_explains_its_time(server):
    with server.grpc_client() as client:
        for _ in range(5):
            infer(client, "softmax", {"x": np.ones((1, 8), np.float32)})
    model = performance(server, "softmax")
    assert {stage: tally["count"] for stage, tally in model["stages"].items()} == dict.fromkeys(
        ("decode", "queue", "run", "encode"), 5
    )
    assert model["why"].startswith("Batches average 1.0 rows")
    (curve,) = (curve for curve in model["cost_curves"] if curve["row_bytes"] == 32)
    assert curve["points"][0]["samples"] >= 5

    families = text_string_to_metric_families(server.session.get(server.metrics_url).text)
    samples = [sample for family in families for sample in family.samples]
    ours = [sample for sample in samples if sample.labels.get("model") == "softmax"]
    stages = {
        each.labels["stage"]: each.value for each in ours if each.name == "infermux_stage_seconds_total"
    }
    assert stages == {stage: tally["seconds"] for stage, tally in model["stages"].items()}
    assert any(each.name == "infermux_row_cost_seconds" and each.value > 0 for each in ours)
