"""The one output of Triton's FIL backend, which its configuration's parameters choose."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from infermux._worker import Host, LoadError, Source
from infermux._worker.arrays import Array

from .predictor import Predictor

_MODEL_TYPES = ("xgboost", "xgboost_json", "xgboost_ubj", "lightgbm")
#: They tune FIL's own kernels, and change no answer.
_IGNORED = (
    "algo",
    "blocks_per_sm",
    "chunk_size",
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


class Fil(Predictor):
    outputs = ("output__0",)

    def __init__(self, booster: Predictor, source: Source) -> None:
        self._booster, self.engine, self.columns = booster, booster.engine, booster.columns
        # FIL takes the codes of categories.
        for column in self.columns or ():
            column.is_text, column.categories, column.codes = False, (), {}
        self._gives_class = source.switch("is_classifier", source.switch("output_class", False))
        self._gives_probabilities = source.switch("predict_proba", False)
        text = source.parameters.get("threshold", "0.5")
        try:
            self._threshold = float(text)
        except ValueError:
            raise LoadError(f"the parameter threshold must be a number, not '{text}'") from None
        is_multiclass = len(booster.classes) > 2
        if (self._gives_probabilities and not booster.classes) or (is_multiclass and not self._gives_class):
            kind = "a classifier of many classes" if is_multiclass else "no classifier"
            raise LoadError(
                f"the parameters predict_proba and output_class do not fit the model, which is {kind}"
            )

    def gather(self, values: Sequence[Array]) -> Any:
        return self._booster.gather(values)

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        results = self._booster.predict(rows, self._booster.outputs)
        if self._gives_probabilities:
            result = results["probabilities"]
        elif len(self._booster.classes) > 2:
            result = results["label"]
        else:
            score = results["probabilities"][:, 1] if self._booster.classes else results["prediction"]
            result = score > self._threshold if self._gives_class else score
        return {"output__0": result.astype("f4")}
