"""The contracts in SageMaker's developer guide: "Use Your Own Inference Code with Hosting Services", and
"Custom Containers Contract for Multi-Model Endpoints"."""

import gzip
import json
import threading

import numpy as np
import pytest
import tritonclient.http
from platforms import sdks
from security import keys
from security.keys import bearer

from deploy.pod import CONTAINERFILE
from harness import Repository, free_ports, run, wait_until
from harness.configs import TENSORS, ensemble
from harness.graphs import add_constant
from harness.server import HOST
from harness.traffic import BODY

PORT = "SAGEMAKER_BIND_TO_PORT"
ON = ("--allow-sagemaker", "--onnx-engine=embedded")
BINARY = "application/vnd.sagemaker-triton.binary+json;json-header-size="
CSV = {"Content-Type": "text/csv"}
#: The first row could pass for pandas' heading, and a lone one for a number with a decimal comma.
ROWS = [[0, 1, 2], [7, 5, 3]]

ECHO = """
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        texts = (pb.get_input_tensor_by_name(each, "text_input").as_numpy() for each in requests)
        return [pb.InferenceResponse([pb.Tensor("text_output", text)]) for text in texts]
"""
ECHO_CONFIG = """
input { name: "text_input" data_type: TYPE_STRING dims: [1] }
output { name: "text_output" data_type: TYPE_STRING dims: [1] }
"""

WITH_SERIALIZERS = """
import json, sys
import boto3, botocore.config, numpy, pandas
from sagemaker.core import deserializers, serializers

url, rows = sys.argv[1], json.loads(sys.argv[2])
client = boto3.client(
    "sagemaker-runtime", endpoint_url=url, region_name="us-east-1", aws_access_key_id="a",
    aws_secret_access_key="b", config=botocore.config.Config(proxies={}),
)
# All that the service does to such a request is to change its path.
client.meta.events.register("before-send", lambda request, **_: setattr(request, "url", url + "/invocations"))

def predict(data, serializer, deserializer):
    answer = client.invoke_endpoint(
        EndpointName="e", Body=serializer.serialize(data), ContentType=serializer.CONTENT_TYPE,
        Accept=", ".join(deserializer.ACCEPT), CustomAttributes="ignored",
    )
    return deserializer.deserialize(answer["Body"], answer["ContentType"])

print(json.dumps([
    predict(numpy.array(rows), serializers.CSVSerializer(), deserializers.CSVDeserializer()),
    predict(pandas.DataFrame(rows), serializers.CSVSerializer(), deserializers.JSONDeserializer()),
    predict(numpy.array(rows), serializers.JSONSerializer(), deserializers.JSONDeserializer()),
    predict({"instances": rows}, serializers.JSONSerializer(), deserializers.JSONDeserializer()),
    predict(rows, serializers.JSONLinesSerializer(), deserializers.JSONDeserializer()),
]))
"""


def added(server, path="/invocations", **options):
    answer = server.post(path, json=BODY, **options)
    assert answer.status_code == 200, answer.text
    return answer.json()["outputs"][0]["data"][0]


@pytest.fixture(scope="module")
def trees(module_start, booster, tmp_path_factory):
    path = tmp_path_factory.mktemp("trees") / "price.txt"
    booster.save_model(path)
    return module_start("serve", path, *ON)


@pytest.fixture(scope="module")
def tensors(module_start, module_repository):
    module_repository.add("three", add_constant(3))
    module_repository.add("four", add_constant(4))
    return module_start("serve", module_repository, "--default-model=three", *ON)


@pytest.mark.parametrize("port_variable", [PORT, "INFERMUX_SAGEMAKER_PORT"], ids=["its port", "no variable"])
def test_the_image_starts_with_the_lone_argument_serve(image, booster, tmp_path, port_variable):
    (tmp_path / "model").mkdir()
    booster.save_model(tmp_path / "model" / "model.txt")
    server = image(["serve"], port_variable, {}, {"/opt/ml/model": tmp_path / "model"})
    server.wait_for("/ping")
    assert server.get("/ping").content == b""
    answer = server.post("/invocations", data="7,5,3", headers=CSV)
    assert float(answer.text) == pytest.approx(booster.predict([[7, 5, 3]])[0])
    assert server.log.count("listening") == 1


def test_the_image_declares_what_it_can_do():
    for capability in ("multi-models", "accept-bind-to-port"):
        assert f"com.amazonaws.sagemaker.capabilities.{capability}=true" in CONTAINERFILE


