"""Folders that the real MLflow wrote, with requests for each and the answers of MLflow's own scoring code."""

import io
import json
import os
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

JSON, CSV, PARQUET = "application/json", "text/csv", "application/vnd.apache.parquet"
TRUSTED = {
    "pipeline": ["numpy.dtype"],
    "lightgbm_wrapper": [
        "collections.OrderedDict",
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
    ],
}
NATIVE = ["xgboost_booster", "xgboost_classifier", "xgboost_softmax", "xgboost_softprob", "xgboost_labels"]
NATIVE += ["lightgbm_booster", "lightgbm_classes", "onnx_maps", "onnx_columns"]
IN_PYTHON = ["pipeline", "probabilities", "lightgbm_wrapper", "function", "nested"]
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}

_random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "amount due": np.where(_random.random(200) < 0.2, np.nan, _random.normal(size=200).round(3)),
        "items": _random.integers(0, 5, 200),
        "abroad": _random.random(200) < 0.5,
        "country": _random.choice(["BR", "DE", "US"], 200),
        "id": [f"t{row}" for row in range(200)],
    }
)
NUMBERS = FRAME[["amount due", "items", "abroad"]]
MATRIX = _random.normal(size=(200, 3)).round(3)
SCORE = FRAME["amount due"].fillna(1) + FRAME["items"] / 2 - FRAME["abroad"] + (FRAME["country"] == "BR")
TWO, THREE = (SCORE > 1).astype(int), np.digitize(SCORE, [0, 2])
CODE = """
import mlflow

class Fee(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input, params=None):
        fee = model_input["items"] * params["rate"] + model_input["amount due"].fillna(0)
        return model_input[["country"]].assign(fee=fee)

mlflow.models.set_model(Fee())
"""


class Case(NamedTuple):
    content_type: str
    body: bytes


def as_json(**fields):
    return Case(JSON, json.dumps(fields).encode())


def frame_cases(frame):
    """Every way to send a frame, and then ways that are wrong."""
    frame = frame[:12]
    records, split = (json.loads(frame.to_json(orient=orient)) for orient in ("records", "split"))
    parquet = io.BytesIO()
    frame.to_parquet(parquet)
    last = [name for name in frame if name != "id"][-1]
    return {
        "split": as_json(dataframe_split=split),
        "records": as_json(dataframe_records=records),
        "reordered": as_json(
            dataframe_records=[{"extra": 1, **dict(reversed(row.items()))} for row in records]
        ),
        "instances": as_json(instances=frame.to_dict("records")),
        "inputs": as_json(inputs=frame.to_dict("list")),
        "one row": as_json(inputs=frame.dropna().to_dict("records")[0]),
        "params": as_json(dataframe_split=split, params={"rate": 3.0}),
        "csv": Case(CSV + "; charset=UTF-8", frame.to_csv(index=False).encode()),
        "csv with an index": Case(CSV, frame.to_csv().encode()),
        "parquet": Case(PARQUET, parquet.getvalue()),
        "a column absent": as_json(dataframe_records=[{k: v for k, v in records[0].items() if k != last}]),
        "a word for a number": as_json(dataframe_records=[{**records[0], "items": "many"}]),
        "two keys": as_json(dataframe_split=split, dataframe_records=records),
        "no key": as_json(data=records),
        "records that are no list": as_json(dataframe_records=split),
        "a list": Case(JSON, json.dumps(records).encode()),
        "cut short": Case(JSON, as_json(dataframe_split=split).body[:-5]),
        "another type": Case("text/plain", b"1,2,3"),
        "another charset": Case(JSON + "; charset=latin-1", as_json(dataframe_split=split).body),
        "a format parameter": Case(JSON + "; format=pandas-split", as_json(dataframe_split=split).body),
    }


def matrix_cases():
    rows = MATRIX[:5].tolist()
    return {
        "inputs": as_json(inputs=rows),
        "instances": as_json(instances=rows),
        "too narrow": as_json(inputs=[row[:2] for row in rows]),
    }


def array_frame_cases():
    return {
        **matrix_cases(),
        "split": as_json(dataframe_split={"data": MATRIX[:5].tolist()}),
        "records": as_json(dataframe_records=MATRIX[:5].tolist()),
        "csv": Case(CSV, pd.DataFrame(MATRIX[:5]).to_csv(index=False).encode()),
    }


