"""Middleware guards every way in, and `max_concurrency` every route but the probes."""

import pytest
import requests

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


def test_requests_above_max_concurrency_are_refused(server):
    options = {"json": {"seconds": 600}, "headers": KEY, "stream": True, "timeout": 60}
    held = [requests.post(server.url + "/v9/hold", **options) for _ in range(2)]
    answer = server.post("/v9/who", headers=KEY)
    assert (answer.status_code, answer.json()) == (429, {"error": "Too many requests"})
    assert server.get("/v9/readyz").status_code == 200
    for stream in held:
        stream.close()
    wait_until(lambda: server.post("/v9/who", headers=KEY).status_code == 200)
