"""Schemas through the server: where they come from, where they are shown, and the trial at load."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from classic import pipelines, steps
from harness import run
from harness.inference import infer

SEEDS = (1, 2, 4)
AMOUNTS = pd.DataFrame({"amount": [6000.0, 7000.0, 9000.0]})
SETTINGS = """
[models.seed1]
optional_columns = ["column 0"]

[models.settled]
schema = [{ name = "city", type = "text", missing = "none", missing_values = ["-"] }]

[[models.golden.golden]]
inputs = { input = [[7000.0]] }
outputs = { prediction = [2.0] }
tolerance = 0.001
"""


def save(repository, name, model):
    repository.add(
        name, pickle.dumps(model), filename="model.pkl", files={"1/classic/steps.py": Path(steps.__file__)}
    )


@pytest.fixture(scope="module")
def cases():
    return {f"seed{seed}": pipelines.case(seed) for seed in SEEDS}


@pytest.fixture(scope="module")
def server(cases, module_repository, module_start, tmp_path_factory):
    for name, case in cases.items():
        save(module_repository, name, case.model)
    large = make_pipeline(FunctionTransformer(steps.large_only), Ridge()).fit(AMOUNTS, [1, 2, 4])
    for name in "golden", "refusing":
        save(module_repository, name, large)
    cities = pd.DataFrame({"city": pd.Series(["Oslo", None], dtype=object)})
    kinds = make_pipeline(FunctionTransformer(steps.kinds_of_missing), Ridge(1e-9)).fit(cities, [0, 1])
    save(module_repository, "settled", kinds)
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text(SETTINGS)
    return module_start("serve", module_repository, "--config", settings)


def schema(server, name):
    return {column["name"]: column for column in server.get(f"/v2/models/{name}").json()["schema"]["columns"]}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_pipeline_has_its_schema_and_its_answers(server, cases, seed):
    name, (model, frame, types) = f"seed{seed}", cases[f"seed{seed}"]
    found = {key: "unread" if it.get("unread") else it["type"] for key, it in schema(server, name).items()}
    assert list(found) == list(frame) and all(found[key] in types[key] for key in frame)
    inputs = server.get(f"/v2/models/{name}").json()["inputs"]
    tensors = {
        it["name"]: pipelines.tensor(frame[it["name"]], it["datatype"])
        for it in inputs
        if found[it["name"]] != "unread"
    }
    got = infer(server.grpc_client(), name, tensors)["probabilities"]
    expected = model.predict_proba(frame)
    np.testing.assert_allclose(got, expected, atol=1e-6)
    records = frame.to_json(orient="records", date_format="iso").encode()
    for content_type, body in ("application/json", records), ("text/csv", frame.to_csv().encode()):
        answer = server.post(f"/v1/models/{name}:predict", data=body, headers={"Content-Type": content_type})
        assert answer.ok, answer.text
        got = [row["probabilities"] for row in answer.json()["predictions"]]
        np.testing.assert_allclose(got, expected, atol=1e-6)


def test_the_settings_file_changes_the_schema(server):
    assert schema(server, "seed1")["column 0"]["optional"]
    assert schema(server, "settled")["city"] == {
        "name": "city",
        "type": "text",
        "missing": "none",
        "missing_values": ["-"],
        "source": "settings",
    }
    answer = infer(server.grpc_client(), "settled", {"city": np.array([b"Bern", b"\xff"], object)})
    np.testing.assert_allclose(answer["prediction"], [0, 1], atol=1e-6)


def test_a_golden_request_takes_the_place_of_the_made_up_row(server):
    states = {row["name"]: row for row in server.post("/v2/repository/index").json()}
    assert states["golden"]["state"] == "READY"
    assert "[[models.refusing.golden]]" in states["refusing"]["reason"]
    assert 'schema = [{ name = "amount", type = "text" }]' in states["refusing"]["reason"]


def test_check_shows_the_schema_and_tries_a_row_that_fits_it(repository):
    frame = pd.DataFrame(
        {"at": pd.date_range("2024-01-01", periods=4), "city": ["Oslo", "Lima"] * 2, "id": list("abcd")}
    )
    parts = [("dates", FunctionTransformer(steps.calendar), ["at"]), ("cities", OrdinalEncoder(), ["city"])]
    save(repository, "trips", make_pipeline(ColumnTransformer(parts), Ridge()).fit(frame, range(4)))
    done = run("check", repository)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert [line for line in lines if line.startswith("column ")] == [
        "column at: date (type from the model)",
        "column city: category of Lima, Oslo (type from the model)",
        "column id: not read, so optional and of any type (type from the model)",
    ]
    assert "0 errors, 0 warnings" in done.stdout


def test_an_onnx_model_gets_a_schema_from_the_settings(tmp_path):
    from skl2onnx import to_onnx

    rows = np.float32([[1, 0], [0, 1]])
    (tmp_path / "fee.onnx").write_bytes(to_onnx(Ridge().fit(rows, [1, 2]), rows).SerializeToString())

    def check(*names):
        entries = ", ".join(f'{{ name = "{name}" }}' for name in names)
        (tmp_path / "settings.toml").write_text(f"[models.fee]\nschema = [{entries}]")
        return run("check", "fee.onnx", "--config", "settings.toml", "--json", cwd=tmp_path)

    (model,) = json.loads(check("amount", "age").stdout)["models"]
    assert [column["name"] for column in model["schema"]["columns"]] == ["amount", "age"]
    for names, reason in (
        (["amount"], "does not fit the model's inputs"),
        (["a", "a"], "two columns named 'a'"),
    ):
        done = check(*names)
        assert done.returncode != 0 and reason in done.stdout + done.stderr


@pytest.mark.parametrize("engine", ["embedded", "onnxruntime"])
def test_an_onnx_model_gets_a_missing_text_as_its_encoder_learned_it(repository, start, tmp_path, engine):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import Int64TensorType, StringTensorType

    def add(name, first, second):
        rows = np.array([["Oslo", "a"], [first, "b"], ["Lima", second]], object)
        model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(0.1)).fit(rows, [1, 5, 9])
        repository.add(name, to_onnx(model, initial_types=[("x", StringTensorType([None, 2]))]))
        return model.predict(rows)

    answers = {
        "nan": add("nan", np.nan, np.nan),
        "none": add("none", None, None),
        "empty": add("empty", "", ""),
    }
    answers["stated"] = add("stated", np.nan, None)
    add("unstated", np.nan, None)
    counts = Ridge().fit([[0, 1], [1, 0]], [1, 2])
    repository.add("counts", to_onnx(counts, initial_types=[("x", Int64TensorType([None, 2]))]))
    entry = '[models.{}]\nschema = [{{ name = "city", {} }}, {{ name = "kind", {} }}]\n'.format
    text, integer = 'type = "text"', 'type = "integer"'
    entries = [entry(name, text, text) for name in ("nan", "none", "empty", "unstated")]
    entries += [entry("stated", f'{text}, missing = "nan"', f'{text}, missing = "none"')]
    (tmp_path / "settings.toml").write_text("".join([*entries, entry("counts", integer, integer)]))
    server = start("serve", repository, "--config", tmp_path / "settings.toml", "--onnx-engine", engine)

    def send(name, rows="Oslo,a\n,b\nLima,"):
        headers = {"Content-Type": "text/csv"}
        return server.post(f"/v1/models/{name}:predict", data=f"city,kind\n{rows}", headers=headers).json()

    for name, wanted in answers.items():
        np.testing.assert_allclose(np.ravel(send(name)["predictions"]), wanted, atol=1e-5, err_msg=name)
    assert "set its `missing`" in send("unstated")["error"]
    assert "'kind' takes no missing value" in send("counts", "1,")["error"]
