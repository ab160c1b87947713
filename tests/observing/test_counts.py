"""Every request is counted once, as what its client got."""

import contextlib
import shutil
from collections import Counter
from pathlib import Path

import grpc
import numpy as np
import pytest
import requests
from security import keys
from tfserving.client import PredictRequest, tensor

from harness import wait_until
from harness.calls import Grpc, grpc_request
from harness.configs import TENSORS
from harness.graphs import add_constant
from observing.models import FAIL, SLEEP, add_all, infer
from observing.samples import request_counts, total

PREDICT = "/tensorflow.serving.PredictionService/Predict"
#: Sends two parts, of which the second is an error if its input says so.
STREAMING = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            x, sender = request.inputs()[0].as_numpy(), request.get_response_sender()
            part = pb_utils.InferenceResponse([pb_utils.Tensor("y", x)])
            sender.send(part)
            sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError("no")) if x[0, 0] else part)
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


@pytest.fixture(scope="module")
def server(module_start, module_repository):
    module_repository.add("streaming", STREAMING, TENSORS + "model_transaction_policy { decoupled: true }")
    module_repository.add("broken", b"junk")
    return module_start("serve", add_all(module_repository), "--cache-size=1MB", "--max-request-size=1MB")


@contextlib.contextmanager
def counted(server, *expected):
    before = request_counts(server)
    yield
    with contextlib.suppress(AssertionError):
        wait_until(lambda: request_counts(server) - before == Counter(expected), 10)
    assert request_counts(server) - before == Counter(expected)


def rows(first=0, width=4):
    return np.full((1, width), first, np.float32)


def each_outcome(api):
    """Of a good request, one of the wrong shape, one that fails, and those for no version and no model."""
    outcomes = [("add", "1", "200"), ("add", "1", "400"), ("python", "1", "500"), ("broken", "", "404")]
    return [(model, version, api, code) for model, version, code in [*outcomes, ("", "", "404")]]


CALLS = [
    ("add", rows()),
    ("add", rows(width=3)),
    ("python", rows(FAIL)),
    ("broken", rows()),
    ("made-up", rows()),
]


@pytest.mark.parametrize("api", ["v2_http", "generate", "tfserving_rest"])
def test_each_outcome_over_http(server, api):
    with counted(server, *each_outcome(api)):
        for model, x in CALLS:
            described = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}
            path, body = {
                "v2_http": (f"/v2/models/{model}/infer", {"inputs": [described]}),
                "generate": (f"/v2/models/{model}/generate", {"x": x.tolist()}),
                "tfserving_rest": (f"/v1/models/{model}:predict", {"instances": x.tolist()}),
            }[api]
            server.post(path, json=body)


@pytest.mark.parametrize("api", ["v2_grpc", "v2_grpc_stream", "tfserving_grpc"])
def test_each_outcome_over_grpc(server, api):
    with contextlib.closing(Grpc(server.grpc_address)) as client, counted(server, *each_outcome(api)):
        if api == "v2_grpc_stream":
            assert len(list(client.stub.ModelStreamInfer(grpc_request(*call) for call in CALLS))) == len(
                CALLS
            )
            return
        for model, x in CALLS:
            with contextlib.suppress(grpc.RpcError):
                if api == "v2_grpc":
                    client.infer(model, x)
                else:
                    inputs = {"x": tensor("FLOAT", x.shape, tensor_content=x.tobytes())}
                    request = PredictRequest(model_spec={"name": model}, inputs=inputs)
                    client.channel.unary_unary(PREDICT)(request.SerializeToString())


def test_requests_that_cannot_be_read(server):
    over_http = [("add", "1", "v2_http", code) for code in ("400", "413", "405")]
    over_http += [("add", "", "v2_http", "404"), ("add", "1", "tfserving_rest", "400")]
    unnamed = [
        ("", "", api, "400") for api in ("tfserving_rest", "v2_grpc", "v2_grpc_stream", "tfserving_grpc")
    ]
    with counted(server, *over_http, *unnamed), grpc.insecure_channel(server.grpc_address) as channel:
        server.post("/v2/models/add/infer", data="{")
        server.post("/v2/models/add/infer", data=" " * 2_000_000)
        server.get("/v2/models/add/infer")
        infer(server, "add/versions/9")
        server.post("/v1/models/add:predict", data="{")
        server.post("/v1/models/add:guess", data="{}")
        kserve = "/inference.GRPCInferenceService/"
        for path in (kserve + "ModelInfer", kserve + "ModelStreamInfer", PREDICT):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary(path)(b"\xff")


def test_only_clients_requests_for_inference_count(server):
    calls = server.get("/_infermux/performance?model=python").json()[0]["statuses"].get("200", 0)
    answers = server.get("/_infermux/traffic").json()["statuses"].get("200", 0)
    cached = ("cached", "1", "v2_http", "200")
    with counted(server, ("ensemble", "1", "v2_http", "200"), cached, cached):
        assert all(infer(server, model).ok for model in ("ensemble", "cached", "cached"))
        for path in ("/v2/models/add", "/v2/models/absent/ready", "/v1/models/add", "/v1/models/absent"):
            server.get(path)
    assert server.get("/_infermux/performance?model=python").json()[0]["statuses"]["200"] == calls + 1
    assert server.get("/_infermux/traffic").json()["statuses"]["200"] == answers + 3


