"""ONNX exports of scikit-learn, XGBoost and LightGBM models answer as those libraries do, on both engines."""

import pickle

import numpy as np
import pytest
import tritonclient.http

from classic import exports
from classic.estimators import ROWS
from harness import cached
from harness.inference import infer, tensors

ENGINES = ("embedded", "onnxruntime")


@pytest.fixture(scope="module")
def folder():
    return cached("classic-exports", exports.build)


@pytest.fixture(scope="module")
def servers(folder, module_start):
    return {engine: module_start("serve", folder / "models", "--onnx-engine", engine) for engine in ENGINES}


def test_both_engines_answer_as_the_libraries_do_and_in_one_form(folder, servers, subtests):
    clients = [server.grpc_client() for server in servers.values()]
    for name, (inputs, expected) in pickle.loads((folder / "cases.pickle").read_bytes()).items():
        with subtests.test(name):
            ours, theirs = (list(infer(client, name, inputs).values()) for client in clients)
            assert [(each.dtype, each.shape) for each in ours] == [
                (each.dtype, each.shape) for each in theirs
            ]
            for got, wanted in zip(ours, expected, strict=False):
                assert_close(got.ravel(), np.ravel(wanted))
            for got, wanted in zip(ours, theirs, strict=True):
                # Summed in FP32, as ONNX Runtime does, a tied vote may fall either way.
                if name != "tied_forest" or got.ndim == 2:
                    assert_close(got, wanted)


def assert_close(got, wanted):
    if got.dtype == object:
        assert got.tolist() == [text if isinstance(text, bytes) else text.encode() for text in wanted]
    else:
        np.testing.assert_allclose(got, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_map_of_probabilities_is_a_matrix_whose_columns_have_the_classes_names(servers, engine):
    server = servers[engine]
    assert server.get("/v2/models/forest_three_words").json()["outputs"] == [
        {"name": "output_label", "datatype": "BYTES", "shape": [-1]},
        {"name": "output_probability", "datatype": "FP32", "shape": [-1, 3]},
    ]
    top = [tritonclient.http.InferRequestedOutput("output_probability", class_count=1)]
    client, rows = server.http_client(), {"X": ROWS[:20]}
    best = client.infer("forest_three_words", tensors(rows, tritonclient.http), outputs=top)
    names = [each.split(b":")[2] for each in best.as_numpy("output_probability").ravel()]
    assert names == infer(client, "forest_three_words", rows)["output_label"].tolist()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["lightgbm_two", "logistic_two_words", "people_forest"])
def test_classifiers_batch(servers, engine, name):
    assert "dynamic_batching" in servers[engine].get(f"/v2/models/{name}/config").json()
