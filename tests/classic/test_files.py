"""The files of scikit-learn, XGBoost and LightGBM serve with no code and no configuration."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from classic import files
from classic.estimators import HOLED, PEOPLE, ROWS
from harness import cached
from harness.inference import infer, refused, send

MATRIX = {"input": HOLED.astype(float)}
COLUMNS = {name: PEOPLE[name].to_numpy(object if name == "city" else float) for name in PEOPLE}
TOWNS = {**COLUMNS, "city": np.where(COLUMNS["city"] == "東京", "Kyoto", COLUMNS["city"])}
FIL = """
backend: "fil"
max_batch_size: 256
input { name: "input__0" data_type: TYPE_FP32 dims: 4 }
output { name: "output__0" data_type: TYPE_FP32 dims: %d }
"""
WAITS = (
    "max_batch_size: 8 dynamic_batching { preferred_batch_size: 3 max_queue_delay_microseconds: 30000000 }"
)


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: "{it}" }} }}' for key, it in values.items()
    )


@pytest.fixture(scope="module")
def folder():
    return cached("classic-files", files.build)


@pytest.fixture(scope="module")
def answers(folder):
    return pickle.loads((folder / "answers").read_bytes())


@pytest.fixture(scope="module")
def server(folder, module_repository, module_start):
    repository = module_repository
    shutil.copytree(folder, repository, dirs_exist_ok=True)
    xgboost, lightgbm = folder / "xgboost_two/1/xgboost.json", folder / "lightgbm_two/1/model.txt"
    (repository / "margins/config.pbtxt").write_text(WAITS)
    (repository / "lightgbm_two/1/model.txt").write_bytes(
        b"\xef\xbb\xbf" + lightgbm.read_bytes().replace(b"\n", b"\r\n")
    )
    (repository / "lightgbm_two/1/notes.txt").write_text("trained on Tuesday")
    repository.add(
        "fil_treelite", b"-", FIL % 1 + parameters(model_type="treelite_checkpoint"), filename="checkpoint.tl"
    )
    repository.add("fil_wide", lightgbm, FIL.replace("dims: 4", "dims: 126") % 1, filename="model.txt")
    repository.add("cut_lightgbm", lightgbm.read_bytes()[:900], filename="model.txt")
    repository.add("cut_xgboost", xgboost.read_bytes()[:900], filename="model.json")
    repository.add("disguised", folder / "older/1/model.pkl", filename="model.bst")
    repository.add("lacking", b"cno_such_library\nModel\n.", filename="model.pkl")
    return module_start("serve", repository)


@pytest.fixture(scope="module")
def client(server):
    return server.grpc_client()


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("forest", MATRIX, ["label", "probabilities"]),
        ("clusters", {"input": ROWS.astype(float)}, ["prediction"]),
        ("people", COLUMNS, ["label", "probabilities"]),
        ("reviews", {"input": np.array(files.REVIEWS, object)}, ["label", "probabilities"]),
        ("histogram", TOWNS, ["prediction"]),
        ("wrapped", TOWNS, ["label", "probabilities"]),
        ("xgboost_two", MATRIX, ["label", "probabilities"]),
        ("xgboost_three", MATRIX, ["label", "probabilities"]),
        ("xgboost_towns", TOWNS, ["prediction"]),
        ("lightgbm_two", MATRIX, ["label", "probabilities"]),
        ("lightgbm_towns", TOWNS, ["prediction"]),
    ],
)
def test_a_file_answers_as_its_library_does(server, client, answers, name, inputs, outputs):
    got = infer(client, name, inputs)
    assert list(got) == outputs
    for array, wanted in zip(got.values(), answers[name], strict=True):
        if array.dtype == object:
            assert [each.decode() for each in array] == wanted.tolist()
        else:
            np.testing.assert_allclose(array, wanted, atol=1e-6)
    declared = server.get(f"/v2/models/{name}").json()["outputs"]
    assert [each["shape"] for each in declared] == [[-1, *array.shape[1:]] for array in got.values()]


def test_named_columns_are_the_fields_of_a_tensorflow_serving_instance(server, answers):
    rows = PEOPLE[:12].to_dict("records")
    assert any(np.isnan(row["age"]) for row in rows)
    body = str({"instances": rows}).replace("'", '"').replace("nan", "NaN").encode()
    predictions = server.post("/v1/models/people:predict", data=body).json()["predictions"]
    assert [each["label"] for each in predictions] == answers["people"][0][:12].tolist()


def test_probabilities_have_the_classes_names(server, answers):
    tensor = {"name": "input", "datatype": "FP64", "shape": [1, 4], "data": ROWS[0].tolist()}
    top = {"name": "probabilities", "parameters": {"classification": 3}}
    answer = server.post("/v2/models/forest/infer", json={"inputs": [tensor], "outputs": [top]}).json()
    assert {each.split(":", 1)[1] for each in answer["outputs"][0]["data"]} == {"0:high", "1:low", "2:mid"}


def test_requests_are_joined_and_a_bad_one_fails_alone(server, client, answers):
    rows = ROWS.astype(float)
    first, second = (send(client, "margins", {"input": part}) for part in (rows[:1], rows[1:3]))
    scores = np.concatenate([first.result()["scores"], second.result()["scores"]])
    np.testing.assert_allclose(scores, answers["margins"][1][:3])
    assert server.statistics("margins")["execution_count"] == 1

    good, bad = (send(client, "margins", {"input": part}) for part in (rows[:2], rows[:1] * np.nan))
    assert good.result()["label"].tolist() == answers["margins"][0][:2].tolist()
    with refused("INVALID_ARGUMENT", "Input X contains NaN"):
        bad.result()


def test_batching_needs_no_configuration(server, client, answers):
    """The model runs in a worker. A native one answers so soon that requests may never queue."""
    before = server.statistics("people")["execution_count"]
    rows = ({name: values[row : row + 1] for name, values in COLUMNS.items()} for row in range(100))
    futures = [send(client, "people", row) for row in rows]
    assert [each.result()["label"][0].decode() for each in futures] == answers["people"][0][:100].tolist()
    assert server.statistics("people")["execution_count"] - before < 100


def test_a_pipeline_whose_rows_affect_each_other_is_not_batched(server, client):
    assert "depends on the other rows" in server.log
    with ThreadPoolExecutor(8) as pool:
        alone = pool.map(lambda row: infer(client, "centred", {"input": row[None]}), ROWS[:24].astype(float))
        assert len({each["prediction"].item() for each in alone}) == 1


def test_a_blank_or_unknown_category_is_missing(client):
    rows = {name: np.repeat(values[:1], 2) for name, values in TOWNS.items()}
    blank, unknown = infer(client, "lightgbm_towns", {**rows, "city": np.array(["", "Bern"], object)})[
        "prediction"
    ]
    assert blank == unknown


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("moved", "`pip install scikit-learn==0."),
        ("lacking", "`pip install no_such_library`"),
        ("unfitted", "fitted before it was saved"),
        ("disguised", "the file is a pickle"),
        ("cut_lightgbm", "cut short"),
        ("cut_xgboost", "check that it is whole"),
        ("fil_treelite", "a Treelite checkpoint"),
        ("fil_wide", "has 126 features in the configuration, but 4"),
    ],
)
def test_a_file_that_cannot_be_served_says_why(server, name, reason):
    (row,) = (row for row in server.post("/v2/repository/index").json() if row["name"] == name)
    assert reason in row["reason"]


def test_another_versions_file_serves_with_a_warning_if_it_runs(server, client):
    assert infer(client, "older", {"input": np.zeros((2, 4))})["prediction"].shape == (2,)
    assert "answers may be wrong: scikit-learn 0." in server.log


def test_a_lone_file_serves_and_a_model_py_keeps_the_files_beside_it(folder, repository, start):
    code = "class TritonPythonModel:\n    def execute(self, requests): ..."
    tensors = (
        'input { name: "x" data_type: TYPE_FP32 dims: 1 } output { name: "y" data_type: TYPE_FP32 dims: 1 }'
    )
    repository.add("own", code, tensors, files={"1/model.joblib": folder / "forest/1/model.joblib"})
    server = start("serve", repository, folder / "margins/1/any.pkl")
    assert server.get("/v2/models/own/config").json()["backend"] == "python"
    (prediction,) = server.post("/v1/models/any:predict", json={"instances": [[3, -3, 1, 0]]}).json()[
        "predictions"
    ]
    assert prediction["label"] == 2
