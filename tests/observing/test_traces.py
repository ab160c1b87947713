"""The spans of a request, through each API and each kind of model."""

import json
import queue

import grpc
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from tfserving.client import PredictRequest, tensor

from harness import wait_until
from observing.models import FAIL, PASS_TRACE, SLEEP, add_all, grpc_inputs, infer


@pytest.fixture(scope="module")
def server(module_start, module_repository, collector):
    flags = ["--cache-size=1MB", f"--otlp-endpoint={collector.url}"]
    return module_start("serve", add_all(module_repository), *flags)


def model(name, depth=1):
    return [" " * depth + line for line in (name, " queue", " run")]


def test_a_request_has_spans_for_itself_its_model_its_queue_and_its_run(server, collector, caller):
    answer = infer(server, "add", headers={**caller.headers, "tracestate": "a=1,b=2"})
    assert collector.tree(caller, 4) == ["POST /v2/models/add/infer", *model("add")]
    inner, queued, run, outer = collector.of(caller, 4)
    assert outer.raw.kind == Span.SPAN_KIND_SERVER and outer.raw.trace_state == "a=1,b=2"
    assert outer.attributes == {
        "infermux.request_id": answer.headers["x-request-id"],
        "client.address": "127.0.0.1",
        "http.request.method": "POST",
        "url.path": "/v2/models/add/infer",
        "http.response.status_code": 200,
    }
    assert inner.attributes["infermux.model.version"] == 1
    assert inner.attributes["infermux.inference_id"] == answer.json()["id"]
    moments = [span.raw.start_time_unix_nano for span in (outer, inner, queued, run)]
    moments += [span.raw.end_time_unix_nano for span in (run, inner, outer)]
    assert moments == sorted(moments)
    assert outer.resource["service.name"] == "infermux" and collector.paths == {"/v1/traces"}


def test_grpc_and_tensorflow_servings_api_carry_the_context_too(server, collector, callers):
    kserve, rest, predict = callers(), callers(), callers()
    server.grpc_client().infer("add", grpc_inputs(), headers=kserve.headers)
    server.post("/v1/models/add:predict", json={"instances": [[1, 2, 3, 4]]}, headers=rest.headers)
    request = PredictRequest(model_spec={"name": "add"}, inputs={"x": tensor("FLOAT", [1, 4], float_val=[1])})
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        call(request.SerializeToString(), metadata=[*predict.headers.items()])
    assert collector.tree(kserve, 4) == ["inference.GRPCInferenceService/ModelInfer", *model("add")]
    assert collector.tree(rest, 4) == ["POST /v1/models/add:predict", *model("add")]
    assert collector.tree(predict, 4) == ["tensorflow.serving.PredictionService/Predict", *model("add")]
    assert collector.of(predict, 4)[-1].attributes["rpc.grpc.status_code"] == 0


def test_each_request_of_a_stream_is_under_the_streams_span(server, collector, caller):
    client, answers = server.grpc_client(), queue.Queue()
    client.start_stream(lambda result, error: answers.put(error), headers=caller.headers)
    for _ in range(2):
        client.async_stream_infer("add", grpc_inputs())
        assert answers.get(timeout=30) is None
    client.stop_stream()
    assert collector.tree(caller, 7) == ["inference.GRPCInferenceService/ModelStreamInfer", *model("add") * 2]


def test_spans_follow_an_ensemble_into_python_and_its_calls(server, collector, caller):
    assert infer(server, "ensemble", headers=caller.headers).json()["outputs"][0]["data"] == [20] * 4
    steps = [*model("add", 3), *model("python", 3), *model("add", 5)]
    assert collector.tree(caller, 13) == ["POST /v2/models/ensemble/infer", *model("ensemble"), *steps]


def test_a_python_model_gets_the_context_of_its_run(server, collector, caller, callers):
    answer = infer(server, "python", PASS_TRACE, headers={**caller.headers, "tracestate": "a=1"})
    spans = {span.id: span for span in collector.of(caller, 7)}
    (run,) = (spans[span.parent] for span in spans.values() if span.name == "add")
    context = {"traceparent": f"00-{caller.trace}-{run.id}-01", "tracestate": "a=1"}
    assert (run.name, json.loads(answer.json()["parameters"]["context"])) == ("run", context)
    assert infer(server, "python", headers=callers("00").headers).json()["parameters"]["context"] == "none"


def test_failures_cache_hits_and_clients_that_leave_are_told_apart(server, collector, callers):
    failed, refused, unknown, hit, left = (callers() for _ in range(5))
    assert infer(server, "python", FAIL, headers=failed.headers).status_code == 500
    errors = {
        span.name for span in collector.of(failed, 4) if span.raw.status.code == Status.STATUS_CODE_ERROR
    }
    assert errors == {"POST /v2/models/python/infer", "python", "run"}

    server.post("/v2/models/add/infer", json={"inputs": []}, headers=refused.headers)
    inner, outer = collector.of(refused, 2)
    assert inner.raw.status.message and outer.raw.status.code == Status.STATUS_CODE_UNSET

    infer(server, "nothing", headers=unknown.headers)
    assert collector.tree(unknown, 1) == ["POST"]

    infer(server, "cached")
    infer(server, "cached", headers=hit.headers)
    assert collector.of(hit, 2)[0].attributes["infermux.cache_hit"] is True

    with pytest.raises(OSError, match="timed out"):
        infer(server, "python", SLEEP, 1, headers=left.headers, timeout=0.3)
    assert collector.of(left, 1)[0].attributes["http.response.status_code"] == 499


def test_probes_and_unsampled_callers_leave_no_spans_and_a_bad_context_starts_a_trace(
    server, collector, callers
):
    probe, unsampled = callers(), callers("00")
    server.get("/v2/health/ready", headers=probe.headers)
    server.get("/metrics", headers=probe.headers)
    server.grpc_client().is_server_ready(headers=probe.headers)
    infer(server, "add", headers=unsampled.headers)
    assert infer(server, "add", headers={"traceparent": "00-junk", "x-request-id": "fresh"}).ok
    (root,) = wait_until(
        lambda: [span for span in collector.spans if span.attributes.get("infermux.request_id") == "fresh"]
    )
    assert root.parent == ""
    assert not {probe.trace, unsampled.trace} & {span.trace for span in collector.spans}
