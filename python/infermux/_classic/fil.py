"""The one output of Triton's FIL backend, for a model that `crates/runtimes/trees` leaves to its library."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from infermux._worker import Host, LoadError, Source
from infermux._worker.arrays import Array
from infermux._worker.configs import model_dims

from .boosters import LightGBM, XGBoost
from .predictor import Predictor, classified
from .schema import Column

_MODEL_TYPES = ("xgboost", "xgboost_json", "xgboost_ubj", "lightgbm")
#: They tune FIL's own kernels, and change no answer.
_IGNORED = (
    "algo",
    "blocks_per_sm",
    "chunk_size",
    "cpu_nthread",
    "layout",
    "storage_type",
    "threads_per_tree",
    "transfer_threshold",
    "use_experimental_optimizations",
    "xgboost_allow_unknown_field",
)


def check(source: Source, host: Host) -> None:
    kind = source.parameters.get("model_type", _MODEL_TYPES[0])
    if kind not in _MODEL_TYPES:
        raise LoadError(
            f"FIL's model_type '{kind}' is not supported; hint: the types are {', '.join(_MODEL_TYPES)}; "
            "serve a scikit-learn model from its joblib file"
        )
    if any(output["name"] == "treeshap_output" for output in source.config["output"]):
        raise LoadError("FIL's treeshap_output is not supported; hint: remove it from the configuration")
    for name in _IGNORED:
        if name in source.parameters:
            host.log("warn", f"the parameter {name} is ignored")


def row_shape(output: dict[str, Any]) -> list[int]:
    """FIL leaves out each dimension of 1, so that `dims: [1]` gives a vector. A `reshape` puts them back."""
    dims = model_dims(output)
    dims = dims[1:] if dims[:1] == [-1] else dims
    return dims if "reshape" in output else [dim for dim in dims if dim != 1]


class Fil(Predictor):
    outputs = ("output__0",)

    def __init__(self, booster: Predictor, source: Source) -> None:
        if isinstance(booster, XGBoost):
            booster.use_all_trees("FIL")
        self._booster, self.engine = booster, booster.engine
        # FIL takes the codes of categories.
        self.columns = [Column(column.name) for column in booster.columns or ()]
        self._gives_probabilities = source.switch("predict_proba", False)
        is_classifier = source.switch("output_class", source.switch("is_classifier", False))
        self._gives_class = is_classifier and not self._gives_probabilities
        text = source.parameters.get("threshold", "0.5")
        try:
            self._threshold = float(text)
        except ValueError:
            raise LoadError(f"the parameter threshold must be a number, not '{text}'") from None
        if isinstance(booster, LightGBM) and self._gives_probabilities:
            booster.use_softmax()
        self._width = self._checked_width(source.config)

    def _checked_width(self, config: dict[str, Any]) -> int:
        """How many numbers a row gets: the configuration's count, if the model can give that."""
        classes = len(self._booster.classes)
        if self._gives_class:
            widths, kind = [1], "a class"
        elif classes > 2:
            widths, kind = [classes], f"the probabilities of {classes} classes"
        elif self._gives_probabilities or self._booster.scores_each_class:
            widths, kind = [2, 1], "the probabilities of both classes, or of class 1"
        else:
            widths, kind = [1], "one number"
        dims = model_dims(config["output"][0])
        width = widths[0] if dims == [-1] else math.prod(row_shape(config["output"][0]))
        if width not in widths:
            raise LoadError(
                f"the output '{config['output'][0]['name']}' has the dims {dims}, but with these parameters "
                f"the model gives {kind} for each row; hint: write `dims: [{widths[0]}]`, "
                "or change predict_proba or is_classifier"
            )
        return width

    def gather(self, values: Sequence[Array]) -> Any:
        return self._booster.gather(values)

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        results = self._booster.predict(rows, self._booster.outputs)
        if self._booster.scores_each_class and self._gives_class:
            result = results["label"]
        elif self._booster.classes and self._width > 1:
            result = results["probabilities"]
        else:
            score = results["probabilities"][:, 1] if self._booster.classes else results["prediction"]
            if self._width == 2:
                result = classified(score)["probabilities"]
            else:
                result = score.astype("f4") > np.float32(self._threshold) if self._gives_class else score
        return {"output__0": result.astype("f4")}
