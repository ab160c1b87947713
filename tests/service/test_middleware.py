"""Middleware guards every way in, and `max_concurrency` every route but the probes."""

import shutil
from pathlib import Path

import pytest
import requests
from tritonclient.utils import InferenceServerException

from harness import wait_until

KEY = {"x-key": "open"}


@pytest.fixture(scope="module", params=["alias", "installed"])
def server(request, module_serve):
    return module_serve(request.param, "guarded:Guarded")


def test_no_route_gets_past_it(server):
    refused = [
        server.post("/v9/who"),
        server.post("/v9/run/submit"),
        server.get("/v9/metrics"),
        server.get("/schema.json"),
    ]
    assert [(answer.status_code, answer.json()) for answer in refused] == [(401, {"error": "no key"})] * 4
    predicted = server.post("/v2/models/Guarded/infer", json={"inputs": []})
    assert predicted.status_code == 401 and "middleware answered 401" in predicted.text
    inner = server.post("/v2/models/Guarded/generate_stream", json={"signature_name": "POST /v9/run"})
    assert "takes no tensors" in inner.text
    answer = server.post("/v9/who", json={"suffix": "!"}, headers=KEY)
    assert (answer.text, answer.headers["x-guard"]) == ("cook! 0", "passed")


def test_it_sees_the_servers_own_answers(server):
    assert server.get("/v9/readyz").headers["x-guard"] == "passed"
    assert "guarded_request_total" in server.get("/v9/metrics", headers=KEY).text
    query = {"task_id": server.post("/v9/run/submit", headers=KEY).json()["task_id"]}
    assert wait_until(lambda: server.get("/v9/run/get", params=query, headers=KEY)).json() == 1


def test_it_sees_the_index_and_paths_that_nothing_has_and_may_rewrite_them(server):
    assert [server.get(path).status_code for path in ("/", "/v9", "/absent", "/ping")] == [401] * 4
    assert [server.get(path, headers=KEY).status_code for path in ("/", "/v9", "/absent")] == [200, 200, 404]
    assert server.get("/ping", headers=KEY).text == "\n"
    assert server.post("/invocations", headers=KEY).text.startswith("cook")


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/openapi.json", "/v9/who"),
        ("/_infermux/openapi.json?model=Guarded", "/v9/who"),
        ("/_infermux/details?model=Guarded", "/v9/who"),
        ("/_infermux/example?model=Guarded&api=service&signature=hold", "seconds"),
        ("/_infermux/overview", "python"),
        ("/_infermux/models", "python"),
        ("/_infermux/metrics", "Guarded"),
        ("/v2/models/Guarded", "inputs"),
        ("/v2/models/Guarded/config", "backend"),
        ("/v2/models/stats", "Guarded"),
        ("/v1/models/Guarded/metadata", "suffix"),
    ],
)
def test_it_guards_what_the_servers_pages_say_of_the_service(server, path, words):
    assert words in server.get(path, headers=KEY).text
    assert words not in server.get(path).text


def test_it_guards_grpcs_metadata(server):
    with server.grpc_client() as client:
        assert client.get_model_metadata("Guarded", headers=KEY).name == "Guarded"
        with pytest.raises(InferenceServerException, match="the middleware of service 'Guarded'"):
            client.get_model_metadata("Guarded")


def test_it_hides_no_other_model_and_nothing_from_the_metrics_port_or_a_key(start, tmp_path):
    (tmp_path / "other.py").write_text("def other(x: int) -> int:\n    return x\n")
    shutil.copy(Path(__file__).with_name("services") / "guarded.py", tmp_path)
    server = start("serve", "guarded:Guarded", "other:other", cwd=tmp_path)
    assert [model["name"] for model in server.get("/_infermux/overview").json()["models"]] == ["other"]
    assert server.get("/v2/models/other").status_code == 200
    assert 'model="Guarded"' in requests.get(server.metrics_url, timeout=60).text

    (tmp_path / "keys.toml").write_text('[keys.ops]\nsecret = "0123456789abcdef"\nscopes = ["read"]\n')
    server = start("serve", "guarded:Guarded", "--api-keys=keys.toml", cwd=tmp_path)
    assert "/v9/who" in server.get("/openapi.json", headers={"x-api-key": "0123456789abcdef"}).text


def test_requests_above_max_concurrency_are_refused(server):
    options = {"json": {"seconds": 600}, "headers": KEY, "stream": True, "timeout": 60}
    held = [requests.post(server.url + "/v9/hold", **options) for _ in range(2)]
    answer = server.post("/v9/who", headers=KEY)
    assert (answer.status_code, answer.json()) == (429, {"error": "Too many requests"})
    assert server.get("/v9/readyz").status_code == 200
    for stream in held:
        stream.close()
    wait_until(lambda: server.post("/v9/who", headers=KEY).status_code == 200)