def build(folder):
    os.environ.update(QUIET)
    import lightgbm
    import mlflow
    import xgboost
    from mlflow.pyfunc import scoring_server
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    cases = {}

    def save(name, flavour, model, requests, example=None, **options):
        path = folder / name / "1"
        arguments = {"path": path, "python_model": model} if flavour is mlflow.pyfunc else {"path": path}
        with warnings.catch_warnings(action="ignore"):
            first = () if flavour is mlflow.pyfunc else (model,)
            flavour.save_model(*first, **arguments, input_example=example, pip_requirements=[], **options)
        loaded = mlflow.pyfunc.load_model(str(path))
        cases[name] = {}
        for title, case in requests.items():
            try:
                answer = scoring_server.invocations(
                    case.body, case.content_type, loaded, loaded.metadata.get_input_schema()
                )
                cases[name][title] = (*case, answer.status, answer.response)
            except mlflow.MlflowException as error:
                cases[name][title] = (*case, error.get_http_status_code(), error.serialize_as_json())

    steps = make_column_transformer((SimpleImputer(), list(NUMBERS)), (OneHotEncoder(), ["country"]))
    pipeline = make_pipeline(steps, LogisticRegression()).fit(FRAME, np.array(["fine", "fraud"])[TWO])
    save("pipeline", mlflow.sklearn, pipeline, frame_cases(FRAME), FRAME, skops_trusted_types=["numpy.dtype"])
    linear = LogisticRegression().fit(MATRIX, THREE)
    pickled = {"serialization_format": "cloudpickle", "pyfunc_predict_fn": "predict_proba"}
    save("probabilities", mlflow.sklearn, linear, array_frame_cases(), **pickled)

    few, table = {"n_estimators": 5, "n_jobs": 1}, frame_cases(NUMBERS)
    classifier = xgboost.XGBClassifier(**few).fit(NUMBERS, TWO)
    save("xgboost_classifier", mlflow.xgboost, classifier, table, NUMBERS)
    save("xgboost_booster", mlflow.xgboost, classifier.get_booster(), table, NUMBERS, model_format="json")
    for objective, target, classes in ("softmax", THREE, 3), ("softprob", TWO, 2):
        booster = xgboost.train(
            {"objective": f"multi:{objective}", "num_class": classes}, xgboost.DMatrix(MATRIX, target), 3
        )
        save(f"xgboost_{objective}", mlflow.xgboost, booster, matrix_cases(), MATRIX)
    labels = xgboost.XGBClassifier(**few).fit(MATRIX, MATRIX[:, :2] > 0)
    save("xgboost_labels", mlflow.xgboost, labels, array_frame_cases())

    wrapper = lightgbm.LGBMClassifier(**few, verbose=-1).fit(NUMBERS, TWO * 7 + 3)
    save("lightgbm_wrapper", mlflow.lightgbm, wrapper, table, NUMBERS)
    save("lightgbm_booster", mlflow.lightgbm, wrapper.booster_, table, NUMBERS)
    classes = lightgbm.LGBMClassifier(**few, verbose=-1).fit(MATRIX, THREE).booster_
    save("lightgbm_classes", mlflow.lightgbm, classes, array_frame_cases())

    by_name = {"by name": as_json(inputs={"X": MATRIX[:2].tolist()})}
    by_name["rows by name"] = as_json(instances=[{"X": row} for row in MATRIX[:2].tolist()])
    save("onnx_maps", mlflow.onnx, to_onnx(linear, MATRIX[:1].astype("f4")), {**matrix_cases(), **by_name})
    named = pd.DataFrame(MATRIX, columns=["a", "items", "c"])
    ridge = to_onnx(Ridge().fit(MATRIX, SCORE), MATRIX[:1].astype("f4"))
    save(
        "onnx_columns", mlflow.onnx, ridge, frame_cases(named), signature=mlflow.models.infer_signature(named)
    )

    (folder / "fee.py").write_text(CODE)
    save("function", mlflow.pyfunc, str(folder / "fee.py"), frame_cases(FRAME), (FRAME, {"rate": 2.0}))
    (folder / "fee.py").unlink()

    def count(model_input):
        return [{"tags": len(tags), "first": tags[:1]} for tags in model_input["tags"].map(list)]

    tags = {"records": as_json(dataframe_records=[{"tags": ["a", "b"]}, {"tags": ["c"]}])}
    save("nested", mlflow.pyfunc, count, tags, pd.DataFrame({"tags": [["a"], ["b", "c"]]}))
    (folder / "cases").write_bytes(pickle.dumps(cases))
