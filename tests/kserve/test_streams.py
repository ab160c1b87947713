"""`ModelStreamInfer`, `generate` and `generate_stream`."""

import json

import grpc
import numpy as np
import pytest
from tritonclient.grpc import InferResult, service_pb2, service_pb2_grpc

from harness.inference import infer, refused


def message(model, name, array, request_id="", **parameters):
    datatype = {"float32": "FP32", "int32": "INT32"}[array.dtype.name]
    return service_pb2.ModelInferRequest(
        model_name=model,
        id=request_id,
        inputs=[{"name": name, "datatype": datatype, "shape": array.shape}],
        raw_input_contents=[array.tobytes()],
        parameters={key: {"bool_param": value} for key, value in parameters.items()},
    )


def add(number, model="add"):
    return message(model, "x", np.full((1, 4), number, np.float32), str(number))


def count(number, **parameters):
    return message("counter", "count", np.array([number], np.int32), **parameters)


def is_final(answer):
    return answer.infer_response.parameters["triton_final_response"].bool_param


@pytest.fixture
def stream(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        yield lambda requests, **options: call(iter(requests), timeout=60, **options)


def test_more_requests_than_may_be_in_flight_are_all_answered_in_order(stream):
    slow = service_pb2.ModelInferRequest(model_name="reporter", parameters={"sleep": {"double_param": 0.3}})
    large = np.zeros((1, 1 << 19), np.float32)
    requests = [
        slow,
        *(message("float32", "x", large, f"large {n}") for n in range(140)),
        *map(add, range(300)),
    ]
    answers = [(a.infer_response.id, a.error_message, is_final(a)) for a in stream(requests)]
    assert answers[1:] == [(request.id, "", True) for request in requests[1:]]


def test_a_failed_request_does_not_end_the_stream_unless_asked(stream):
    requests = [add(1), add(2, "nothing"), add(3)]
    first, failed, last = stream(requests)
    assert (failed.infer_response.id, first.error_message) == ("2", "")
    assert "unknown model" in failed.error_message
    assert InferResult(last.infer_response).as_numpy("y").tolist() == [[5] * 4]

    strict = stream(requests, metadata=[("triton_grpc_error", "true")])
    assert next(strict).infer_response.id == "1"
    with pytest.raises(grpc.RpcError) as caught:
        next(strict)
    assert caught.value.code() == grpc.StatusCode.NOT_FOUND


def test_an_empty_final_response_comes_only_on_request(stream):
    assert [is_final(answer) for answer in stream([count(2), count(0)])] == [False, False]
    *numbers, last = stream([count(2, triton_enable_empty_final_response=True)])
    assert [InferResult(answer.infer_response).as_numpy("number").item() for answer in numbers] == [0, 1]
    assert is_final(last) and not last.infer_response.outputs


def test_plain_inference_refuses_a_decoupled_model(client):
    with refused("501" if "http" in client.__module__ else "UNIMPLEMENTED", "decoupled transaction policy"):
        infer(client, "counter", {"count": np.array([1], np.int32)})


def test_generate_takes_inputs_and_parameters_from_a_flat_object(server):
    answer = server.post("/v2/models/add/versions/1/generate", json={"x": [1, 2, 3, 4], "id": "g"})
    assert answer.json() == {"id": "g", "model_name": "add", "model_version": "1", "y": [2, 3, 4, 5]}
    request = {"text": "hello", "stream": False, "parameters": {"temperature": 0.5}}
    told = json.loads(server.post("/v2/models/reporter/generate", json=request).json()["told"])
    assert told["parameters"] == {"stream": False, "temperature": 0.5}
    short = server.post("/v2/models/add/generate", json={"x": [1, 2, 3]})
    assert short.status_code == 400 and "input 'x': 3 elements do not fit" in short.text


def test_generate_wants_exactly_one_answer(server):
    assert server.post("/v2/models/counter/generate", json={"count": 1}).json()["number"] == 0
    for number in (0, 2):
        answer = server.post("/v2/models/counter/generate", json={"count": number})
        assert answer.status_code == 400 and "exactly 1 response" in answer.text


def test_generate_stream_sends_an_event_for_each_answer(server):
    def events(number):
        answer = server.post("/v2/models/counter/generate_stream", json={"count": number})
        assert (answer.status_code, answer.headers["Content-Type"]) == (
            200,
            "text/event-stream; charset=utf-8",
        )
        return [json.loads(event.removeprefix("data: ")) for event in answer.text.split("\n\n")[:-1]]

    assert [event["number"] for event in events(3)] == [0, 1, 2]
    assert events(0) == []
    number, failure = events(-1)
    assert number["number"] == 0 and "out of numbers" in failure["error"]
    refusal = server.post("/v2/models/counter/generate_stream", json={})
    assert refusal.status_code == 400 and "missing required input" in refusal.json()["error"]


def test_a_models_error_that_begins_a_stream_is_an_event_with_an_errors_status(server):
    answer = server.post("/v2/models/reporter/generate_stream", json={"sleep": -1})
    assert (answer.status_code, answer.headers["Content-Type"]) == (500, "text/event-stream; charset=utf-8")
    event, end = answer.text.split("\n\n")
    assert "ValueError" in json.loads(event.removeprefix("data: "))["error"] and not end
