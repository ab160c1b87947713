"""Whatever has scikit-learn's interface, as XGBoost's and LightGBM's wrappers do too."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from infermux._optional import is_instance
from infermux._worker import LoadError
from infermux._worker.arrays import Array

from . import boosters, columns
from .predictor import Column, Predictor

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


class Estimator(Predictor):
    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._methods = _methods(estimator)
        _check_fitted(estimator)
        self.outputs = list(self._methods)
        library = type(estimator).__module__.partition(".")[0]
        version = getattr(sys.modules.get(library), "__version__", "")
        self.engine = f"{_DISTRIBUTIONS.get(library, library)} {version}".strip()
        self.classes = list(estimator.classes_) if _has_one_target(estimator) else ()
        self._frame: Any = None

        last = estimator.steps[-1][1] if len(getattr(estimator, "steps", ())) == 1 else estimator
        if is_instance(last, "xgboost", "XGBModel"):
            self.columns = boosters.xgboost_columns(last.get_booster())
        elif is_instance(last, "lightgbm", "LGBMModel"):
            self.columns = boosters.lightgbm_columns(last.booster_)
        else:
            self._read_columns(estimator)

    def _read_columns(self, estimator: Any) -> None:
        names = list(getattr(estimator, "feature_names_in_", ()))
        if not names and columns.reads_documents(estimator):
            self.columns, self.takes_documents = [Column(is_text=True)], True
            return
        count = getattr(estimator, "n_features_in_", 0)
        self.columns = [Column(name) for name in names or [""] * count] or None
        columns.learn_types(estimator, self.columns or ())
        self.needs_names = bool(names) and columns.picks_columns(estimator)
        # A frame takes longer to make than a small model takes to run, so a lone one gets none.
        if names and (self.needs_names or any(map(_has_parts, vars(estimator).values()))):
            import pandas

            self._frame = lambda data: pandas.DataFrame(data, columns=names, copy=False)

    def gather(self, values: Sequence[Array]) -> Any:
        if self._frame:
            return {column.name: each for column, each in zip(self.columns or (), values)}
        return values[0] if self.takes_documents else super().gather(values)

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        if self._frame:
            rows = self._frame(rows)
        # A step may change its input in place, and the next call must not see that.
        copies = {name: rows.copy() if len(wanted) > 1 else rows for name in wanted}
        return {name: _array(getattr(self._estimator, self._methods[name])(copies[name])) for name in wanted}


def _check_fitted(estimator: Any) -> None:
    # A transformer may have nothing to learn, and a class of the author's may keep its state anywhere.
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    if type(last).__module__.startswith("sklearn.") and hasattr(last, "predict"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(last)
        except NotFittedError:
            raise LoadError(
                "the model has learned nothing; hint: check that it was fitted before it was saved"
            ) from None


def _has_parts(value: Any) -> bool:
    """Whether an attribute holds steps or functions, which may want a frame."""
    is_steps = isinstance(value, list) and any(isinstance(each, tuple) for each in value[:1])
    return is_steps or callable(value) or hasattr(value, "fit")


def _has_one_target(estimator: Any) -> bool:
    classes = getattr(estimator, "classes_", None)
    return classes is not None and not any(np.ndim(each) for each in classes)


def _methods(estimator: Any) -> dict[str, str]:
    """The method behind each output."""
    if not hasattr(estimator, "predict"):
        if hasattr(estimator, "transform"):
            return {"output": "transform"}
        raise LoadError(
            f"the file holds a {type(estimator).__name__}, which has neither `predict` nor `transform`; "
            "hint: save the fitted estimator or pipeline alone, or serve it from a model.py"
        )
    if not hasattr(estimator, "classes_"):
        return {"prediction": "predict"}
    for output, method in ("probabilities", "predict_proba"), ("scores", "decision_function"):
        if hasattr(estimator, method) and _has_one_target(estimator):
            return {"label": "predict", output: method}
    return {"label": "predict"}


def _array(result: Any) -> Array:
    return np.asarray(result.toarray() if hasattr(result, "toarray") else result)
