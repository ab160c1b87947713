"""MLflow's folders are served, and `/invocations` answers as MLflow's scoring code does."""

import json
import shutil

import numpy as np
import pytest
from security import keys

from harness import run
from harness.inference import infer
from harness.stores import isolated
from mlflow_models.answers import assert_agrees, invoke
from mlflow_models.folders import FRAME, NATIVE

#: One each of skops, a pickle and `python_function`. The slow tier's side-by-side test has the others too.
NAMES = [*NATIVE, "pipeline", "probabilities", "function"]
SERVICE = """
import infermux

@infermux.service
class Greeter:
    @infermux.api
    def ping(self) -> str:
        return "pong"
"""


@pytest.fixture(scope="module")
def names():
    return NAMES


@pytest.mark.parametrize("name", NAMES)
def test_each_request_gets_mlflows_answer(server, cases, name):
    assert any(status == 200 for _, _, status, _ in cases[name].values())
    for title, (content_type, body, status, text) in cases[name].items():
        assert_agrees(invoke(server, content_type, body, model=name), status, text, title)


def test_the_signature_is_the_schema(server):
    columns = server.get("/v2/models/pipeline").json()["schema"]["columns"]
    assert columns[:3] == [
        {"name": "amount due", "type": "number", "optional": True, "source": "mlflow"},
        {"name": "items", "type": "integer", "source": "mlflow"},
        {"name": "abroad", "type": "boolean", "source": "mlflow"},
    ]
    assert columns[3]["categories"] == ["BR", "DE", "US"] and columns[4]["unread"]
    # LightGBM's own file has `amount_due`.
    assert server.get("/v2/models/lightgbm_booster").json()["schema"]["columns"] == columns[:3]


def test_a_python_function_answers_the_other_apis(server):
    rows = json.loads(FRAME[:6].to_json(orient="records"))
    answer = server.post("/v1/models/function:predict", json={"instances": rows}).json()["predictions"]
    fees = [2 * row["items"] + (row["amount due"] or 0) for row in rows]
    assert answer == [
        {"country": row["country"], "fee": pytest.approx(fee)} for row, fee in zip(rows, fees, strict=True)
    ]

    texts = np.array(["DE"], object)
    inputs = {
        "amount due": np.ones(1),
        "items": np.int64([3]),
        "abroad": np.ones(1),
        "country": texts,
        "id": texts,
    }
    assert infer(server.grpc_client(), "function", inputs, parameters={"rate": 10})["fee"] == [31]


def test_a_type_that_skops_does_not_trust_needs_the_setting(folder):
    assert (
        'hint: if you trust whoever made it, write `trusted_types = ["numpy.dtype"]`'
        in run("check", folder / "pipeline").stdout
    )


def test_mlflows_own_loader_is_held_to_the_setting_too(folder, tmp_path):
    model = shutil.copytree(folder / "pipeline/1", tmp_path / "fraud")
    manifest = (model / "MLmodel").read_text()
    (model / "MLmodel").write_text(manifest.replace("predict_fn: predict", "predict_fn: predict_log_proba"))
    done = run("check", model)
    assert done.returncode == 1 and 'trusted_types = ["numpy.dtype"]' in done.stdout + done.stderr


def test_several_models_need_a_name(server, cases):
    content_type, body, _, _ = cases["pipeline"]["split"]
    unnamed, unknown = invoke(server, content_type, body), invoke(server, content_type, body, model="absent")
    assert unnamed.status_code == 400 and "?model=NAME" in unnamed.json()["message"]
    assert (unknown.status_code, unknown.json()["error_code"]) == (404, "RESOURCE_DOES_NOT_EXIST")
    assert invoke(server, content_type, body, model="pipeline", version=2).status_code == 404
    counted = 'infermux_requests_total{model="pipeline",version="1",api="mlflow",code="200"}'
    assert invoke(server, content_type, body, model="pipeline", version=1).ok
    assert counted in server.session.get(server.metrics_url).text


@pytest.mark.parametrize("name", ["xgboost_classifier", "lightgbm_booster", "onnx_columns"])
def test_a_lone_booster_or_onnx_folder_needs_no_python(folder, cases, start, tmp_path, name):
    model = shutil.copytree(folder / name / "1", tmp_path / "fraud")
    server = start("serve", model, env={"PATH": "", "VIRTUAL_ENV": None, "CONDA_PREFIX": None})
    content_type, body, status, text = cases[name]["split"]
    assert_agrees(invoke(server, content_type, body), status, text, name)
    assert [server.get(path).text for path in ("/ping", "/health", "/version")] == ["\n", "\n", "3.19.0"]
    assert server.get("/invocations").status_code == 405
    assert server.get("/v2/models/fraud/config").json()["backend"] == "mlflow"


def test_a_failed_model_does_not_pass_its_requests_to_the_other(folder, cases, repository, start):
    shutil.copytree(folder / "onnx_columns", repository / "sound")
    repository.add("broken", b"flavors: [", filename="MLmodel")
    server = start("serve", repository)
    assert "cannot read MLflow's MLmodel" in server.log
    assert invoke(server, *cases["onnx_columns"]["split"][:2]).status_code == 400


def test_keys_apply_and_one_that_sees_a_single_model_needs_no_name(folder, cases, start, tmp_path):
    scopes = {"team": {"scopes": ["infer"], "models": ["onnx_columns"]}, "reader": {"scopes": ["read"]}}
    flags = ["--api-keys", keys.write(tmp_path / "keys.toml", **scopes)]
    server = start("serve", folder / "onnx_columns", folder / "onnx_maps", *flags)
    content_type, body, _, _ = cases["onnx_columns"]["split"]

    def call(key, **query):
        headers = {"Content-Type": content_type, **keys.bearer(key)}
        answer = server.post("/invocations", data=body, headers=headers, params=query)
        return answer.status_code, answer.json().get("error_code")

    assert call("team") == (200, None)
    assert call(None) == (401, "UNAUTHENTICATED")
    assert call("reader") == call("team", model="onnx_maps") == (403, "PERMISSION_DENIED")
    assert [server.get(path).status_code for path in ("/ping", "/version")] == [200, 401]


@pytest.mark.slow
def test_a_folder_serves_from_a_store(folder, cases, seaweedfs, start, tmp_path):
    stored = seaweedfs.folder()
    stored.put({f"fraud/{file.name}": file.read_bytes() for file in (folder / "onnx_columns/1").iterdir()})
    env = isolated(tmp_path, **seaweedfs.variables)
    server = start("serve", f"{stored.url}/fraud", "--store-settle-secs=0", env=env)
    content_type, body, status, text = cases["onnx_columns"]["csv"]
    assert_agrees(invoke(server, content_type, body), status, text, "csv")


def test_a_services_own_routes_come_first(folder, cases, start, tmp_path):
    (tmp_path / "app.py").write_text(SERVICE)
    server = start("serve", "app:Greeter", folder / "onnx_columns", cwd=tmp_path)
    assert server.post("/ping", json={}).text == "pong"
    content_type, body, _, _ = cases["onnx_columns"]["split"]
    statuses = [
        invoke(server, content_type, body, model=name).status_code for name in ("onnx_columns", "Greeter")
    ]
    assert statuses == [200, 404]
