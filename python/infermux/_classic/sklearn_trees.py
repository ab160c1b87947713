"""Reads the arrays of scikit-learn's trees, forests and boosting, for `export`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from infermux._worker.arrays import Array

from .schema import Column, missing_kind, plain

_LINKS: dict[str, Any] = {
    "IdentityLink": "identity",
    "LogLink": "exp",
    "LogitLink": {"sigmoid": 1},
    "HalfLogitLink": {"sigmoid": 2},
    "MultinomialLogit": "softmax",
}
#: No check is made at a threshold beyond this, which FP32 could not hold.
_LARGEST_CHECKED = 1e30


@dataclass
class Forest:
    """`header` is `Forest` in `export.rs`, and each of `trees` is what `read_tree` there reads."""

    header: dict[str, Any]
    base: Array
    trees: list[dict[str, Any]]
    #: The columns in which the trees read a category's place among the column's.
    coded: list[int] = field(default_factory=list)

    def thresholds(self) -> dict[int, Array]:
        """Some of each feature's."""
        features, thresholds, left = (
            np.concatenate([tree[name][:256] for tree in self.trees])
            for name in ("features", "thresholds", "left")
        )
        is_split = (left >= 0) & (abs(thresholds) < _LARGEST_CHECKED)
        return {
            int(each): thresholds[is_split & (features == each)] for each in np.unique(features[is_split])
        }


def read(model: Any, columns: Sequence[Column]) -> Forest | None:
    """`None` for any other estimator, and for a subclass, which may predict in its own way."""
    if not type(model).__module__.startswith("sklearn."):
        return None
    name = type(model).__name__.removesuffix("Classifier").removesuffix("Regressor")
    if name in ("DecisionTree", "ExtraTree"):
        return _averaged(model, [model])
    if name in ("RandomForest", "ExtraTrees"):
        return _averaged(model, model.estimators_)
    if name == "GradientBoosting" and model.init in (None, "zero"):
        return _boosted(model)
    return _histogram(model, columns) if name == "HistGradientBoosting" else None


def _header(model: Any, classes: str, **fields: Any) -> dict[str, Any]:
    usual = {"features": int(model.n_features_in_), "rounds_to_f32": True, "leaf_width": 1, "divisor": 1}
    return {**usual, "classes": classes if hasattr(model, "classes_") else None, **fields}


def _tree(tree: Any, scale: float = 1, output: int = 0) -> dict[str, Any]:
    return {
        "left": tree.children_left,
        "right": tree.children_right,
        "features": tree.feature,
        "thresholds": tree.threshold,
        "missing_left": getattr(tree, "missing_go_to_left", np.zeros(tree.node_count, bool)),
        "values": scale * tree.value[tree.children_left < 0],
        "sets": [],
        "output": output,
    }


def _averaged(model: Any, members: Sequence[Any]) -> Forest:
    width = members[0].tree_.value[0].size
    header = _header(model, "by_probability", link="identity", leaf_width=width, divisor=len(members))
    return Forest(header, np.zeros(width), [_tree(member.tree_) for member in members])


def _boosted(model: Any) -> Forest:
    header = _header(model, "by_margin_from_zero", link=_LINKS[type(model._loss.link).__name__])
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    members = np.ndenumerate(model.estimators_)
    return Forest(
        header, base, [_tree(each.tree_, model.learning_rate, output) for (_, output), each in members]
    )


def _histogram(model: Any, columns: Sequence[Column]) -> Forest | None:
    is_categorical = np.zeros(len(columns), bool) if model.is_categorical_ is None else model.is_categorical_
    coded = np.flatnonzero(is_categorical).tolist()
    # It puts the categorical columns first, and gives their categories codes of its own.
    places = np.array(coded + np.flatnonzero(~is_categorical).tolist())
    own_codes = []
    for place, own in zip(
        coded, model._preprocessor.named_transformers_["encoder"].categories_ if coded else ()
    ):
        codes = {plain(each): code for code, each in enumerate(own) if missing_kind(plain(each)) != "nan"}
        if not codes or codes.keys() != set(columns[place].categories):
            return None
        own_codes.append(np.array([codes[each] for each in columns[place].categories]))

    def tree(predictor: Any, output: int) -> dict[str, Any]:
        nodes, sets = predictor.nodes, []
        is_leaf = nodes["is_leaf"] != 0
        has_set = (nodes["is_categorical"] != 0) & ~is_leaf
        for node in nodes[has_set]:
            codes, words = own_codes[node["feature_idx"]], predictor.raw_left_cat_bitsets[node["bitset_idx"]]
            sets.append({"codes": np.flatnonzero(words[codes // 32] >> codes % 32 & 1)})
        return {
            "left": np.where(is_leaf, -1, nodes["left"].astype(np.int64)),
            "right": nodes["right"],
            "features": places[nodes["feature_idx"]],
            "thresholds": np.where(has_set, np.nan, nodes["num_threshold"]),
            "missing_left": nodes["missing_go_to_left"],
            "values": nodes["value"][is_leaf],
            "sets": sets,
            "output": output,
        }

    header = _header(model, "by_margin", link=_LINKS[type(model._loss.link).__name__], rounds_to_f32=False)
    trees = [tree(each, output) for stage in model._predictors for output, each in enumerate(stage)]
    return Forest(header, np.asarray(model._baseline_prediction, np.float64), trees, coded)
