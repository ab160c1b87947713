"""BentoML's settings for tracing and the access log, and a service's own spans."""

from pathlib import Path

import pytest

from harness.graphs import add_constant


@pytest.fixture(scope="module")
def options(collector, tmp_path_factory):
    env = {"COLLECTOR": collector.url, "BENTOML_HOME": tmp_path_factory.mktemp("home")}
    return {"cwd": Path(__file__).parent, "env": {**env, "BENTOML_DO_NOT_TRACK": "true"}}


@pytest.fixture(scope="module")
def server(module_start, options):
    return module_start("bentoml", "serve", "traced_service:Traced", **options)


def test_the_tracing_setting_is_acted_on_and_own_spans_nest(server, collector, caller):
    assert server.post("/plain", json={"number": 1}, headers=caller.headers).json() == 1
    assert collector.tree(caller, 5) == ["POST /plain", " Traced", "  queue", "  run", "   own"]
    assert collector.of(caller, 5)[-1].resource["service.name"] == "Traced"
    assert collector.headers["team"] == "search"
    assert "`tracing.max_tag_value_length` has no effect" in server.log


def test_a_request_that_the_server_does_not_trace_has_its_callers_context(server, collector, callers):
    excluded, later = callers(), callers()
    assert server.post("/context", json={}, headers=excluded.headers).text == excluded.trace
    assert server.post("/context", json={}).text == "0" * 32
    server.post("/plain", json={"number": 1}, headers=later.headers)
    collector.of(later, 5)
    assert excluded.trace not in {span.trace for span in collector.spans}


def test_the_access_log_setting_is_acted_on_and_a_traceback_names_its_request(server):
    server.post("/context", json={}, headers={"x-request-id": "skipped"})
    assert server.post("/plain", json={"number": 0}, headers={"x-request-id": "failed"}).status_code == 500
    server.wait_for_log('request_id="failed"')
    server.wait_for_log("the API 'plain' failed request_id=failed")
    (line,) = (line for line in server.log.splitlines() if 'request_id="failed"' in line)
    assert "status=500" in line and "request_bytes=13" in line and "request_type" not in line
    assert "skipped" not in server.log


def test_a_call_to_a_model_is_under_the_span_that_is_open(start, repository, options, collector, callers):
    repository.add("add", add_constant(10))
    server = start(
        "serve", "traced_service:Traced", repository, f"--otlp-endpoint={collector.url}", **options
    )
    own, tensors = callers(), callers()
    assert server.post("/relay", json={"number": 1}, headers=own.headers).json() == [[11] * 4]
    inside = [" Traced", "  queue", "  run", "   own", "    add", "     queue", "     run"]
    assert collector.tree(own, 8) == ["POST /relay", *inside]
    body = {"signature_name": "relay", "inputs": {"number": 1}}
    assert server.post("/v1/models/Traced:predict", json=body, headers=tensors.headers).ok
    assert collector.tree(tensors, 8) == ["POST /v1/models/Traced:predict", *inside]
