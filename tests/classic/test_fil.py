"""Configurations for Triton's FIL backend give FIL's numbers, in FIL's shapes."""

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy.special import softmax

from harness.inference import infer

RANDOM = np.random.default_rng(5)
ROWS = RANDOM.normal(size=(200, 4)).astype("f4")
TWO = (ROWS[:, 0] + RANDOM.normal(size=200) > 0).astype(int)
THREE = TWO + (ROWS[:, 1] > 0.5)
ASKED = ROWS[:20]
PROBABILITIES = {"is_classifier": "true", "predict_proba": "true", "threshold": 0.5}
CLASS = {"output_class": "true", "threshold": 0.3}


def boosted(labels, **settings):
    return xgboost.train({"nthread": 1, **settings}, xgboost.DMatrix(ROWS, labels), 5)


def stopped_early():
    rounds = {"num_boost_round": 50, "early_stopping_rounds": 5, "verbose_eval": False}
    checked = [(xgboost.DMatrix(ROWS[100:], TWO[100:]), "held_out")]
    settings = {"nthread": 1, "objective": "binary:logistic"}
    booster = xgboost.train(settings, xgboost.DMatrix(ROWS[:100], TWO[:100]), evals=checked, **rounds)
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    return booster


def light(labels, **settings):
    return lightgbm.train({"num_threads": 1, "verbose": -1, **settings}, lightgbm.Dataset(ROWS, labels), 5)


def scores(booster):
    return booster.predict(xgboost.DMatrix(ASKED) if isinstance(booster, xgboost.Booster) else ASKED)


def both(booster):
    return np.column_stack([1 - scores(booster), scores(booster)])


@pytest.fixture(scope="module")
def cases():
    """For each model: its booster, its output's shape as written, its parameters, and FIL's answer."""
    binary, stopped = boosted(TWO, objective="binary:logistic"), stopped_early()
    logistic, regressor = boosted(TWO, objective="reg:logistic"), boosted(ROWS[:, 2])
    pair, triple = (boosted(y, objective="multi:softprob", num_class=y.max() + 1) for y in (TWO, THREE))
    each_against_rest = light(THREE, objective="multiclassova", num_class=3)
    light_binary = light(TWO, objective="binary")
    return {
        "class_1": (binary, "dims: 1", PROBABILITIES, scores(binary)),
        "reshaped": (binary, "dims: 1 reshape { shape: 1 }", PROBABILITIES, scores(binary)[:, None]),
        "both": (light_binary, "dims: 2", PROBABILITIES, both(light_binary)),
        "threshold": (binary, "dims: 1", {**CLASS, "algo": "ALGO_AUTO"}, scores(binary) > 0.3),
        "stopped": (stopped, "dims: 2", PROBABILITIES, both(stopped)),
        "logistic": (logistic, "dims: 2", PROBABILITIES, both(logistic)),
        "regressor": (regressor, "dims: 1", {"is_classifier": "false"}, scores(regressor)),
        "pair": (pair, "dims: 1", CLASS, scores(pair).argmax(1)),
        "triple": (triple, "dims: 1", CLASS, scores(triple).argmax(1)),
        "no_classifier": (triple, "dims: 3", {"is_classifier": "false"}, scores(triple)),
        "one_against_rest": (
            *(each_against_rest, "dims: 3", PROBABILITIES),
            softmax(each_against_rest.predict(ASKED, raw_score=True), axis=1),
        ),
        "too_narrow": (triple, "dims: 1", PROBABILITIES, None),
    }


@pytest.fixture(scope="module")
def server(cases, module_repository, module_start):
    for name, (booster, shape, parameters, _) in cases.items():
        if isinstance(booster, xgboost.Booster):
            kind, filename, content = "xgboost_json", "xgboost.json", bytes(booster.save_raw("json"))
        else:
            kind, filename, content = "lightgbm", "model.txt", booster.model_to_string().encode()
        config = f"""
            backend: "fil" max_batch_size: 256
            input {{ name: "input__0" data_type: TYPE_FP32 dims: 4 }}
            output {{ name: "output__0" data_type: TYPE_FP32 {shape} }}
        """
        for key, value in {"model_type": kind, **parameters}.items():
            config += f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
        module_repository.add(name, content, config, filename=filename)
    flags = ["--model-repository", module_repository, "--model-control-mode=explicit"]
    return module_start("tritonserver", *flags)


@pytest.mark.parametrize(
    "name",
    [
        *("class_1", "reshaped", "both", "threshold", "stopped", "logistic"),
        *("regressor", "pair", "triple", "no_classifier", "one_against_rest"),
    ],
)
def test_the_parameters_and_dims_choose_the_answer(server, cases, name):
    client = server.grpc_client()
    client.load_model(name)
    got = infer(client, name, {"input__0": ASKED})["output__0"]
    client.unload_model(name)
    np.testing.assert_allclose(got, np.float32(cases[name][3]), atol=1e-6, strict=True)
    assert name != "threshold" or "the parameter algo is ignored" in server.log


def test_dims_that_the_model_cannot_fill_are_refused(server):
    error = server.post("/v2/repository/models/too_narrow/load").json()["error"]
    assert "the probabilities of 3 classes" in error
    assert "`dims: [3]`" in error
