"""Inference in each form that the protocol has."""

import gzip
import json
import string
import struct

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype

from harness.inference import infer, refused, tensors

ROW = np.array([[1, 2, 3, 4]], np.float32)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SAMPLES = {
    "bool": np.array([[True, False]]),
    "object": np.array([[b"", 'caf\u00e9 "\\\n\U0001f600'.encode()]], object),
    **{name: np.array([[np.iinfo(name).min, np.iinfo(name).max]], name) for name in INTEGERS},
    **{
        name: np.array([[0.1, np.finfo(name).max, np.finfo(name).tiny], [np.nan, np.inf, -np.inf]], name)
        for name in ("float16", "float32", "float64")
    },
}
TYPED_FIELDS = {
    **{"bool": "bool", "object": "bytes", "float32": "fp32", "float64": "fp64"},
    **{name: name if "64" in name else name.rstrip(string.digits) for name in INTEGERS},
}


def body(data, shape, datatype="FP32", name="x", **fields):
    return {"inputs": [{"name": name, "shape": shape, "datatype": datatype, "data": data}], **fields}


def post(server, model, request, **options):
    text = request if isinstance(request, bytes) else json.dumps(request)
    return server.post(f"/v2/models/{model}/infer", data=text, **options)


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_datatype_comes_back_unchanged_as_binary(client, name):
    answer = infer(client, name, {"x": SAMPLES[name]})["y"]
    np.testing.assert_array_equal(answer, SAMPLES[name], strict=True)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_datatype_comes_back_unchanged_as_json(server, name):
    sample = SAMPLES[name]
    nested = [[text.decode() for text in row] for row in sample] if name == "object" else sample.tolist()
    flat = [value for row in nested for value in row]
    datatype = np_to_triton_dtype(sample.dtype)
    for data in (nested, flat):
        (output,) = post(server, name, body(data, list(sample.shape), datatype)).json()["outputs"]
        assert (output["datatype"], output["shape"]) == (datatype, list(sample.shape))
        assert json.dumps(output["data"]) == json.dumps(flat)


def test_bfloat16_is_read_from_json_and_written_as_binary(server):
    request = body([1.5, -2], [1, 2], "BF16")
    assert post(server, "bfloat16", request).json()["outputs"][0]["data"] == [1.5, -2]
    binary = post(server, "bfloat16", {**request, "parameters": {"binary_data_output": True}})
    assert binary.content.endswith(b"}\xc0\x3f\x00\xc0")


@pytest.mark.parametrize("name", TYPED_FIELDS)
def test_typed_contents_are_answered_raw(stub, name):
    sample = SAMPLES[name]
    request = service_pb2.ModelInferRequest(model_name=name)
    tensor = request.inputs.add(name="x", datatype=np_to_triton_dtype(sample.dtype), shape=sample.shape)
    getattr(tensor.contents, f"{TYPED_FIELDS[name]}_contents").extend(sample.flatten().tolist())
    answer = tritonclient.grpc.InferResult(stub.ModelInfer(request)).as_numpy("y")
    np.testing.assert_array_equal(answer, sample, strict=True)


def test_large_tensors_cross_whole_in_every_form(server, client):
    large = np.random.default_rng(0).random((3, 100_001), np.float32)
    np.testing.assert_array_equal(infer(client, "float32", {"x": large})["y"], large)
    answer = post(server, "float32", body(large.tolist(), [3, 100_001])).json()
    assert answer["outputs"][0]["data"] == large.flatten().tolist()


def test_an_empty_tensor_is_answered(client):
    assert infer(client, "float32", {"x": np.zeros((2, 0), np.float32)})["y"].size == 0


def test_json_and_binary_mix_in_one_request(server):
    a, b = (tritonclient.http.InferInput(name, [1, 4], "FP32") for name in "ab")
    a.set_data_from_numpy(ROW * 3, binary_data=False)
    b.set_data_from_numpy(ROW)
    wanted = [
        tritonclient.http.InferRequestedOutput(n, binary_data=n == "sum") for n in ("difference", "sum")
    ]
    result = server.http_client().infer("add_sub", [a, b], outputs=wanted)
    assert result.get_output("difference")["data"] == [2, 4, 6, 8]
    assert "data" not in result.get_output("sum")
    assert result.as_numpy("sum").tolist() == [[4, 8, 12, 16]]


def test_only_the_chosen_outputs_come(client):
    assert list(infer(client, "add_sub", {"a": ROW, "b": ROW}, ["difference"])) == ["difference"]


