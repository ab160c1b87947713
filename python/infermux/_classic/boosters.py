"""XGBoost's and LightGBM's own models. They take a matrix, with a code for each category."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from infermux._worker import LoadError
from infermux._worker.arrays import Array

from .declared import Declared
from .lightgbm_categories import find_places
from .predictor import Predictor, classified, softmax
from .schema import Column, plain

_XGBOOST_TYPES = {"int": "integer", "i": "boolean"}


def _first_line(error: Exception) -> str:
    """Without the time, source file and stack that the libraries add."""
    return re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error).strip().partition("\n")[0])[:300]


class XGBoost(Predictor):
    takes_codes = True

    @classmethod
    def read(cls, path: str) -> XGBoost:
        import xgboost

        # From memory, since from a file the library takes the extension's word for the format.
        content = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
        try:
            if len(content) < 16:
                raise ValueError("it is nearly empty")
            return cls(xgboost.Booster(model_file=bytearray(content)))
        except ValueError as error:
            if content.startswith(b"{"):
                hint = "check that it is whole and from save_model; if a later version wrote it, "
                hint += "`pip install --upgrade xgboost`"
            else:
                hint = "if it has the binary format of old, `pip install 'xgboost<3.1'`, "
                hint += "or save it as .ubj with such a version"
            cause = f"XGBoost {xgboost.__version__} cannot read the file: {_first_line(error)}"
            raise LoadError(f"{cause}; hint: {hint}") from None

    def __init__(self, booster: Any) -> None:
        import xgboost

        self.engine = f"xgboost {xgboost.__version__}"
        self.columns = xgboost_columns(booster)
        self.booster = booster
        booster.set_param({"device": "cpu"})
        learner = json.loads(booster.save_config())["learner"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self._library, self._rounds = self.engine, (0, 0)
        if booster.attr("best_iteration") and not self._is_linear:
            # As the call that the file's author would make; `files/xgboost/mod.rs` follows the same rule.
            if booster.attr("scikit_learn") is None:
                self.use_all_trees("Booster.predict")
            else:
                self._rounds = 0, booster.best_iteration + 1
                used = f"{self._rounds[1]} of {booster.num_boosted_rounds()} rounds"
                self.engine += f" ({used}, to the best iteration, as in the scikit-learn wrapper)"
        objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
        self._gives_only_labels = objective == "multi:softmax"
        if objective.startswith("multi:"):
            self.classes, self.scores_each_class = range(int(sizes["num_class"])), True
        elif objective == "binary:logistic" and sizes.get("num_target", "1") == "1":
            self.classes = range(2)
        self.outputs = ["label", "probabilities"] if self.classes else ["prediction"]

    def use_all_trees(self, caller: str) -> None:
        self._rounds = (0, 0)
        if self.booster.attr("best_iteration") and not self._is_linear:
            used = f"all {self.booster.num_boosted_rounds()} rounds"
            self.engine = f"{self._library} ({used} and not the best iteration, as in {caller})"

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        if self._is_linear:
            from xgboost import DMatrix

            scores = self.booster.predict(DMatrix(rows), self._gives_only_labels, validate_features=False)
        else:
            kind = "margin" if self._gives_only_labels else "value"
            scores = self.booster.inplace_predict(rows, self._rounds, kind, validate_features=False)
        if self._gives_only_labels:
            scores = softmax(scores)
        return classified(scores) if self.classes else {"prediction": scores}


def xgboost_columns(booster: Any) -> list[Column]:
    names = booster.feature_names or [""] * booster.num_features()
    stored = []
    if "c" in (booster.feature_types or ()):
        # Version 3.1 and later keep the categories. Asking the library for them needs PyArrow.
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc", [])
    kinds = booster.feature_types or [""] * len(names)
    lists = map(_xgboost_categories, stored) if len(stored) == len(names) else [[]] * len(names)
    return [
        Column.coded(name, categories)
        if categories
        # A model with no names was fitted on an array, and so on the codes themselves.
        else Column(name, _XGBOOST_TYPES.get(kind, "number"), unlisted=kind == "c" and bool(name))
        for name, kind, categories in zip(names, kinds, lists)
    ]


def _xgboost_categories(stored: dict[str, Any]) -> list[Any]:
    if "offsets" not in stored:
        return list(stored["values"])
    text, ends = bytes(value % 256 for value in stored["values"]), stored["offsets"]
    # Its offsets count characters and its values bytes, so the end of such a list is lost.
    if not text.isascii():
        raise LoadError(
            "XGBoost does not store categories outside ASCII whole; "
            "hint: fit it behind an OrdinalEncoder, and save the pipeline with joblib"
        )
    return [text[start:end].decode() for start, end in zip(ends, ends[1:])]


class LightGBM(Predictor):
    takes_codes = True

    @classmethod
    def read(cls, path: str, declared: Declared) -> LightGBM:
        import lightgbm

        text = Path(path).read_text("utf-8-sig", errors="replace")
        # The library ends the process on some files that are cut short.
        if "\nend of trees" not in text:
            raise LoadError("the LightGBM model is cut short; hint: check that it was copied to its end")
        try:
            # Without the trees' sizes in bytes it does not mind that line ends were changed.
            return cls(lightgbm.Booster(model_str=re.sub(r"\ntree_sizes=.*", "", text, count=1)), declared)
        except (lightgbm.basic.LightGBMError, ValueError) as error:
            raise LoadError(
                f"LightGBM {lightgbm.__version__} cannot read the file: {_first_line(error)}; "
                "hint: if a later version wrote it, `pip install --upgrade lightgbm`"
            ) from None

    def __init__(self, booster: Any, declared: Declared) -> None:
        import lightgbm

        self.engine = f"lightgbm {lightgbm.__version__}"
        self.columns = declared_lightgbm_columns(booster, declared)
        self.booster = booster
        objective = re.search(r"^objective=(\w+)", booster.model_to_string(num_iteration=1), re.MULTILINE)
        if objective and objective[1] in ("binary", "multiclass", "multiclassova"):
            self.classes = range(max(2, booster.num_model_per_iteration()))
            self.scores_each_class = objective[1] != "binary"
        self._uses_softmax = False
        self.outputs = ["label", "probabilities"] if self.classes else ["prediction"]

    def use_softmax(self) -> None:
        """Over the classes' margins, where `multiclassova` would give each its own sigmoid."""
        self._uses_softmax = self.scores_each_class

    def predict(self, rows: Any, wanted: Collection[str]) -> dict[str, Array]:
        scores = self.booster.predict(rows, raw_score=self._uses_softmax)
        scores = softmax(scores) if self._uses_softmax else scores
        return classified(scores) if self.classes else {"prediction": scores}


def declared_lightgbm_columns(booster: Any, declared: Declared) -> list[Column]:
    return lightgbm_columns(booster, dict.fromkeys(declared.categorical(_lightgbm_names(booster)), True))


def lightgbm_columns(booster: Any, known: Mapping[int, bool]) -> list[Column]:
    """`known` says of some places whether they had pandas' `category` dtype."""
    names = _lightgbm_names(booster)
    columns = [Column(name) for name in names]
    if lists := booster.pandas_categorical:
        text = booster.model_to_string(1)
        listed = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
        marked = [int(place) for place in listed[1].split(",")] if listed else []
        ranges = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
        for place, categories in zip(find_places(lists, ranges, marked, known), lists):
            columns[place] = Column.coded(names[place], [*map(plain, categories)], place not in marked)
    return columns


def _lightgbm_names(booster: Any) -> list[str]:
    names: list[str] = booster.feature_name()
    return [""] * len(names) if names == [f"Column_{index}" for index in range(len(names))] else names
