"""No answer holds a server path, a secret or a traceback, whatever fails and whoever asks."""

import grpc
import pytest
from tfserving import client as tf
from tritonclient.grpc import service_pb2

from harness.graphs import add_constant
from python_backend import puppet

TOKEN = "t0ken-of-the-store"
WORDS = "f'lost {pb_utils.get_model_dir()}/w.bin db://me:pa55word@db {os.environ[\"STORE_TOKEN\"]}'"
FAILURES = {
    "raised": f"raise OSError({WORDS})",
    "returned": f"response = pb_utils.InferenceResponse(error=pb_utils.TritonError({WORDS}))",
    "traced": f"import traceback\ntry: raise OSError({WORDS})\n"
    "except OSError: text = traceback.format_exc()\n"
    "response = pb_utils.InferenceResponse(error=pb_utils.TritonError(text))",
}
BROKEN = """
import os, traceback
class TritonPythonModel:
    def initialize(self, args):
        try:
            open(f"{__file__}.lost")
        except OSError:
            raise RuntimeError(traceback.format_exc() + "lost " + os.environ["STORE_TOKEN"])
    def execute(self, requests): ...
"""


def assert_discreet(text, folder):
    for private in (folder.name, TOKEN, "pa55word", "most recent call", 'File "', 'File \\"'):
        assert private not in text, text


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("puppet", puppet.MODEL, puppet.CONFIG)
    module_repository.add("stream", puppet.MODEL, puppet.DECOUPLED)
    maps = 'input_map { key: "CODE" value: "CODE" } output_map { key: "RESULT" value: "RESULT" }'
    steps = f'ensemble_scheduling {{ step {{ model_name: "puppet" model_version: -1 {maps} }} }}'
    module_repository.add(
        "chain", None, puppet.CONFIG.replace('backend: "python"', 'platform: "ensemble"') + steps
    )
    module_repository.add("raises", BROKEN, puppet.CONFIG)
    module_repository.add("garbled", b"no graph")
    module_repository.add("misspelt", add_constant(1), "max_bach_size: 1")
    module_repository.add("dangling", module_repository / "nowhere.onnx")
    return module_repository


@pytest.fixture(scope="module")
def server(module_start, models):
    return module_start(
        "serve", models, "--memory-budget=4GB", "--onnx-engine=embedded", env={"STORE_TOKEN": TOKEN}
    )


def errors(server, model, code):
    """What each way of inferring says."""
    yield puppet.post(server, model, code).text
    yield puppet.open_stream(server, model, code).text
    yield server.post(f"/v1/models/{model}:predict", json={"inputs": [code]}).text
    client = tf.Client(server.grpc_address)
    yield tf.refusal(client.predict, model, {"CODE": tf.tensor("STRING", [1], string_val=[code.encode()])})[1]
    request = service_pb2.ModelInferRequest(model_name=model)
    request.inputs.add(name="CODE", datatype="BYTES", shape=[1]).contents.bytes_contents.append(code.encode())
    for method in ("ModelInfer", "ModelStreamInfer"):
        call = client.channel.unary_stream(f"/inference.GRPCInferenceService/{method}")
        try:
            yield repr(list(call(request.SerializeToString(), timeout=60)))
        except grpc.RpcError as error:
            yield error.details()


@pytest.mark.parametrize("failure", FAILURES)
@pytest.mark.parametrize("model", ["puppet", "chain"])
def test_a_models_error_keeps_its_sense_and_loses_the_rest(server, models, model, failure):
    for text in errors(server, model, FAILURES[failure]):
        assert "lost" in text and "w.bin" in text
        assert_discreet(text, models.path)


def test_an_error_in_the_middle_of_a_stream_does_too(server, models):
    code = f"""
    sender = request.get_response_sender()
    sender.send(answer(1))
    sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError({WORDS})))
    sender.send(flags=FINAL)
    """
    _, failure = puppet.events(puppet.open_stream(server, "stream", code))
    assert "w.bin" in failure["error"]
    assert_discreet(failure["error"], models.path)


def test_a_failed_load_is_whole_only_in_the_log(server, models):
    pages = ["/_infermux/models", "/_infermux/performance", "/metrics", "/monitoring/prometheus/metrics"]
    for model in ("raises", "garbled", "misspelt", "dangling"):
        for text in errors(server, model, ""):
            assert model in text
            assert_discreet(text, models.path)
        pages += [f"/v1/models/{model}", f"/v1/models/{model}/metadata", f"/v2/models/{model}/config"]
    index = server.post("/v2/repository/index").text
    assert "max_bach_size" in index and "lost ***" in index
    for text in (index, *(server.get(page).text for page in pages)):
        assert_discreet(text, models.path)
    assert f"{models}/raises/1/model.py" in server.log


def test_a_service_shows_neither_its_folder_nor_its_arguments(start, tmp_path):
    (tmp_path / "bentofile.yaml").write_text("service: service:Reader")
    (tmp_path / "service.py").write_text(
        "import infermux\n@infermux.service\nclass Reader:\n"
        "  @infermux.api\n  def read(self, name: str) -> str: return open(__file__ + name).read()"
    )
    server = start("bentoml", "serve", tmp_path, "--arg=password=pa55word")
    tensor = {"name": "name", "datatype": "BYTES", "shape": [1], "data": ["x"]}
    failures = [
        server.post("/read", json={"name": "x"}),
        server.post("/v2/models/Reader/infer", json={"inputs": [tensor]}),
        server.post("/v1/models/Reader:predict", json={"instances": ["x"]}),
    ]
    assert [failure.status_code for failure in failures] == [500] * 3
    paths = ["/v2/models/Reader/config", "/v2/models/Reader", "/schema.json", "/docs.json", "/metrics"]
    pages = [server.get(path) for path in paths]
    assert all(page.ok for page in pages)
    for answer in failures + pages:
        assert_discreet(answer.text, tmp_path)
