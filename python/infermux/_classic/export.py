"""Writes a pickled tree model as data, so that the server can run it and stop this worker.

`crates/runtimes/trees/src/files/export.rs` reads the file, which is UBJSON. It also holds rows with the
library's own answers, and the server keeps the worker unless it gets the same.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from infermux._optional import is_instance
from infermux._worker.arrays import DTYPES, Array

from . import sklearn_trees
from .boosters import LightGBM, XGBoost
from .estimators import Estimator
from .predictor import Predictor
from .rows import MISSING_INTEGER, MISSING_TEXT, RowReader
from .schema import Column, by_name, is_number, plain

_VERSION = 1
_CHECKED_ROWS = 64
_CHECKED_CELLS = 1 << 20
_SEARCHES = ("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV")


def write(predictor: Predictor, path: str) -> None:
    """Writes nothing for a model that is more than trees."""
    columns, labels = predictor.columns or [], [plain(each) for each in predictor.classes]
    model = _innermost(predictor.estimator) if isinstance(predictor, Estimator) else predictor
    has_usual_outputs = list(predictor.outputs) == (["label", "probabilities"] if labels else ["prediction"])
    if predictor.mismatch or not (columns and has_usual_outputs and all(map(_is_plain, labels))):
        return
    body: dict[str, Any]
    if (booster := _booster_file(model)) is not None:
        coded = [place for place, column in enumerate(columns) if column.dtype == "code"]
        header, body, thresholds = None, {"booster": booster}, {}
    elif forest := sklearn_trees.read(model, columns):
        coded, header, thresholds = forest.coded, forest.header, forest.thresholds()
        body = {"base": forest.base, "trees": forest.trees}
    else:
        return
    if not all(_is_readable(column, place in coded) for place, column in enumerate(columns)):
        return

    checks = _Checks(predictor, coded, thresholds)
    refusals = {"refuses_missing": checks.refuses(np.nan), "refuses_infinite": checks.refuses(np.inf)}
    described = json.dumps({"labels": labels, "coded": coded, "forest": header, **refusals})
    answers = checks.answers(with_missing=not refusals["refuses_missing"])
    # The server takes the file's being there to mean that it is whole.
    partial = Path(path + ".partial")
    with partial.open("wb") as file:
        _dump({"version": _VERSION, "header": described, **answers, **body}, file)
    partial.rename(path)


def _innermost(estimator: Any) -> Any:
    """Looks through the wrappers that only pass rows and answers on."""
    kind = type(estimator)
    if kind.__module__.startswith("sklearn."):
        if kind.__name__ in _SEARCHES:
            return _innermost(estimator.best_estimator_)
        if kind.__name__ == "Pipeline" and len(estimator.steps) == 1:
            return _innermost(estimator.steps[0][1])
    return estimator


def _booster_file(model: Any) -> bytes | None:
    if isinstance(model, XGBoost):
        return bytes(model.booster.save_raw("ubj"))
    if isinstance(model, LightGBM):
        return str(model.booster.model_to_string()).encode()
    # A subclass may predict in its own way.
    if type(model).__module__ not in ("xgboost.sklearn", "lightgbm.sklearn") or callable(model.objective):
        return None
    if is_instance(model, "lightgbm", "LGBMModel"):
        changes_answers = any(name.startswith(("pred_", "predict_")) for name in model.get_params())
        return None if changes_answers else str(model.booster_.model_to_string()).encode()
    if model.missing is not None and not math.isnan(model.missing):
        return None
    # As the wrapper's `save_model` marks it, so that it is used up to its best iteration.
    booster = model.get_booster().copy()
    booster.set_attr(scikit_learn="{}")
    return bytes(booster.save_raw("ubj"))


def _is_plain(value: Any) -> bool:
    return isinstance(value, str) or (is_number(value) and math.isfinite(value))


def _is_readable(column: Column, is_coded: bool) -> bool:
    """Whether the server, which knows only the schema, reads the column as `RowReader` does."""
    is_usual = column.missing in ("nan", "refused") and column.sentinel is None and not column.unread
    return is_usual and (all(map(_is_plain, column.categories)) if is_coded else not column.is_text)


class _Checks:
    """Rows as the trees read them, with values on and around their thresholds."""

    def __init__(self, predictor: Predictor, coded: Sequence[int], thresholds: dict[int, Array]) -> None:
        self._predictor, self._columns, self._coded = predictor, by_name(predictor.columns), set(coded)
        self._random = random = np.random.default_rng(0)
        count = min(_CHECKED_ROWS, max(2, _CHECKED_CELLS // len(self._columns)))
        self._rows = random.normal(size=(count, len(self._columns))) * 10.0 ** random.integers(
            3, size=(count, 1)
        )
        for place, column in enumerate(self._columns.values()):
            if place in self._coded:
                self._rows[:, place] = random.integers(len(column.categories), size=count)
            elif len(thresholds.get(place, ())):
                self._rows[:, place] = random.choice(thresholds[place], count) * random.choice(
                    [0.9, 1, 1.1], count
                )
        self._may_be_missing = np.array([column.missing != "refused" for column in self._columns.values()])

    def refuses(self, value: float) -> bool:
        row = self._rows[:1].copy()
        places = [place for place in range(row.size) if place not in self._coded]
        row[0, [place for place in places if self._may_be_missing[place] or not math.isnan(value)]] = value
        try:
            self._predict(row)
        except ValueError:
            return True
        return False

    def answers(self, with_missing: bool) -> dict[str, Array]:
        is_missing = (self._random.random(self._rows.shape) < 0.1) & self._may_be_missing & with_missing
        rows = np.where(is_missing, np.nan, self._rows)
        results = self._predict(rows)
        places = {plain(each): place for place, each in enumerate(self._predictor.classes)}
        return {
            "rows": rows,
            "scores": np.asarray(results["probabilities" if places else "prediction"], np.float64),
            "classes": np.array([places[plain(each)] for each in results.get("label", ())], np.int32),
        }

    def _predict(self, rows: Array) -> dict[str, Array]:
        arrays = {
            name: _decoded(column, values) if place in self._coded else values
            for place, ((name, column), values) in enumerate(zip(self._columns.items(), rows.T))
        }
        return self._predictor.predict(RowReader(self._predictor).read(arrays), self._predictor.outputs)


def _decoded(column: Column, codes: Array) -> Array:
    """The categories, as a request would have them."""
    missing = {"BYTES": MISSING_TEXT, "INT64": MISSING_INTEGER}.get(column.datatype, np.nan)
    known = [str(each).encode() if column.is_text else each for each in column.categories]
    cells = [missing if math.isnan(code) else known[int(code)] for code in codes]
    return np.array(cells, DTYPES[column.datatype])


def _dump(value: Any, file: BinaryIO) -> None:
    if isinstance(value, dict):
        file.write(b"{")
        for key, each in value.items():
            file.write(_integer(len(key)) + key.encode())
            _dump(each, file)
        file.write(b"}")
    elif isinstance(value, list):
        file.write(b"[")
        for each in value:
            _dump(each, file)
        file.write(b"]")
    elif isinstance(value, bytes):
        file.writelines([b"[$U#", _integer(len(value)), value])
    elif isinstance(value, np.ndarray):
        marker, dtype = (b"D", ">f8") if value.dtype.kind == "f" else (b"l", ">i4")
        file.writelines([b"[$", marker, b"#", _integer(value.size), value.astype(dtype).tobytes()])
    elif isinstance(value, str):
        file.writelines([b"S", _integer(len(value.encode())), value.encode()])
    else:
        file.write(_integer(value))


def _integer(value: int) -> bytes:
    return b"L" + struct.pack(">q", value)
