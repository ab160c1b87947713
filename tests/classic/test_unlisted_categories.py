"""XGBoost before 3.1 keeps no list of a column's categories, so a store's number could pass for its code."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline

from harness import run
from harness.inference import infer, refused

ROWS = pd.DataFrame({"store": pd.Categorical([10, 20, 30] * 20), "amount": np.arange(60.0) % 4})
CODES = ROWS.assign(store=ROWS.store.cat.codes)
LISTED = "schema = [{ name = 'store', categories = [10, 20, 30] }]"
SETTINGS = f"""
models.listed.{LISTED}
models.listed_pipeline.{LISTED}
models.codes.schema = [{{ name = "store", type = "integer" }}]
models.vague.schema = [{{ name = "store", type = "category" }}]
"""
HINT = 'schema = [{ name = "store", categories ='


@pytest.fixture(scope="module")
def pipeline():
    columns = make_column_transformer(("passthrough", list(ROWS)), verbose_feature_names_out=False)
    regressor = xgboost.XGBRegressor(n_estimators=5, n_jobs=1, enable_categorical=True)
    fitted = make_pipeline(columns.set_output(transform="pandas"), regressor)
    fitted.fit(ROWS, ROWS.amount + np.array([0, 50, 7])[CODES.store])
    document = json.loads(regressor.get_booster().save_raw("json"))
    document["learner"]["gradient_booster"]["model"].pop("cats")
    document["version"] = [2, 1, 4]
    regressor.get_booster().load_model(bytearray(json.dumps(document).encode()))
    return fitted


@pytest.fixture(scope="module")
def server(pipeline, module_repository, module_start, tmp_path_factory):
    for name in "file", "listed", "codes", "vague":
        module_repository.add(name, bytes(pipeline[-1].get_booster().save_raw("json")), filename="model.json")
    for name, model in {"wrapper": pipeline[-1], "pipeline": pipeline, "listed_pipeline": pipeline}.items():
        module_repository.add(name, pickle.dumps(model), filename="model.pkl")
    settings = tmp_path_factory.mktemp("settings") / "settings.toml"
    settings.write_text(SETTINGS)
    return module_start("serve", module_repository, "--config", settings)


def tables(server, name, rows):
    """The answer to each form of table."""
    path = f"/v1/models/{name}:predict"
    for body in (
        {"instances": rows.to_dict("records")},
        {"inputs": rows.to_dict("list")},
        rows.to_dict("split"),
    ):
        yield server.post(path, json=body)
    for header in True, False:
        csv = rows.to_csv(index=False, header=header)
        yield server.post(path, data=csv, headers={"Content-Type": "text/csv"})


def by_column(rows):
    return {name: rows[name].to_numpy(float) for name in rows}


@pytest.mark.parametrize("name", ["file", "vague", "wrapper", "pipeline"])
def test_named_rows_are_refused_with_the_setting_to_write(server, name):
    for answer in tables(server, name, ROWS):
        assert answer.status_code == 400 and HINT in answer.json()["error"], answer.text
    with refused("INVALID_ARGUMENT", "no list of the categories of its column 'store'"):
        infer(server.grpc_client(), name, by_column(ROWS))


@pytest.mark.parametrize("name", ["file", "wrapper"])
def test_a_matrix_of_codes_is_answered(server, pipeline, name):
    expected, matrix = pipeline.predict(ROWS), CODES.to_numpy(float)
    got = infer(server.grpc_client(), name, {"input": matrix})["prediction"]
    np.testing.assert_allclose(got, expected, 1e-5)
    for body in {"instances": matrix.tolist()}, {"inputs": {"input": matrix.tolist()}}:
        (got,) = server.post(f"/v1/models/{name}:predict", json=body).json().values()
        np.testing.assert_allclose(got, expected, 1e-5)


@pytest.mark.parametrize(("name", "rows"), [("listed", ROWS), ("listed_pipeline", ROWS), ("codes", CODES)])
def test_either_setting_gives_the_librarys_answers(server, pipeline, name, rows):
    answers = [next(iter(answer.json().values())) for answer in tables(server, name, rows)]
    for got in *answers, infer(server.grpc_client(), name, by_column(rows))["prediction"]:
        np.testing.assert_allclose(got, pipeline.predict(ROWS), 1e-5)


def test_score_refuses_the_file(server, module_repository, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    done = run(
        "score", module_repository / "file/1/model.json", tmp_path / "rows.csv", "-o", tmp_path / "out.csv"
    )
    assert done.returncode != 0 and HINT in done.stderr
