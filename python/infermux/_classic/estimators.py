"""Whatever has scikit-learn's interface, as XGBoost's and LightGBM's wrappers do too."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from infermux._optional import is_instance
from infermux._worker import LoadError
from infermux._worker.arrays import Array

from . import boosters, lineage
from .declared import Declared
from .predictor import Predictor
from .schema import Column

_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


class Estimator(Predictor):
    def __init__(self, estimator: Any, declared: Declared) -> None:
        self.estimator = estimator
        self._methods = _methods(estimator)
        _check_fitted(estimator)
        self.outputs = list(self._methods)
        library = type(estimator).__module__.partition(".")[0]
        version = getattr(sys.modules.get(library), "__version__", "")
        self.engine = f"{_DISTRIBUTIONS.get(library, library)} {version}".strip()
        self.classes = list(estimator.classes_) if _has_one_target(estimator) else ()
        self._names: list[str] = []

        last = estimator.steps[-1][1] if len(getattr(estimator, "steps", ())) == 1 else estimator
        if is_instance(last, "xgboost", "XGBModel"):
            self.columns, self.takes_codes = boosters.xgboost_columns(last.get_booster()), True
        elif is_instance(last, "lightgbm", "LGBMModel"):
            self.columns, self.takes_codes = boosters.declared_lightgbm_columns(last.booster_, declared), True
        else:
            self._infer_columns(estimator, declared)

    def _infer_columns(self, estimator: Any, declared: Declared) -> None:
        first = lineage.first_step(estimator)
        names = lineage.fitted_names(first)
        count = len(names) or getattr(first, "n_features_in_", 0)
        if not names and lineage.reads_documents(estimator) and len(declared.names) <= 1:
            self.columns, self.takes_documents = [Column(type="text", missing="refused")], True
            return
        if not count:
            count, names = len(declared.names), declared.names if any(declared.names) else []
        columns = [Column(name) for name in names or [""] * count]
        categorical = [columns[place] for place in declared.categorical([each.name for each in columns])]
        self.custom_steps = lineage.infer(estimator, columns, categorical)
        self.columns = columns or None
        self.needs_names = bool(names) and lineage.picks_columns(estimator)
        # A frame takes longer to make than a small model takes to run, so a library's lone one gets none.
        has_parts = bool(self.custom_steps) or any(map(_has_parts, vars(estimator).values()))
        self.takes_frame = bool(names) and (self.needs_names or has_parts)
        self._names = names

    def gather(self, values: Sequence[Any]) -> Any:
        if self.takes_frame:
            return dict(zip(self._names, values))
        return values[0] if self.takes_documents else super().gather(values)

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        if self.takes_frame:
            import pandas

            rows = pandas.DataFrame(rows, columns=None if isinstance(rows, dict) else self._names, copy=False)
        # A step may change its input in place, and the next call must not see that.
        copies = {name: rows.copy() if len(wanted) > 1 else rows for name in wanted}
        return {name: _array(getattr(self.estimator, self._methods[name])(copies[name])) for name in wanted}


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
