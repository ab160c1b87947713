"""The REST API, against what TensorFlow itself computes."""

import gzip
import json
import math

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tfserving.exports import DTYPES, PETS, ROWS


def call(server, path, **body):
    answer = server.post(f"/v1/models/{path}", data=json.dumps(body))
    assert answer.status_code == 200, answer.text
    assert answer.headers["Content-Type"] == "application/json"
    return answer.json()


@pytest.mark.parametrize("path", ["keras", "keras/versions/001", "keras/labels/stable"])
def test_a_keras_export_gives_tensorflows_own_results(server, expected, path):
    predictions = call(server, f"{path}:predict", instances=ROWS)["predictions"]
    np.testing.assert_array_equal(np.float32(predictions), np.float32(expected["keras"]))


def test_an_image_model_takes_and_gives_base64(server, expected):
    image = expected["image"]
    (row,) = call(server, "image:predict", instances=[{"b64": image["jpeg"]}])["predictions"]
    assert row["corner_bytes"] == {"b64": image["corner"]}
    np.testing.assert_array_equal(np.float32(row["colour"]), np.float32(image["colour"]))


def test_classify_uses_the_vocabulary_in_the_assets(server, expected):
    answer = call(server, "pets:classify", examples=PETS)
    assert list(answer) == ["results"]
    assert [[label for label, _ in row] for row in answer["results"]] == [["large", "small"]] * 2
    scores = [[score for _, score in row] for row in answer["results"]]
    np.testing.assert_array_equal(np.float32(scores), np.float32(expected["pets"]["scores"]))


def test_an_examples_own_feature_wins_over_the_context(server, expected):
    examples = [{"weight": [4.5]}, {"word": {"b64": "emVicmE="}, "weight": 300.0}]
    answer = call(server, "pets:regress", examples=examples, context={"word": "cat"}, signature_name="size")
    np.testing.assert_array_equal(np.float32(answer["results"]), np.float32(expected["pets"]["sizes"]))


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_each_datatype_comes_back_unchanged(server, dtype):
    # The signature is named after the data, whose type it decides.
    assert call(server, "types:predict", inputs=DTYPES[dtype], signature_name=dtype) == {
        "outputs": DTYPES[dtype]
    }


def test_floats_are_spelled_as_tensorflow_serving_spells_them(server):
    body = '{"signature_name": "float32", "inputs": [7, 0.1, 0.3333333333, 4e6, NaN, Infinity, -Inf, 1e60]}'
    text = server.post("/v1/models/types:predict", data=body).text
    assert text == '{"outputs":[7.0,0.1,0.333333343,4e+06,NaN,Infinity,-Infinity,Infinity]}'
    assert math.isnan(json.loads(text)["outputs"][4])


@pytest.mark.parametrize(
    ("signature", "body", "answer"),
    [
        ("", {"instances": [{"a": 3, "b": 1}]}, {"predictions": [{"sum": 4, "difference": 2}]}),
        ("", {"inputs": {"a": [3, 5], "b": [1], "c": 0}}, {"outputs": {"sum": [4, 6], "difference": [2, 4]}}),
        ("total", {"inputs": [1, 2]}, {"outputs": 3}),
        ("positive", {"instances": [-1, 2, -3]}, {"predictions": [2]}),
        ("positive", {"instances": [-1]}, {"predictions": []}),
        ("positive", {"inputs": []}, {"outputs": []}),
        ("uneven", {"inputs": {"x": [1, 2]}}, {"outputs": {"all": [1, 2], "first": [1]}}),
        ("pinned", {"inputs": [1, 2, 3, 4, 5, 6]}, {"outputs": [[1, 2, 3], [4, 5, 6]]}),
        ("seen", {"instances": [[], []]}, {"predictions": [{"rows": 2, "x": []}] * 2}),
        ("offset", {"instances": [1]}, {"predictions": [101]}),
    ],
)
def test_rows_and_columns(server, signature, body, answer):
    assert call(server, "shapes:predict", signature_name=signature, **body) == answer


