"""Each bad request is refused with its cause, and the next one is answered."""

import gzip
import json
import struct

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness.inference import infer, refused

GOOD = {"name": "x", "shape": [1, 4], "datatype": "FP32", "data": [1, 2, 3, 4]}
LENGTH = "Inference-Header-Content-Length"
LIMIT = 8 << 20


def changed(**fields):
    return {"inputs": [{**GOOD, **fields}]}


def binary(size, **fields):
    return changed(data=None, parameters={"binary_data_size": size}, **fields)


@pytest.fixture(autouse=True)
def the_next_request_succeeds(server):
    yield
    assert server.post("/v2/models/add/infer", json=changed()).json()["outputs"][0]["data"] == [3, 4, 5, 6]


def error_of(answer, status=400):
    assert (answer.status_code, answer.headers["Content-Type"]) == (status, "application/json"), answer.text
    return answer.json()["error"]


@pytest.mark.parametrize(
    ("model", "request_", "fragments"),
    [
        ("add", b"", ["failed to parse the request JSON buffer", "end of the text"]),
        ("add", b'{"inputs": [\n{"name": "x",]}', ["input 'x'", "line 2, column 14"]),
        ("add", json.dumps(changed()).encode() + b"x", ["expected the end of the text"]),
        ("add", b'{"inputs": [{"name": "x", "data": ' + b"[" * 100_000, ["input 'x'", "more than 100 deep"]),
        ("add", b'{"more": ' + b'{"a":' * 100_000, ["more than 100 deep"]),
        ("add", [], ["expected an object"]),
        ("add", {"instances": []}, ["'inputs'", "missing"]),
        ("add", {**changed(), "id": 7}, ["'id'", "expected a string but found `7`"]),
        ("add", {"inputs": [GOOD, GOOD]}, ["'x'", "already exists"]),
        ("add", {"inputs": []}, ["missing required input", "x"]),
        ("add", changed(name="z"), ["unexpected inference input", "'z'"]),
        ("add", changed(name=None), ["'name'", "missing"]),
        ("add", {**changed(), "outputs": [{"name": "z"}]}, ["unexpected inference output", "'z'"]),
        ("add", {**changed(), "outputs": [{"name": "y"}] * 2}, ["output 'y' already exists in request"]),
        ("add", changed(shape=[4, 2**60]), ["input 'x'", "byte size overflow"]),
        ("add", changed(datatype="INT32"), ["'x'", "'INT32'", "'FP32'"]),
        ("add", changed(datatype="FLOAT"), ["input 'x'", "invalid datatype 'FLOAT'", "FP32"]),
        ("add", changed(shape=[4]), ["'x'", "Expected [-1,4], got [4]"]),
        ("add", changed(shape=[-1, 4]), ["input 'x'", "cannot be -1"]),
        ("add", changed(shape=[1.5]), ["input 'x'", "whole number", "1.5"]),
        ("add", changed(shape=[1] * 33), ["input 'x'", "at most 32"]),
        ("add", changed(shape=[2**40, 2**40]), ["input 'x'", "overflows"]),
        ("add", changed(shape=[2**40, 4]), ["input 'x'", "but 4 came"]),
        ("add", changed(data=[1, 2, 3]), ["input 'x'", "holds 4 elements, but 3 came"]),
        ("add", changed(data=[1, 2, "3", 4]), ["input 'x'", "FP32", '`"3"`']),
        ("add", changed(data=1), ["input 'x'", "expected a list"]),
        ("add", changed(data=None), ["input 'x'", "must set only one of"]),
        ("add", changed(parameters={"binary_data_size": 16}), ["input 'x'", "must set only one of"]),
        ("add", {**changed(), "parameters": {"a": {}}}, ["'a'", "a string, a number or a bool"]),
        ("add", {**changed(), "parameters": {"triton_x": 1}}, ["reserved", "triton_x"]),
        ("add", {**changed(), "parameters": {"priority": -1}}, ["'priority'", "-1"]),
        ("add", {**changed(), "parameters": {"sequence_id": 1.5}}, ["'sequence_id'", "1.5"]),
        ("add", {**changed(), "outputs": [{"name": "y"}] * 20_000}, ["at most 16384 outputs"]),
        (
            "uint8",
            changed(datatype="UINT8", data=[1, 2, 300, 4]),
            ["input 'x'", "`300` is out of range for UINT8"],
        ),
        ("int32", changed(datatype="INT32", data=[1, 2, 3.5, 4]), ["input 'x'", "INT32", "3.5"]),
        ("scores", changed(shape=[9, 4], data=[0] * 36), ["batch-size must be <= 8"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) and value else "",
)
def test_json(server, model, request_, fragments):
    text = request_ if isinstance(request_, bytes) else json.dumps(request_)
    message = error_of(server.post(f"/v2/models/{model}/infer", data=text))
    assert all(fragment in message for fragment in fragments), message


@pytest.mark.parametrize(
    ("model", "head", "tail", "fragment"),
    [
        ("add", binary(16), bytes(15), "input 'x': 'binary_data_size' is 16, but only 15"),
        ("add", binary(2**63), bytes(16), "but only 16"),
        ("add", binary(12), bytes(12), "input 'x': input byte size mismatch"),
        ("add", binary(16), bytes(17), "unexpected additional input data"),
        ("bool", binary(4, datatype="BOOL"), b"\0\1\2\0", "0 or 1, but 2 came"),
        ("object", binary(5, datatype="BYTES", shape=[1, 1]), struct.pack("<I", 2**31) + b"a", "cut short"),
        ("object", binary(5, datatype="BYTES", shape=[1, 1]), struct.pack("<I", 1) + b"\xff", "binary_data"),
    ],
)
def test_binary(server, model, head, tail, fragment):
    text = json.dumps(head).encode()
    answer = server.post(f"/v2/models/{model}/infer", data=text + tail, headers={LENGTH: str(len(text))})
    assert fragment in error_of(answer)


@pytest.mark.parametrize("length", ["-1", "x", "9999"])
def test_a_wrong_json_length(server, length):
    assert LENGTH in error_of(server.post("/v2/models/add/infer", json=changed(), headers={LENGTH: length}))


def test_sizes_and_encodings(server):
    def send(data, encoding="identity"):
        return server.post("/v2/models/add/infer", data=data, headers={"Content-Encoding": encoding})

    largest = json.dumps(changed()).encode().ljust(LIMIT)
    assert send(largest).ok and send(gzip.compress(largest), "gzip").ok
    assert f"{LIMIT + 1} bytes exceeds the maximum allowed input size" in error_of(send(largest + b" "))
    assert f"{LIMIT} bytes. Use --http-max-input-size" in error_of(send(iter([largest, largest])))
    assert "inflated" in error_of(send(gzip.compress(largest + b" "), "gzip"))
    assert "not valid gzip" in error_of(send(gzip.compress(largest)[:-20], "gzip"))
    assert "Unsupported compression type" in error_of(send(b"x", "br"), 501)


def test_the_index_takes_only_a_bool_for_ready(server):
    for value in ([True], "true"):
        assert "expected a boolean" in error_of(server.post("/v2/repository/index", json={"ready": value}))


@pytest.mark.parametrize("verb", ["generate", "generate_stream"])
@pytest.mark.parametrize(
    ("request_", "fragment"),
    [
        ({"text": 1}, "non-string as string"),
        ({"txet": ["a"]}, "parameter 'txet' has invalid type"),
        ({"parameters": {"a": {}}}, "'parameters': parameter 'a' has invalid type"),
        ({"parameters": 1}, "Expected JSON object"),
    ],
)
def test_a_bad_request_to_generate(server, verb, request_, fragment):
    assert fragment in error_of(server.post(f"/v2/models/reporter/{verb}", json=request_))


def test_a_header_with_a_reserved_name_is_not_forwarded(start, kserve_models, connect):
    patterns = [f"--{kind}-header-forward-pattern=.*" for kind in ("http", "grpc")]
    inputs = {"x": np.zeros((1, 4), np.float32)}
    with connect(start("tritonserver", f"--model-repository={kserve_models}", *patterns)) as client:
        for name in ("sequence_id", "priority", "triton_final_response"):
            with refused("", f"Header '{name}' is reserved"):
                infer(client, "add", inputs, headers={name: "1"})
        assert infer(client, "add", inputs, headers={"priority": "u=1, i", "triton_grpc_error": "true"})


def test_unknown_models_paths_and_methods(server, client):
    for model, version in [("nothing", ""), ("add", "9")]:
        with refused("404" if "http" in client.__module__ else "NOT_FOUND", "Request for unknown model"):
            infer(client, model, {"x": np.zeros((1, 4), np.float32)}, model_version=version)
    for path in ["/v2/", "/v2/models", "/v2/models/add/", "/v2/models/add/versions/latest"]:
        assert error_of(server.get(path), 404) == "Not Found"
    assert server.get("/v2/models/add/infer").headers["Allow"] == "POST"
    assert error_of(server.post("/v2/health/live"), 405)


@pytest.mark.parametrize(
    ("tensor", "fields", "fragment"),
    [
        ({}, {"raw_input_contents": [bytes(15)]}, "input 'x': input byte size mismatch"),
        ({}, {"raw_input_contents": [bytes(16)] * 2}, "1 more entries"),
        ({}, {"raw_input_contents": [b""] * 20_000}, "at most 16384"),
        ({}, {}, "holds 4 elements, but 0 came"),
        (
            {"contents": {"fp32_contents": [1] * 4}},
            {"raw_input_contents": [bytes(16)]},
            "must not be specified when using raw_input_contents for 'x' for model 'add'",
        ),
        ({"contents": {"int_contents": [1] * 4}}, {}, "FP32 belongs in fp32_contents"),
        ({"datatype": "INT8", "contents": {"int_contents": [200] * 4}}, {}, "200 is out of range for INT8"),
        ({"shape": [2**62, 8]}, {"raw_input_contents": [b""]}, "overflows"),
        ({"shape": [-1, 4]}, {"raw_input_contents": [b""]}, "cannot be -1"),
        ({}, {"model_version": "latest"}, "get model version from specified version string 'latest'"),
        ({}, {"model_version": "-2"}, "invalid model version specified '-2'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_grpc(server, tensor, fields, fragment):
    inputs = [{"name": "x", "datatype": "FP32", "shape": [1, 4], **tensor}]
    request = service_pb2.ModelInferRequest(model_name="add", inputs=inputs, **fields)
    with grpc.insecure_channel(server.grpc_address) as channel, pytest.raises(grpc.RpcError) as caught:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert fragment in caught.value.details()


@pytest.mark.parametrize(
    ("method", "code"), [("ModelInfer", "INVALID_ARGUMENT"), ("ModelTrain", "UNIMPLEMENTED")]
)
def test_bytes_that_are_no_message(server, method, code):
    with grpc.insecure_channel(server.grpc_address) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(b"\x0a\xff")
    assert caught.value.code().name == code
