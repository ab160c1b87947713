"""The tree models of the benchmarks: 300 trees over 40 features, of which 2% are missing."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from bench.peers.install import cached

NAME = "trees-300x40"
FEATURES = 40
TREES = 300
FILES = {"xgboost": "model.ubj", "lightgbm": "model.txt"}
Floats = npt.NDArray[np.float64]


def _sample(count: int, seed: int) -> tuple[Floats, npt.NDArray[np.bool_]]:
    """Every feature bears on the class, some in pairs, so that the trees grow to their full size."""
    weights = np.random.default_rng(0).normal(size=FEATURES)
    random = np.random.default_rng(seed)
    values = random.normal(size=(count, FEATURES)).round(4)
    risk = values @ weights / 3 + (values[:, :8] * values[:, 8:16]).sum(axis=1) / 2
    values[random.random(values.shape) < 0.02] = np.nan
    return values, risk + random.logistic(size=count) > 0


def rows(count: int) -> Floats:
    """None of them was trained on."""
    return _sample(count, seed=2)[0]


def _train(folder: Path) -> None:
    import lightgbm
    import xgboost

    folder.mkdir()
    values, classes = _sample(50_000, seed=1)
    settings = {"objective": "binary:logistic", "max_depth": 6, "eta": 0.1, "nthread": 1}
    xgboost.train(settings, xgboost.DMatrix(values, classes), TREES).save_model(folder / FILES["xgboost"])
    settings = {"objective": "binary", "num_leaves": 63, "num_threads": 1, "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(values, classes), TREES).save_model(folder / FILES["lightgbm"])


def model(library: str) -> Path:
    return cached(NAME, _train) / FILES[library]


def predictor(library: str, values: Floats) -> Callable[[], Any]:
    """The library's fastest call for these rows, on one thread. It gives the second class's probabilities."""
    import lightgbm
    import xgboost

    if library == "lightgbm":
        return partial(lightgbm.Booster(model_file=model(library)).predict, values, num_threads=1)
    booster = xgboost.Booster({"nthread": 1}, model_file=model(library))
    return partial(booster.inplace_predict, values.astype("float32"))