def test_the_version_is_the_latest_unless_one_is_named(client):
    assert infer(client, "add", {"x": ROW})["y"][0, 0] == 3
    assert infer(client, "add", {"x": ROW}, model_version="1")["y"][0, 0] == 2


def test_a_raw_body_is_the_only_input(server):
    raw = {"Inference-Header-Content-Length": "0"}
    answer = post(server, "scores", ROW.tobytes(), headers=raw)
    length = int(answer.headers["Inference-Header-Content-Length"])
    assert json.loads(answer.content[:length])["outputs"][0]["shape"] == [1, 4]
    assert answer.content[length:] == ROW.tobytes()
    assert post(server, "object", b"\xff\x00", headers=raw).content.endswith(
        struct.pack("<I", 2) + b"\xff\x00"
    )
    assert "must only have 1 input" in post(server, "add_sub", ROW.tobytes(), headers=raw).text
    assert "byte size mismatch" in post(server, "scores", ROW.tobytes()[:-1], headers=raw).text


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compression(server, algorithm):
    both = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}
    assert infer(server.http_client(), "add", {"x": ROW}, **both)["y"].tolist() == [[3, 4, 5, 6]]
    zeros = np.zeros((1, 5000), np.float32)
    assert (
        infer(server.grpc_client(), "float32", {"x": zeros}, compression_algorithm=algorithm)["y"].size
        == 5000
    )
    answer = post(server, "add", body([1, 2, 3, 4], [1, 4]), headers={"Accept-Encoding": algorithm})
    assert answer.headers["Content-Encoding"] == algorithm


def test_classification_gives_scores_indexes_and_labels(client, protocol):
    scores = np.array([[0.5, 7, 1, 0], [0, 0, 1, 2]], np.float32)
    wanted = [protocol.InferRequestedOutput("y", class_count=2)]
    classes = client.infer("scores", tensors({"x": scores}, protocol), outputs=wanted).as_numpy("y")
    assert classes.tolist() == [[b"7.000000:1:bee", b"1.000000:2:cat"], [b"2.000000:3", b"1.000000:2:cat"]]


def test_the_model_gets_the_id_its_parameters_and_forwarded_headers(client):
    parameters = {"text": "x", "count": -3, "flag": True, "ratio": 0.5, "signature_name": "mine"}
    options = {"request_id": "r-1", "priority": 1, "headers": {"x-tenant": "acme", "x-other": "no"}}
    text = np.array(["hello"], object)
    told = infer(client, "reporter", {"text": text}, parameters=parameters, **options)["told"]
    assert json.loads(told[0]) == {"id": "r-1", "parameters": {**parameters, "x-tenant": "acme"}}


def test_an_id_is_echoed_or_generated(server):
    request = body([1, 2, 3, 4], [1, 4])
    assert post(server, "add", {**request, "id": 'a"b'}).json()["id"] == 'a"b'
    ids = {post(server, "add", request).json()["id"] for _ in range(5)}
    ids.add(server.grpc_client().infer("add", tensors({"x": ROW})).get_response().id)
    assert len(ids) == 6 and all(ids)


def test_a_body_as_people_and_programs_write_it(server):
    request = body([1, 2, 3, 4], [1, 4], id=None, parameters=None, outputs=None, unknown={"a": [1]})
    request["inputs"][0]["parameters"] = {"content_type": "np", "headers": {}}
    text = json.dumps(request, indent="\t", sort_keys=True).replace("\n", "\r\n")
    bodies = [text.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16")]
    for each in [*bodies, text.replace("FP32", "fp32").encode()]:
        assert post(server, "add", each).json()["outputs"][0]["data"] == [3, 4, 5, 6]
    packed = gzip.compress(text.encode())
    pieces = iter([packed[:10], packed[10:]])
    chunked = server.post("/v2/models/add/infer?x=1", data=pieces, headers={"Content-Encoding": "GZIP"})
    assert chunked.json()["outputs"][0]["data"] == [3, 4, 5, 6]


def test_serve_writes_the_fewest_digits_and_the_drop_in_command_writes_tritons(server, start, kserve_models):
    request = body([0.1, 0, 0, 0], [1, 4], name="a")
    request["inputs"] += body([0, 0, 0, 0], [1, 4], name="b")["inputs"]
    assert "[0.10000000149011612," in post(server, "add_sub", request).text
    assert "[0.1," in post(start("serve", kserve_models), "add_sub", request).text


def test_a_grpc_deadline_ends_the_wait(server):
    text = np.array(["hello"], object)
    with refused("DEADLINE_EXCEEDED", ""):
        infer(server.grpc_client(), "reporter", {"text": text}, parameters={"sleep": 0.5}, client_timeout=0.1)