def test_a_variable_does_not_choose_the_address(image, repository):
    repository.add("m", add_constant(3))
    for variables in ({}, {"SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "m"}):
        server = image(
            ["serve"], PORT, {"INFERMUX_HOST": "", **variables}, {"/opt/ml/model": repository.path}
        )
        server.wait_for("/ping")
        assert f"{HOST}:{server.http_port}" in server.log and "0.0.0.0" not in server.log


def test_the_sdks_serializers_and_boto3(trees, booster, tmp_path):
    as_csv, *as_json = sdks.run(WITH_SERIALIZERS, tmp_path, trees.url, json.dumps(ROWS))
    for values in (as_csv, *(answer["predictions"] for answer in as_json)):
        np.testing.assert_allclose(np.array(values, float).ravel(), booster.predict(ROWS), rtol=1e-5)


def test_csv_has_no_heading_unless_one_is_asked_for(trees, booster):
    answer = trees.post("/invocations", data="0,1,2\r\n7,5,3\r\n", headers=CSV)
    assert answer.headers["Content-Type"].startswith("text/csv")
    np.testing.assert_allclose([float(line) for line in answer.text.splitlines()], booster.predict(ROWS))
    headed = dict.fromkeys(["Content-Type", "Accept"], "text/csv; header=present")
    body = "Column_0,Column_1,Column_2\n0,1,2\n7,5,3"
    assert trees.post("/invocations", data=body, headers=headed).text == "prediction\n" + answer.text
    assert trees.post("/invocations", data=body, headers=CSV).status_code == 400


def test_each_shape_of_json_is_answered_in_kind(tensors, trees, booster):
    assert added(tensors) == added(tensors, headers={"Content-Type": "application/octet-stream"}) == 3
    assert added(tensors, "/invocations?model=four") == 3
    for body in ({"instances": [[1] * 4]}, [[1] * 4]):
        assert tensors.post("/invocations", json=body).json() == {"predictions": [[4] * 4]}
    assert tensors.post("/invocations", json={"inputs": {"x": [[1] * 4]}}).json() == {"outputs": [[4] * 4]}
    packed = gzip.compress(json.dumps(BODY).encode())
    assert tensors.post("/invocations", data=packed, headers={"Content-Encoding": "gzip"}).json()["outputs"]
    split = {"columns": booster.feature_name(), "data": ROWS}
    answer = trees.post("/invocations", json={"dataframe_split": split}).json()
    np.testing.assert_allclose(np.ravel(answer["predictions"]), booster.predict(ROWS))


def test_binary_tensors_have_their_length_in_the_content_type(tensors):
    client, x = tritonclient.http.InferenceServerClient, tritonclient.http.InferInput("x", [1, 4], "FP32")
    body, length = client.generate_request_body([x.set_data_from_numpy(np.ones((1, 4), "f4"))])
    answer = tensors.post("/invocations", data=body, headers={"Content-Type": f"{BINARY}{length}"})
    length = int(answer.headers["Content-Type"].removeprefix(BINARY))
    assert client.parse_response_body(answer.content, header_length=length).as_numpy("y").tolist() == [
        [4] * 4
    ]
    for wrong in ("x", "-1", "9999"):
        refusal = tensors.post("/invocations", data=body, headers={"Content-Type": BINARY + wrong})
        assert refusal.status_code == 400


def test_what_cannot_be_read_is_refused_by_name(tensors):
    refusal = tensors.post("/invocations", data=b"\x93NUMPY", headers={"Content-Type": "application/x-npy"})
    assert refusal.status_code == 400 and "application/x-npy" in refusal.json()["error"]
    for body in (b"", b"{", b"[[1,", b'{"inputs": []}', b"{}"):
        assert tensors.post("/invocations", data=body).status_code == 400
    assert tensors.get("/invocations").status_code == 405
    assert "/models/{model}/invoke" in tensors.get("/openapi.json").json()["paths"]


def test_a_text_model_takes_the_bodies_of_tei_and_openai(start):
    server = start("serve", "hf://sentence-transformers/all-MiniLM-L6-v2", "--allow-sagemaker")
    vectors = server.post("/embed", json={"inputs": "a cat"}).json()
    assert server.post("/invocations", json={"inputs": "a cat"}).json() == vectors
    answer = server.post("/invocations", json={"model": "another", "input": "a cat"}).json()
    assert answer["data"][0]["embedding"] == vectors[0]


def test_it_does_not_look_healthy_without_a_model_to_answer(start, repository):
    repository.add("good", add_constant(1))
    repository.add("broken", b"no model")
    flags = [f"--host={HOST}", "--sagemaker-port=0", *ON]
    for more, words in (((), "none is the default"), (("--default-model=god",), "broken, good")):
        done = run("serve", repository, *flags, *more)
        assert done.returncode == 1 and words in done.stderr
    assert start("serve", repository, "--default-model=broken", *ON).get("/ping").status_code == 503


def test_tritons_variables_start_it_as_triton(image, repository):
    repository.add("echo", ECHO, ECHO_CONFIG)
    repository.add("unused", b"no model")
    variables = {
        "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "echo",
        "SAGEMAKER_TRITON_INFERENCE_TYPE": "generate_stream",
        "SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE": "1000",
        "SAGEMAKER_TRITON_ADDITIONAL_ARGS": "--http-max-input-size 100",
    }
    server = image(["serve"], PORT, variables, {"/opt/ml/model": repository.path})
    server.wait_for("/ping")
    answer = server.post("/invocations", json={"text_input": "hello"})
    assert json.loads(answer.text.removeprefix("data: "))["text_output"] == "hello"
    assert server.post("/invocations", json={"text_input": "o" * 100}).status_code == 413
    assert "SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE has no effect" in server.log
    for path in ("/v2", "/v2/health/ready", "/metrics", "/version"):
        assert server.get(path).status_code == 404


def test_tritonserver_gives_it_a_port_of_its_own(start, repository):
    repository.add("m", add_constant(3))
    (port,) = free_ports(1)
    flags = ["--model-repository", repository, "--allow-sagemaker", "true", f"--sagemaker-port={port}"]
    server = start("tritonserver", *flags)
    assert server.session.post(f"http://{HOST}:{port}/invocations", json=BODY).json()["model_name"] == "m"
    done = run("tritonserver", *flags, f"--http-address={HOST}", "--sagemaker-safe-port-range=8081-9000")
    assert done.returncode == 1 and "--http-port is 8000" in done.stderr


def test_a_request_is_checked_once_and_as_inference(start, repository, tmp_path):
    repository.add("m", add_constant(3))
    file = keys.write(
        tmp_path / "keys.toml",
        read={"scopes": ["read"]},
        other={"scopes": ["admin"], "models": ["other"]},
        metered={"scopes": ["infer"], "rate": 0.001, "burst": 4},
    )
    control = ["--model-control-mode=explicit", "--load-model=m", "--default-model=m"]
    server = start("serve", repository, "--api-keys", file, *control, *ON)

    def status(key, path="/invocations", body=BODY):
        return server.post(path, json=body, headers=bearer(key)).status_code

    assert server.get("/ping").status_code == 200
    for path in ("/invocations", "/models/m/invoke"):
        assert [status(key, path) for key in (None, "read", "other")] == [401, 403, 403]
    load = {"model_name": "other", "url": "/opt/ml/models/other/model"}
    assert [status(key, "/models", load) for key in (None, "read", "other")] == [401, 403, 403]
    assert server.session.delete(server.url + "/models/m", headers=bearer("read")).status_code == 403
    assert [status("metered") for _ in range(5)] == [200] * 4 + [429]


def test_a_restricted_api_is_restricted_here_too(start, repository):
    repository.add("m", add_constant(3))
    (port,) = free_ports(1)
    flags = ["--model-repository", repository, "--http-restricted-api=inference:pass=word"]
    server = start("tritonserver", *flags, env={PORT: port})
    url = f"http://{HOST}:{port}/invocations"
    statuses = [server.session.post(url, json=BODY, headers=it).status_code for it in ({}, {"pass": "word"})]
    assert statuses == [403, 200]


class Endpoint:
    """A multi-model endpoint, and SageMaker's part in it."""

    def __init__(self, image, folder, **variables):
        self.folder = Repository(folder / "unpacked").path
        variables = {"SAGEMAKER_MULTI_MODEL": "true", "INFERMUX_ONNX_ENGINE": "embedded", **variables}
        self.server = image(["serve"], PORT, variables, {"/opt/ml/models": self.folder})
        self.server.wait_for("/ping")

    def archive(self, name):
        return Repository(self.folder / name / "model")

    def load(self, name, url=None):
        body = {"model_name": name, "url": url or f"/opt/ml/models/{name}/model"}
        return self.server.post("/models", json=body, headers={"X-Amzn-SageMaker-Target-Model": "a/b.tar.gz"})

    def unload(self, name):
        return self.server.session.delete(f"{self.server.url}/models/{name}").status_code

    def names(self):
        return [entry["modelName"] for entry in self.server.get("/models").json()["models"]]

    def added(self, name):
        return added(self.server, f"/models/{name}/invoke")


@pytest.mark.parametrize("variables", [{}, {"SAGEMAKER_TRITON_LOG_INFO": "true"}], ids=["serve", "triton"])
def test_a_multi_model_endpoint(image, tmp_path, variables):
    endpoint = Endpoint(image, tmp_path, **variables)
    server = endpoint.server
    (endpoint.archive("a1") / "model.onnx").write_bytes(add_constant(1).SerializeToString())
    endpoint.archive("b2").add("own", add_constant(2), 'name: "own" backend: "onnxruntime"')
    Repository(endpoint.folder / "c3").add("model", add_constant(3), 'name: "own" backend: "onnxruntime"')
    assert endpoint.names() == []
    for amount, name in enumerate(["a1", "b2", "c3"], 1):
        assert endpoint.load(name).status_code == 200
        assert endpoint.added(name) == amount
    assert endpoint.load("a1").status_code == 409
    assert server.get("/models/b2").json() == {"modelName": "b2", "modelUrl": "/opt/ml/models/b2/model"}
    assert server.post("/models/b2/invoke", data="1,1,1,1", headers=CSV).text == "3.0,3.0,3.0,3.0\n"

    assert [endpoint.unload("a1"), endpoint.unload("a1")] == [200, 404]
    assert server.get("/models/a1").status_code == 404
    assert server.post("/models/a1/invoke", json=BODY).status_code == 404
    assert endpoint.names() == ["b2", "c3"]
    assert endpoint.load("a1", "/opt/ml/models/c3/model").status_code == 200
    assert endpoint.added("a1") == 3


def test_ensembles_keep_their_own_members_whatever_those_are_called(image, tmp_path):
    endpoint = Endpoint(image, tmp_path)
    for name, amount in (("one", 1), ("ten", 10)):
        endpoint.archive(name).add("step", add_constant(amount), 'name: "step"')
        endpoint.archive(name).add("twice", None, 'name: "twice" ' + ensemble("step", "step"))
        assert endpoint.load(name).status_code == 200
    assert (endpoint.added("one"), endpoint.added("ten")) == (2, 20)
    assert endpoint.unload("one") == 200
    assert endpoint.added("ten") == 20
    assert {model["name"] for model in endpoint.server.get("/_infermux/models").json()} >= {"ten", "ten.step"}
    assert endpoint.server.get("/v2/models/one.step/ready").status_code == 400


def test_a_load_that_fails_leaves_nothing_behind(image, tmp_path):
    endpoint = Endpoint(image, tmp_path, INFERMUX_MEMORY_LIMIT="1GiB")
    endpoint.archive("empty")
    endpoint.archive("broken").add("m", b"no model")
    for name in ("a", "b"):
        endpoint.archive("two").add(name, add_constant(1))
    with open(endpoint.archive("huge") / "model.onnx", "wb") as file:
        file.truncate(2 << 30)
    statuses = {"absent": 400, "empty": 400, "broken": 400, "two": 400, "huge": 507}
    assert {name: endpoint.load(name).status_code for name in statuses} == statuses
    for url in ("/tmp", "/opt/ml/models/../model"):
        assert "must be a folder under" in endpoint.load("m", url).json()["error"]
    assert endpoint.server.post("/models", data="{").status_code == 400
    assert endpoint.names() == [] and endpoint.server.get("/ping").status_code == 200
    endpoint.archive("broken").add("m", add_constant(5))
    assert endpoint.load("broken").status_code == 200 and endpoint.added("broken") == 5


GATED = """
import pathlib, time
import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        pb.Logger.log_info("the request runs")
        while not pathlib.Path("/opt/ml/models/gate").exists():
            time.sleep(0.01)
        x = pb.get_input_tensor_by_name(requests[0], "x").as_numpy()
        return [pb.InferenceResponse([pb.Tensor("y", x + 7)])]
"""


def test_an_unload_is_answered_only_once_the_model_has_gone(image, tmp_path):
    endpoint, results = Endpoint(image, tmp_path), {}
    endpoint.archive("slow").add("m", GATED, TENSORS)
    assert endpoint.load("slow").status_code == 200
    invoke = threading.Thread(target=lambda: results.update(added=endpoint.added("slow")))
    unload = threading.Thread(target=lambda: results.update(unloaded=endpoint.unload("slow")))
    invoke.start()
    endpoint.server.wait_for_log("the request runs")
    unload.start()
    wait_until(lambda: endpoint.names() == [])
    assert results == {}
    (endpoint.folder / "gate").touch()
    unload.join()
    assert "unloaded" in endpoint.server.log
    invoke.join()
    assert results == {"added": 7, "unloaded": 200}