def test_bytes_that_are_not_text_come_back_as_base64(server):
    answer = call(
        server, "types:predict", signature_name="string", instances=[{"b64": "/wA"}, {"b64": "aGk="}]
    )
    assert answer == {"predictions": [{"b64": "/wA="}, "hi"]}


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (
            gzip.compress(b'{"signature_name": "total", "inputs": [1, 2]}', mtime=0),
            {"Content-Encoding": "gzip"},
        ),
        (b'\xef\xbb\xbf{"signature_name": "total",\r\n"inputs": [1, 2]} trailing', {}),
        (
            b'{"inputs": [1, 2], "inputs": [9], "x": {}, "signature_name": "total", "signature_name": "x"}',
            {},
        ),
        ('{"signature_name": "total", "inputs": [1, 2]}'.encode("utf-16"), {}),
    ],
)
def test_other_spellings_of_one_body(server, body, headers):
    assert server.post("/v1/models/shapes:predict?trace=1", data=body, headers=headers).json() == {
        "outputs": 3
    }


@pytest.mark.parametrize("path", ["keras", "keras/versions/1", "keras/labels/stable"])
def test_status_and_metadata(server, path):
    status = server.get(f"/v1/models/{path}")
    ok = {"error_code": "OK", "error_message": ""}
    assert status.json() == {"model_version_status": [{"version": "1", "state": "AVAILABLE", "status": ok}]}
    assert '"state": "AVAILABLE"' in status.text
    metadata = server.get(f"/v1/models/{path}/metadata").json()
    assert metadata["model_spec"] == {"name": "keras", "signature_name": "", "version": "1"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert {"serving_default", "__saved_model_init_op"} <= set(signatures)
    features = signatures["serving_default"]["inputs"]["features"]
    assert [dim["size"] for dim in features["tensor_shape"]["dim"]] == ["-1", "4"]


def test_an_onnx_model_answers_predict_status_and_metadata(server):
    answer = call(server, "onnx:predict", instances=[{"a": [1, 2, 3, 4], "b": [1, 1, 1, 1]}])
    assert answer == {"predictions": [{"sum": [2, 3, 4, 5], "difference": [0, 1, 2, 3]}]}
    assert server.get("/v1/models/onnx").json()["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = server.get("/v1/models/onnx/metadata").json()["metadata"]["signature_def"]["signature_def"]
    assert signatures["serving_default"]["inputs"]["a"]["dtype"] == "DT_FLOAT"


def test_a_python_model_answers_predict(server):
    assert call(server, "python:predict", instances=["a", "b"]) == {"predictions": ["A", "B"]}


def test_a_saved_model_answers_kserve(server, expected):
    inputs = [{"name": "features", "datatype": "FP32", "shape": [2, 4], "data": ROWS}]
    (output,) = server.post("/v2/models/keras/infer", json={"inputs": inputs}).json()["outputs"]
    np.testing.assert_array_equal(np.float32(output["data"]), np.float32(expected["keras"]).ravel())
    assert server.get("/v2/models/keras").json()["platform"] == "tensorflow_savedmodel"


def test_the_prometheus_page_has_tensorflow_servings_names(server):
    def value(name, **labels):
        families = text_string_to_metric_families(server.get("/monitoring/prometheus/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        wanted = (f":tensorflow:{name}", f":tensorflow:{name}_total")
        return sum(s.value for s in samples if s.name in wanted and labels.items() <= s.labels.items())

    latency = {"model_name": "keras", "API": "predict", "entrypoint": "REST", "le": "1.47476e+09"}
    before = value("serving:request_latency_bucket", **latency)
    call(server, "keras:predict", instances=ROWS)
    server.post("/v1/models/a%22b%0A:predict", data="{}")
    assert value("serving:request_latency_bucket", **latency) == before + 1
    assert value("serving:request_count", model_name="", status="NOT_FOUND") >= 1
    assert value("serving:runtime_latency_count", model_name="keras", API="Predict", runtime="TF1") >= 1
    assert value("cc:saved_model:load_attempt_count", model_path="keras/1", status="success") == 1


def test_cors_is_off_until_asked_for(server):
    preflight = server.session.options(server.url + "/v1/models/keras", headers={"Origin": "https://a.test"})
    assert preflight.status_code == 403
    assert "Access-Control-Allow-Origin" not in preflight.headers
    assert server.session.options(server.url + "/v1/models/keras").status_code == 400
