"""Deleted models' names leave every listing and metric, except where a peer keeps them."""

import shutil

from harness import wait_until
from harness.graphs import add_constant
from harness.traffic import QUICK, amount, ready, rows, wait_for_amount

ENGINE = "--onnx-engine=embedded"


def listings(server):
    pages = (
        "/metrics",
        "/monitoring/prometheus/metrics",
        "/_infermux/models",
        "/v2/models/stats",
        "/openapi.json",
    )
    answers = [*map(server.get, pages), server.post("/v2/repository/index")]
    assert all(answer.ok for answer in answers)
    return "".join(answer.text for answer in answers)


def test_a_deleted_model_leaves_no_trace_and_may_return(start, repository):
    repository.add("anchor", add_constant(0))
    folders = [repository.add("tenant", add_constant(1)), repository.add("tenant_broken", b"junk")]
    server = start("serve", repository, *QUICK)
    assert amount(server, "tenant") == 1
    assert server.post("/v1/models/tenant:predict", json={"instances": [[0, 0, 0, 0]]}).ok
    assert server.post("/v2/models/tenant/infer", json={}).status_code == 400
    for folder in folders:
        shutil.rmtree(folder)
    wait_until(lambda: "tenant" not in listings(server))
    repository.add("tenant", add_constant(2))
    wait_for_amount(server, "tenant", 2)


def test_under_explicit_control_a_model_is_forgotten_once_unloaded_and_deleted(start, repository):
    folder = repository.add("tenant", add_constant(1))
    server = start("serve", repository, "--model-control-mode=explicit", "--load-model=tenant", ENGINE)
    shutil.rmtree(folder)
    assert (rows(server, "tenant")[1]["state"], amount(server, "tenant")) == ("ready", 1)
    server.http_client().unload_model("tenant")
    wait_until(lambda: "tenant" not in listings(server))
    (status,) = server.get("/v1/models/tenant").json()["model_version_status"]
    assert status["state"] == "END"


def test_tritons_index_keeps_the_last_256(start, repository):
    model = add_constant(1).SerializeToString()
    repository.add("anchor", model)
    folders = [repository.add(f"tenant{index}", model) for index in range(260)]
    polling = ("--model-control-mode=poll", "--repository-poll-secs=0.05")
    server = start("tritonserver", "--model-repository", repository, *polling, ENGINE)
    for folder in folders:
        folder.rename(folder.with_name(f".{folder.name}"))
    wait_until(lambda: ready(server) == {"anchor"})
    reasons = [None] + ["unloaded"] * 256
    wait_until(lambda: [row.get("reason") for row in server.post("/v2/repository/index").json()] == reasons)
