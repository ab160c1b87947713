"""Trees run in the server itself, and answer as their libraries do."""

import json
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from bench.peers import install
from classic import trees
from harness import cached, run
from harness.inference import infer, refused

NO_PYTHON = {"INFERMUX_PYTHON": "/nonexistent/python", "PATH": "", "VIRTUAL_ENV": ""}


@pytest.fixture(scope="module")
def folder():
    return cached("trees", trees.build)


def check_answers(server, folder, only=None):
    """In one request, which is run in blocks, and in small ones, which are run row by row."""
    client = server.grpc_client()
    for name, (inputs, answers) in pickle.loads(folder.with_suffix(".cases").read_bytes()).items():
        if only and name not in only:
            continue
        got = infer(client, name, inputs)
        assert list(got) == list(answers), name
        last = infer(client, name, {key: values[-7:] for key, values in inputs.items()})
        for output, wanted in answers.items():
            if output == "label":
                labels = [each.decode() if isinstance(each, bytes) else each for each in got[output].tolist()]
                assert labels == wanted.tolist(), name
            else:
                np.testing.assert_allclose(
                    got[output], np.float64(wanted), 1e-5, 1e-6, err_msg=name, strict=True
                )
            np.testing.assert_array_equal(last[output], got[output][-7:], err_msg=name)


def workers(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def test_boosters_answer_as_their_libraries_do_with_no_python(folder, start):
    server = start("serve", folder / "boosters", env=NO_PYTHON)
    check_answers(server, folder / "boosters")
    assert workers(server) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "libraries",
    [("xgboost==1.7.6", "lightgbm==3.3.5"), ("xgboost-cpu==2.1.4", "lightgbm==4.1.0")],
    ids="-".join,
)
def test_an_older_versions_files_answer_as_that_version_does(start, tmp_path, libraries):
    of_their_time = "numpy==1.26.4", "pandas==2.1.4", "scikit-learn==1.3.2"
    python = (
        install.environment("-".join(libraries).replace("==", "-"), *libraries, *of_their_time) / "bin/python"
    )
    subprocess.run(
        [python, "-m", "classic.older", tmp_path / "older"], cwd=Path(__file__).parents[1], check=True
    )
    check_answers(start("serve", tmp_path / "older", env=NO_PYTHON), tmp_path / "older")


@pytest.mark.parametrize(
    "names",
    [
        ["forest", "boosted_two", "histogram_categories"],
        pytest.param(None, marks=pytest.mark.slow),
    ],
)
def test_pickled_trees_are_exported_and_their_workers_exit(folder, repository, start, names):
    for name in names or [path.name for path in (folder / "pickles").iterdir()]:
        shutil.copytree(folder / "pickles" / name, repository / name)
    server = start("serve", repository)
    check_answers(server, folder / "pickles", names)
    assert workers(server) == []

    client = server.grpc_client()
    with refused("INVALID_ARGUMENT", "the column 'x1' holds NaN"):
        infer(client, "boosted_two", {"input": np.array([[0, np.nan, 0, 0, 0]])})
    with refused("INVALID_ARGUMENT", "the column 'x0' holds infinity"):
        infer(client, "forest", {"input": np.array([[1e39, 0, 0, 0, 0]])})


@pytest.mark.parametrize(
    "names",
    [
        ["xgboost_linear_ubj", "stopped_booster"],
        pytest.param(["stopped_wrapper", "own_start", "own_missing"], marks=pytest.mark.slow),
    ],
)
def test_a_form_that_is_not_covered_goes_to_its_library(folder, repository, start, names):
    for name in names:
        shutil.copytree(folder / "in_library" / name, repository / name)
    server = start("serve", repository)
    check_answers(server, folder / "in_library", names)
    assert len(workers(server)) >= len(names)


@pytest.mark.parametrize(
    ("saver", "said"),
    [
        ("wrapper", "to the best iteration, as in the scikit-learn wrapper"),
        ("booster", "rounds and not the best iteration, as in Booster.predict"),
    ],
)
def test_check_says_which_rounds_are_used(folder, saver, said):
    assert said in run("check", folder / f"boosters/stopped_two_{saver}/1/model.json", env=NO_PYTHON).stdout


def test_a_configuration_gives_the_tensors_its_names_datatypes_and_shapes(folder, repository, start):
    cases = pickle.loads((folder / "boosters.cases").read_bytes())
    repository.add(
        "renamed",
        folder / "boosters/lightgbm_regression/1/model.txt",
        """max_batch_size: 8 input { name: "x" data_type: TYPE_FP64 dims: 5 }
        output { name: "y" data_type: TYPE_FP32 dims: 1 }""",
        filename="model.txt",
    )
    repository.add(
        "texts",
        folder / "boosters/lightgbm_categories/1/model.txt",
        'max_batch_size: 8 input { name: "cells" data_type: TYPE_STRING dims: 5 }',
        filename="model.txt",
    )
    shutil.copytree(folder / "boosters/lightgbm_regression", repository / "plain")
    client = start("tritonserver", "--model-repository", repository, env=NO_PYTHON).grpc_client()

    inputs, answers = cases["lightgbm_regression"]
    got = infer(client, "renamed", {"x": inputs["input"][:8]})["y"]
    np.testing.assert_allclose(got, np.float32(answers["prediction"][:8, None]), atol=1e-6, strict=True)
    assert len(infer(client, "plain", inputs)["prediction"]) == len(inputs["input"])

    inputs, answers = cases["lightgbm_categories"]
    cells = np.column_stack([values[:8].astype(str) for values in inputs.values()]).astype(object)
    got = infer(client, "texts", {"cells": cells})["prediction"]
    np.testing.assert_allclose(got, answers["prediction"][:8, None], strict=True)
    cells[0, 0] = "plenty"
    with refused("INVALID_ARGUMENT", "the column 'amount' takes numbers"):
        infer(client, "texts", {"cells": cells})


def test_a_damaged_file_is_a_load_error_that_says_why(folder, repository, start):
    def xgboost(name, key, value):
        model = json.loads((folder / "boosters/xgboost_reg_gamma_json/1/model.json").read_text())
        model["learner"]["gradient_booster"]["model"]["trees"][2][key][1] = value
        repository.add(name, json.dumps(model).encode(), filename="model.json")

    text = (folder / "boosters/lightgbm_binary/1/model.txt").read_text()
    xgboost("cycle", "left_children", 0)
    xgboost("child", "right_children", 9999)
    xgboost("feature", "split_indices", 5)
    head, _, rest = text.partition("\nleft_child=")
    repository.add("leaf", f"{head}\nleft_child=-99 {rest.partition(' ')[2]}".encode(), filename="model.txt")
    repository.add(
        "cut", (folder / "boosters/xgboost_dart_ubj/1/model.ubj").read_bytes()[:-9], filename="model.ubj"
    )
    shutil.copytree(folder / "in_library/xgboost_linear_ubj", repository / "linear")
    shutil.copytree(folder / "boosters/lightgbm_binary", repository / "sound")
    server = start("serve", repository, env=NO_PYTHON)
    reasons = {row["name"]: row.get("reason") for row in server.post("/v2/repository/index").json()}
    assert "the branches of tree 2 lead in a circle" in reasons["cycle"]
    assert "tree 2 has no node 9999" in reasons["child"]
    assert "tree 2 splits on feature 5, and the model has 5 features" in reasons["feature"]
    assert "tree 0 has no node -99" in reasons["leaf"]
    assert "UBJSON is cut short" in reasons["cut"]
    assert "the booster `gblinear`, so it needs its library" in reasons["linear"]