def test_a_stream_counts_as_its_first_error(server):
    expected = [
        ("streaming", "1", api, code) for api in ("generate", "v2_grpc_stream") for code in ("200", "500")
    ]
    with counted(server, *expected), contextlib.closing(Grpc(server.grpc_address)) as client:
        for fails in (0, 1):
            assert server.post("/v2/models/streaming/generate_stream", json={"x": rows(fails).tolist()}).ok
            list(client.stub.ModelStreamInfer(iter([grpc_request("streaming", rows(fails))])))
    statistics = server.statistics("streaming")["inference_stats"]
    assert (statistics["success"]["count"], statistics["fail"]["count"]) == (2, 2)


def test_a_request_whose_client_left_is_no_success(server):
    successes = total(server, "nv_inference_request_success", model="python")
    with counted(server, ("python", "1", "v2_http", "499")), pytest.raises(requests.Timeout):
        infer(server, "python", SLEEP, 1.5, post=requests.post, timeout=0.5)
    wait_until(lambda: total(server, "nv_inference_request_failure", model="python", reason="CANCELED") == 1)
    assert total(server, "nv_inference_request_success", model="python") == successes


def test_refusals_count_and_a_key_sees_only_its_own_models(start, repository, tmp_path):
    for name in ("mine", "other"):
        repository.add(name, add_constant(10))
    repository.add("broken", b"junk")
    limited = {"scopes": ["infer", "read"], "models": ["mine"]}
    slow = {"scopes": ["infer"], "rate": 0.001, "burst": 1}
    path = keys.write(tmp_path / "keys.toml", all={"scopes": ["admin"]}, limited=limited, slow=slow)
    server = start("serve", repository, "--api-keys", path)
    calls = [("mine", None), ("other", "limited"), ("mine", "slow"), ("mine", "slow"), ("broken", "all")]
    for model, key in [*calls, ("made-up", None)]:
        infer(server, model, headers=keys.bearer(key))
    server.post("/v1/models/mine:predict", json={})
    with contextlib.closing(Grpc(server.grpc_address)) as client, pytest.raises(grpc.RpcError):
        client.infer("mine", rows())

    own = [("mine", "1", "v2_http", code) for code in ("401", "200", "429")]
    own += [("mine", "1", "tfserving_rest", "401")]
    rest = [("other", "1", "v2_http", "403"), ("broken", "", "v2_http", "404")]
    rest += [("", "", "v2_http", "401"), ("", "", "v2_grpc", "401")]
    assert request_counts(server, headers=keys.bearer("limited")) == Counter(own)
    assert request_counts(server, headers=keys.bearer("all")) == Counter(own + rest)
    traffic = server.get("/_infermux/traffic", headers=keys.bearer("limited")).json()
    assert traffic["statuses"] == {"200": 1, "401": 2, "429": 1}


def test_counts_outlast_a_reload_and_leave_with_their_model(start, repository):
    folder = repository.add("gone", add_constant(10))
    repository.add("kept", add_constant(10))
    server = start("serve", repository)
    page = server.url + "/monitoring/prometheus/metrics"
    for model in ("gone", "gone/versions/9", "kept"):
        server.post(f"/v1/models/{model}:predict", json={"instances": rows().tolist()})
    assert len(request_counts(server)) == 3
    assert "wrapped_run_count{} 2" in server.session.get(page).text

    repository.add("kept", add_constant(20))
    shutil.rmtree(folder)
    wait_until(lambda: server.statistics("kept")["inference_count"] == 0)
    wait_until(lambda: request_counts(server) == {("kept", "1", "tfserving_rest", "200"): 1})
    text = server.session.get(page).text
    assert "wrapped_run_count{} 2" in text and 'model_name="gone"' not in text


@pytest.mark.parametrize("name", ["Plain", "Wrapped"])
def test_a_services_own_errors_are_failures(start, name):
    server = start("serve", f"counted_service:{name}", cwd=Path(__file__).parent)
    codes = [200, 200, 400, 500, *([504] if name == "Plain" else [])]
    # The middleware ends a broken stream as if it were whole.
    broken = [500] if name == "Plain" else []
    expected = [(name, "1", "service", str(code)) for code in (*codes, *broken, 200, 400)]
    with counted(server, *expected):
        assert (
            server.post("/answer", data="{", headers={"content-type": "application/json"}).status_code == 400
        )
        assert server.post("/words", json={"breaks": False}).text == "one"
        if broken:
            with pytest.raises(requests.RequestException):
                server.post("/words", json={"breaks": True})
        assert server.get("/readyz").ok and server.get("/docs.json").ok
        assert [server.post("/answer", json={"status": code}).status_code for code in codes] == codes

    failures = len(expected) - 3
    wait_until(lambda: total(server, "nv_inference_request_failure") >= failures)
    wait_until(lambda: total(server, "nv_inference_request_success") >= 3)
    statistics = server.statistics(name)["inference_stats"]
    assert (statistics["success"]["count"], statistics["fail"]["count"]) == (3, failures)
