"""KServe's "V1 Protocol", and our ServingRuntime for the formats that KServe's own servers take."""

import shutil

import joblib
import numpy as np
import pytest
import xgboost
from platforms import sdks
from sklearn.linear_model import LinearRegression

from deploy.chart import serving_runtime
from deploy.pod import probe, start_container
from harness import run
from harness.configs import ensemble
from harness.graphs import add_constant
from harness.traffic import amount

ROWS = np.array([[0, 1, 2], [7, 5, 3], [4, 4, 9], [1, 0, 0]], float)

WITH_THE_CLIENT = """
import asyncio, json, sys
from kserve import InferenceRESTClient, RESTConfig

async def main(url):
    client = InferenceRESTClient(RESTConfig(protocol="v1"))
    return [
        await client.is_server_live(url),
        await client.is_model_ready(url, "good"),
        await client.is_model_ready(url, "broken"),
        await client.infer(url, {"instances": [[1, 1, 1, 1]]}, model_name="good"),
    ]

print(json.dumps(asyncio.run(main(sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add("good", add_constant(3))
    module_repository.add("broken", b"no model")
    return module_repository


@pytest.fixture(scope="module")
def server(module_start, models):
    return module_start("serve", models, "--kserve-v1")


def test_the_list_and_readiness(server):
    assert server.get("/v1/models").json() == {"models": ["broken", "good"]}
    assert server.get("/v1/models/good").json().items() >= {"name": "good", "ready": True}.items()
    for name, status in (("broken", 503), ("absent", 404)):
        predicted = server.post(f"/v1/models/{name}:predict", json={"instances": [[0] * 4]})
        for answer in (server.get(f"/v1/models/{name}"), predicted):
            assert answer.status_code == status and name in answer.json()["error"]


def test_kserves_client(server, tmp_path):
    assert sdks.run(WITH_THE_CLIENT, tmp_path, server.url) == [True, True, False, {"predictions": [[4] * 4]}]


def test_a_model_that_loads_on_demand_is_ready(start, models):
    server = start("serve", models, "--kserve-v1", "--memory-budget=1GiB")
    assert server.get("/v1/models/good").json() == {"name": "good", "ready": True}
    assert server.post("/v1/models/good:predict", json={"instances": [[0] * 4]}).status_code == 200


def test_tritonserver_has_the_flag_too(start, repository):
    repository.add("m", add_constant(3))
    server = start("tritonserver", "--model-repository", repository, "--kserve-v1")
    assert server.get("/v1/models").json() == {"models": ["m"]}


def save(kind, folder, booster):
    """Writes a model as KServe's documents lay it out, and gives its library's answers to `ROWS`."""
    target = ROWS @ [1, 2, 3]
    if kind == "lightgbm":
        booster.save_model(folder / "model.bst")
        return booster.predict(ROWS)
    if kind == "xgboost":
        trees = xgboost.train({"nthread": 1}, xgboost.DMatrix(ROWS, target), 3)
        trees.save_model(folder / "model.ubj")
        return trees.predict(xgboost.DMatrix(ROWS))
    if kind == "mlflow":
        import mlflow.lightgbm

        mlflow.lightgbm.save_model(booster, str(folder), pip_requirements=[])
        return booster.predict(ROWS)
    line = LinearRegression().fit(ROWS, target)
    joblib.dump(line, folder / "model.joblib")
    return line.predict(ROWS)


def predictor(start, folder, kind):
    spec = serving_runtime("infermux")["spec"]
    assert kind in [each["name"] for each in spec["supportedModelFormats"]]
    (container,) = spec["containers"]
    container["args"] = [word.replace("{{.Name}}", "mine") for word in container["args"]]
    container["volumeMounts"].append({"name": "models", "mountPath": "/mnt/models", "readOnly": True})
    server = start_container(start, folder.parent, container, {"models": folder})
    assert probe(server, container, "readiness") and probe(server, container, "liveness")
    assert server.get("/v1/models").json() == {"models": ["mine"]}
    return server


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "sklearn", "mlflow"])
def test_the_serving_runtime_serves_a_table_model_under_its_services_name(start, repository, booster, kind):
    expected = save(kind, repository.path, booster)
    server = predictor(start, repository.path, kind)
    answer = server.post("/v1/models/mine:predict", json={"instances": ROWS.tolist()}).json()
    np.testing.assert_allclose(np.ravel(answer["predictions"]), expected, rtol=1e-4, atol=1e-4)


def test_the_serving_runtime_serves_a_hugging_face_folder(start, repository):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "model.safetensors"]
    snapshot = snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=wanted)
    shutil.copytree(snapshot, repository.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("onnx"))
    server = predictor(start, repository.path, "huggingface")
    answer = server.post("/openai/v1/embeddings", json={"model": "mine", "input": "a cat"}).json()
    assert len(answer["data"][0]["embedding"]) == 384


def test_a_name_is_given_to_one_model_or_one_ensemble(start, repository):
    repository.add("step", add_constant(3), 'name: "step"')
    repository.add("twice", None, 'name: "twice" ' + ensemble("step", "step"))
    assert amount(start("serve", repository, "--model-name=mine"), "mine") == 6
    repository.add("other", add_constant(1))
    assert "several models" in run("check", repository, "--model-name=mine").stderr
    assert "exactly one TARGET" in run("check", repository, repository, "--model-name=mine").stderr
