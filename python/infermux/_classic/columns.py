"""Works out which of a scikit-learn estimator's columns are texts.

An estimator does not keep the types that it was fitted on. They show only in what its first steps
learned: an encoder's categories, an imputer's fill values, a vectoriser's being there at all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .predictor import Column, has_text


def _receivers(estimator: Any) -> Iterator[Any]:
    """The estimator, and those inside it that get all of its columns in their places."""
    yield estimator
    inner = [step for _, step in getattr(estimator, "transformer_list", ())]
    for _, step in getattr(estimator, "steps", ()):
        inner.append(step)
        if not _keeps_columns(step):
            break
    # A search, a wrapper of targets or thresholds, histogram boosting, and calibration.
    inner += [getattr(estimator, name, None) for name in ("best_estimator_", "regressor_", "estimator_")]
    inner.append(getattr(estimator, "_preprocessor", None))
    inner += [each.estimator for each in getattr(estimator, "calibrated_classifiers_", ())[:1]]
    members = getattr(estimator, "estimators_", None)
    # Voting and stacking mix unlike members; those of a forest are all alike.
    if isinstance(members, list):
        inner += members if hasattr(estimator, "named_estimators_") else members[:1]
    for each in inner:
        if each is not None:
            yield from _receivers(each)


def _keeps_columns(step: Any) -> bool:
    is_imputer = hasattr(step, "statistics_")
    return step in (None, "passthrough") or is_imputer or type(step).__name__ == "FunctionTransformer"


def reads_documents(estimator: Any) -> bool:
    return any(hasattr(each, "build_analyzer") for each in _receivers(estimator))


def picks_columns(estimator: Any) -> bool:
    return any(hasattr(each, "transformers_") for each in _receivers(estimator))


def learn_types(estimator: Any, columns: Sequence[Column]) -> None:
    for each in _receivers(estimator):
        if hasattr(each, "build_analyzer") and len(columns) == 1:
            columns[0].is_text = True
        for _, part, selection in getattr(each, "transformers_", ()):
            learn_types(part, _select(columns, selection))
        known = getattr(each, "categories_", None)
        if known is None:
            known = [[fill] if isinstance(fill, str) else [] for fill in getattr(each, "statistics_", ())]
        if len(known) == len(columns):
            for column, categories in zip(columns, known):
                if len(categories):
                    column.is_text, column.categories = has_text(categories), list(categories)


def _select(columns: Sequence[Column], selection: Any) -> list[Column]:
    """By names, places, a mask or a slice, as a `ColumnTransformer` takes them."""
    places: dict[Any, Any] = {column.name: place for place, column in enumerate(columns)}
    if isinstance(selection, slice):
        # A slice of names includes its end.
        stop = places[selection.stop] + 1 if isinstance(selection.stop, str) else selection.stop
        return list(columns[places.get(selection.start, selection.start) : stop : selection.step])
    keys = np.atleast_1d(selection)
    chosen = np.flatnonzero(keys) if keys.dtype == bool else keys
    return [columns[places.get(key, key)] for key in chosen.tolist()]
