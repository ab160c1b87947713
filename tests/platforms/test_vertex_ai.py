"""Vertex AI's "Custom container requirements for inference", and the header that Triton adds to them."""

import numpy as np
import pytest
import tritonclient.http
from platforms import sdks
from platforms.image import COMMAND
from security import keys
from security.keys import bearer

from harness import run
from harness.configs import TENSORS
from harness.graphs import add_constant
from harness.server import HOST
from harness.traffic import BODY

#: The defaults, for endpoint 1 and deployed model 2.
HEALTH = "/v1/endpoints/1/deployedModels/2"
PREDICT = f"{HEALTH}:predict"
ROUTES = {"AIP_MODE": "PREDICTION", "AIP_HEALTH_ROUTE": HEALTH, "AIP_PREDICT_ROUTE": PREDICT}
ENGINE = "--onnx-engine=embedded"

WITH_THE_CLIENT = """
import json, sys
from google.auth.credentials import AnonymousCredentials
from google.cloud import aiplatform_v1
from google.cloud.aiplatform_v1.services.prediction_service.transports import PredictionServiceRestTransport

address, endpoint = sys.argv[1:]
nobody = AnonymousCredentials()
transport = PredictionServiceRestTransport(host=address, url_scheme="http", credentials=nobody)
client = aiplatform_v1.PredictionServiceClient(transport=transport)
answer = client.predict(endpoint=endpoint, instances=[[1, 2, 3, 4], [5, 6, 7, 8]])
print(json.dumps([list(row) for row in answer.predictions]))
"""

SLOW_TO_LOAD = """
import pathlib, time

class TritonPythonModel:
    def initialize(self, args):
        while not pathlib.Path({gate!r}).exists():
            time.sleep(0.01)

    def execute(self, requests):
        return []
"""


def redirect(server, path, key=None, **options):
    return server.post(PREDICT, headers={"X-Vertex-Ai-Triton-Redirect": path, **bearer(key)}, **options)


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("three", add_constant(3))
    module_repository.add("whole", add_constant(4, np.int64))
    return module_repository


@pytest.fixture(scope="module")
def server(module_start, models):
    return module_start("serve", models, "--default-model=three", ENGINE, env=ROUTES)


def test_the_image_starts_with_its_own_command(image, repository):
    folder = repository.add("m", add_constant(3))
    variables = {**ROUTES, "AIP_STORAGE_URI": "/mnt/artifacts"}
    server = image(COMMAND, "AIP_HTTP_PORT", variables, {"/mnt/artifacts": folder})
    server.wait_for(HEALTH)
    body = {"instances": [[1] * 4], "parameters": {"ignored": True}}
    assert server.post(PREDICT, json=body).json() == {"predictions": [[4] * 4]}
    assert server.post(PREDICT, json=BODY).json()["outputs"][0]["data"] == [3] * 4
    assert server.get(PREDICT).status_code == server.post(HEALTH).status_code == 405


def test_without_artifacts_the_image_serves_its_usual_folder(image, repository):
    repository.add("m", add_constant(3))
    variables = {**ROUTES, "AIP_STORAGE_URI": ""}
    image(COMMAND, "AIP_HTTP_PORT", variables, {"/mnt/models": repository.path}).wait_for(HEALTH)


def test_tritonserver_listens_while_it_loads_and_serves_only_these_routes(image, repository):
    repository.add("m", SLOW_TO_LOAD.format(gate="/mnt/artifacts/gate"), TENSORS)
    variables = {**ROUTES, "AIP_STORAGE_URI": "/mnt/artifacts"}
    args = ["tritonserver", f"--http-address={HOST}", "--allow-metrics=false"]
    server = image(args, "AIP_HTTP_PORT", variables, {"/mnt/artifacts": repository.path})
    server.wait_for_log("listening")
    assert server.get(HEALTH).status_code == 503
    (repository / "gate").touch()
    server.wait_for(HEALTH)
    assert server.log.count("listening") == 1
    assert server.get("/v2/models/m").status_code == 404
    assert redirect(server, "v2/models/m").json()["name"] == "m"


@pytest.mark.slow
def test_googles_client_gets_its_predictions(start, models, tmp_path):
    endpoint = "projects/p/locations/l/endpoints/1"
    env = {**ROUTES, "AIP_PREDICT_ROUTE": f"/v1/{endpoint}:predict"}
    server = start("serve", models / "whole", ENGINE, env=env)
    assert sdks.run(WITH_THE_CLIENT, tmp_path, server.address, endpoint) == [[5, 6, 7, 8], [9, 10, 11, 12]]


def test_a_whole_number_may_be_written_as_a_double_and_any_path_may_be_chosen(start, models):
    env = {"AIP_HEALTH_ROUTE": "/health", "AIP_PREDICT_ROUTE": "/predict"}
    server = start("serve", models / "whole", ENGINE, env=env)
    assert server.get("/health").status_code == 200
    assert server.post("/predict", json={"instances": [[1.0] * 4]}).json() == {"predictions": [[5] * 4]}
    assert server.post("/predict", json={"instances": [[1.5] * 4]}).status_code == 400


def test_binary_tensors(server):
    client, x = tritonclient.http.InferenceServerClient, tritonclient.http.InferInput("x", [1, 4], "FP32")
    body, length = client.generate_request_body([x.set_data_from_numpy(np.ones((1, 4), "f4"))])
    kind = {"Content-Type": f"application/vnd.vertex-ai-triton.binary+json;json-header-size={length}"}
    for more in ({}, {"X-Vertex-Ai-Triton-Redirect": "v2/models/three/versions/1/infer"}):
        answer = server.post(PREDICT, data=body, headers={**kind, **more})
        length = int(answer.headers["Inference-Header-Content-Length"])
        result = client.parse_response_body(answer.content, header_length=length)
        assert result.as_numpy("y").tolist() == [[4] * 4]


def test_the_redirect_header_infers_and_reads_but_changes_nothing(server):
    answer = redirect(server, "v1/models/whole:predict", json={"instances": [[1] * 4]})
    assert answer.json() == {"predictions": [[5] * 4]}
    on_model = [f"v2/models/whole{rest}" for rest in ("", "/ready", "/config", "/stats", "/versions/1")]
    for path in (*on_model, "v2", "v2/health/live", "v2/models/stats", "v2/systemsharedmemory/status"):
        assert redirect(server, path).text == server.get(f"/{path}").text
    assert "nv_inference_count" in redirect(server, "metrics").text
    assert len(redirect(server, "v2/repository/index").json()) == 2
    for path in (
        *("v2/repository/models/whole/unload", "v2/repository/models/whole/load?/status"),
        *("v2/systemsharedmemory/region/status/register", "v2/cudasharedmemory/unregister"),
    ):
        assert redirect(server, path).status_code == 403
    for path in ("v2/logging", "v2/models/whole/trace/setting", "_infermux/models", PREDICT, "", "a b"):
        assert redirect(server, path).status_code == 400


def test_a_redirect_reaches_only_what_the_key_could(start, models, tmp_path):
    holders = {
        "infer": {"scopes": ["infer"]},
        "read": {"scopes": ["read"]},
        "limited": {"scopes": ["infer", "read"], "models": ["whole"]},
    }
    file = keys.write(tmp_path / "keys.toml", **holders)
    server = start("serve", models, "--vertex-ai-default-model=three", "--api-keys", file, ENGINE, env=ROUTES)
    assert server.get(HEALTH).status_code == 200
    seen = set()
    for key in (None, *holders):
        direct = server.post("/v2/models/three/infer", json=BODY, headers=bearer(key)).status_code
        assert server.post(PREDICT, json=BODY, headers=bearer(key)).status_code == direct
        assert redirect(server, "v2/models/three/infer", key, json=BODY).status_code == direct
        for path in ("v2/models/three", "v2/models/three/stats", "metrics", "v2/systemsharedmemory/status"):
            direct = server.get(f"/{path}", headers=bearer(key)).status_code
            assert redirect(server, path, key).status_code == direct
            seen.add(direct)
    assert seen == {200, 401, 403}
    assert [each["name"] for each in redirect(server, "v2/repository/index", "limited").json()] == ["whole"]


def test_it_does_not_start_without_its_routes_or_a_default_model(models):
    for env, words in (({"AIP_MODE": "PREDICTION"}, "AIP_PREDICT_ROUTE"), (ROUTES, "none is the default")):
        done = run("serve", models, ENGINE, f"--host={HOST}", env={**env, "AIP_HTTP_PORT": 0})
        assert done.returncode == 1 and words in done.stderr


def test_it_can_be_turned_off(start, models):
    server = start("serve", models, ENGINE, "--allow-vertex-ai=false", env=ROUTES)
    assert server.get(HEALTH).status_code == 404
