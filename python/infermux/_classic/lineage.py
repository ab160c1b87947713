"""Infers a fitted estimator's columns by following each through its steps.

An estimator does not keep the types that it was fitted on. They show only in what its steps learned: an
encoder's categories, an imputer's fill values, a booster's category lists. So each step is told which of
its features are still the model's own columns, and says the same of its output.

A custom step, meaning any that is not a library's own, may do anything to a column. What later steps
learned is then a guess, which picks between numbers and texts and never changes a value. `trial` tests it.
"""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Optional

import numpy as np

from infermux._optional import is_instance

from . import boosters
from .predictor import CustomStep
from .schema import Column, is_number, missing_kind, plain

_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm")
#: Attributes that hold a fitted estimator: of a search, a wrapper of targets, and most other wrappers.
_WRAPPED = ("best_estimator_", "regressor_", "estimator_")
#: Wrappers that give their input to the estimators inside them, and do not read it themselves.
_FORWARDING = (
    "CalibratedClassifierCV",
    "FixedThresholdClassifier",
    "GridSearchCV",
    "HalvingGridSearchCV",
    "HalvingRandomSearchCV",
    "MultiOutputClassifier",
    "MultiOutputRegressor",
    "OneVsRestClassifier",
    "RandomizedSearchCV",
    "StackingClassifier",
    "StackingRegressor",
    "TransformedTargetRegressor",
    "TunedThresholdClassifierCV",
    "VotingClassifier",
    "VotingRegressor",
)


@dataclass(frozen=True)
class _Feature:
    """One of the model's columns, as a step receives it."""

    column: Column
    name: str
    #: What an imputer has replaced in it: a `missing_kind`, or `sentinel`.
    imputed: str = ""
    #: Whether it has been through a custom step.
    is_guess: bool = False
    #: False just after a custom step, which may have added, dropped or moved features.
    is_in_place: bool = True


#: `None` is a feature that an earlier step computed.
_Features = Sequence[Optional[_Feature]]


def infer(estimator: Any, columns: Sequence[Column], categorical: Sequence[Column]) -> list[CustomStep]:
    """Fills in `columns`, and returns the custom steps in the order in which they run.

    `categorical` are those that are declared to be categories.
    """
    for column in columns:
        column.unread = True
    tracer = _Tracer(categorical)
    tracer.read(tracer.trace(estimator, [_Feature(column, column.name) for column in columns]))
    for column in columns:
        if column.unread:
            column.type = "text"
    return tracer.custom_steps


def first_step(estimator: Any) -> Any:
    """The estimator that knows the model's column names, if any does."""
    if is_library(estimator):
        steps = [step for _, step in getattr(estimator, "steps", ()) if not _is_skipped(step)]
        inner = steps or ([] if hasattr(estimator, "n_features_in_") else list(_members(estimator)))
        if inner:
            return first_step(inner[0])
    return estimator


def fitted_names(step: Any) -> list[str]:
    names = getattr(step, "feature_names_in_", None)
    return [] if names is None else [str(name) for name in names]


def reads_documents(estimator: Any) -> bool:
    return any(hasattr(each, "build_analyzer") for each in _receivers(estimator))


def picks_columns(estimator: Any) -> bool:
    return any(hasattr(each, "transformers_") for each in _receivers(estimator))


def is_library(step: Any) -> bool:
    return type(step).__module__.partition(".")[0] in _LIBRARIES


def _receivers(estimator: Any) -> Iterator[Any]:
    """The estimator, and those inside it that may get all of its columns in their places."""
    yield estimator
    inner = [step for _, step in getattr(estimator, "transformer_list", ())]
    for _, step in getattr(estimator, "steps", ()):
        inner.append(step)
        if not (_is_skipped(step) or hasattr(step, "statistics_") or _is_function(step)):
            break
    for each in (*inner, *_members(estimator), getattr(estimator, "_preprocessor", None)):
        if each is not None:
            yield from _receivers(each)


def _members(estimator: Any) -> Iterator[Any]:
    """The fitted estimators that a wrapper or an ensemble gives its input to."""
    members = getattr(estimator, "estimators_", None)
    if isinstance(members, list):
        # Those of a forest are many and all alike.
        yield from members if type(estimator).__name__ in _FORWARDING else members[:1]
    elif hasattr(estimator, "calibrated_classifiers_"):
        yield from (each.estimator for each in estimator.calibrated_classifiers_)
    else:
        yield from (getattr(estimator, name) for name in _WRAPPED if hasattr(estimator, name))


def _is_skipped(step: Any) -> bool:
    """Whether a pipeline's step does nothing to a request. imbalanced-learn's samplers run only in `fit`."""
    return step is None or isinstance(step, str) or hasattr(step, "fit_resample")


def _is_function(step: Any) -> bool:
    return is_instance(step, "sklearn.preprocessing", "FunctionTransformer")


class _Tracer:
    def __init__(self, categorical: Sequence[Column]) -> None:
        self._categorical = categorical
        self.custom_steps: list[CustomStep] = []

    def trace(self, step: Any, features: _Features) -> _Features:
        """Learns what `step` shows of its input, and returns its output. That is empty if all is computed."""
        if _is_skipped(step) or not any(features):
            return features if _is_skipped(step) else ()
        if is_instance(step, "sklearn.frozen", "FrozenEstimator"):
            return self.trace(step.estimator, features)
        if is_library(step) and hasattr(step, "steps"):
            for _, each in step.steps:
                features = self.trace(each, features)
            return features
        features = _aligned(step, features)
        if _is_function(step) and step.func is None:
            return features
        if not is_library(step) or (_is_function(step) and not isinstance(step.func, np.ufunc)):
            return self._custom(step, features)
        if hasattr(step, "transformers_"):
            return self._column_transformer(step, features)
        if hasattr(step, "transformer_list"):
            return self._union(step, features)
        if hasattr(step, "statistics_"):
            return self._imputer(step, features)
        if type(step).__name__ not in _FORWARDING or getattr(step, "passthrough", False):
            self.read(features)
        self._learn(step, features)
        if hasattr(step, "get_support"):
            return [each for each, is_kept in zip(features, step.get_support()) if is_kept]
        return ()

    def read(self, features: _Features) -> None:
        for feature in filter(None, features):
            feature.column.unread = False
            feature.column.has_known_reader |= not feature.is_guess

    def _learn(self, step: Any, features: _Features) -> None:
        if hasattr(step, "build_analyzer") and len(features) == 1:
            _learn_documents(*features)
        elif hasattr(step, "categories_"):
            for feature, categories in zip(features, step.categories_):
                _learn_encoded(feature, np.asarray(categories))
        elif is_instance(step, "xgboost", "XGBModel"):
            _learn_booster(features, boosters.xgboost_columns(step.get_booster()))
        elif is_instance(step, "lightgbm", "LGBMModel"):
            _learn_booster(features, boosters.lightgbm_columns(step.booster_, self._known_kinds(features)))
        elif getattr(step, "_preprocessor", None) is not None:
            # Histogram boosting encodes its categories itself.
            self._learn(
                step._preprocessor.named_transformers_["encoder"], _select(features, step.is_categorical_)
            )
        elif hasattr(step, "estimators_features_"):
            for member, places in zip(step.estimators_, step.estimators_features_):
                self.trace(member, _select(features, places))
        else:
            for member in _members(step):
                self.read(self.trace(member, features))

    def _known_kinds(self, features: _Features) -> dict[int, bool]:
        """For each feature that it is known of, whether it has pandas' `category` dtype."""
        known = {}
        for place, feature in enumerate(features):
            if feature and feature.column in self._categorical:
                known[place] = True
            elif not self.custom_steps and (feature is None or feature.imputed):
                known[place] = False
        return known

    def _custom(self, step: Any, features: _Features) -> _Features:
        columns = [feature.column for feature in features if feature]
        self.custom_steps.append(CustomStep(step, columns))
        for column in columns:
            column.unread, column.has_custom_reader = False, True
        guesses = [feature and replace(feature, is_guess=True) for feature in features]
        # A subclass or a wrapper of a library's step has learned the same. Others may reuse the names.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            if hasattr(step, "transformers_"):
                self._column_transformer(step, guesses)
            elif hasattr(step, "statistics_"):
                self._imputer(step, guesses)
            else:
                for _, each in getattr(step, "steps", ()):
                    guesses = list(self.trace(each, guesses))
                self._learn(step, guesses)
        return [feature and replace(feature, is_guess=True, is_in_place=False) for feature in features]

    def _column_transformer(self, step: Any, features: _Features) -> _Features:
        output: list[_Feature | None] = []
        names = fitted_names(step)
        for name, part, selection in step.transformers_:
            if not (isinstance(part, str) and part == "drop"):
                span = step.output_indices_[name]
                output += self._sized(
                    self.trace(part, _select(features, selection, names)), span.stop - span.start
                )
        return output

    def _union(self, step: Any, features: _Features) -> _Features:
        parts = [part for _, part in step.transformer_list if not (isinstance(part, str) and part == "drop")]
        outputs = [self.trace(part, features) for part in parts]
        widths = [len(features) if _is_skipped(part) else _output_width(part) for part in parts]
        joined: list[_Feature | None] = []
        for output, width in zip(outputs, widths):
            joined += self._sized(output, width if all(widths) else 0)
        return joined

    def _imputer(self, step: Any, features: _Features) -> _Features:
        self.read(features)
        output: list[_Feature | None] = []
        for feature, fill in zip(features, step.statistics_):
            _learn_imputed(feature, step, plain(fill))
            # A column that had no value is left out.
            if missing_kind(fill) != "nan" or getattr(step, "keep_empty_features", False):
                output.append(
                    feature and replace(feature, imputed=missing_kind(step.missing_values) or "sentinel")
                )
        return output + [None] * (len(step.indicator_.features_) if step.add_indicator else 0)

    def _sized(self, output: _Features, width: int) -> _Features:
        """A part's output as `width` features. If they cannot be followed further, they count as read."""
        if len(output) == width:
            return [feature and replace(feature, is_in_place=True) for feature in output]
        self.read(output)
        return [None] * width


def _output_width(step: Any) -> int:
    """0 if the step does not say."""
    try:
        return len(step.get_feature_names_out())
    except (AttributeError, ValueError):
        return 0


def _aligned(step: Any, features: _Features) -> _Features:
    """One entry for each feature that `step` was fitted on, under the name that it knows it by."""
    names = fitted_names(step)
    width = len(names) or getattr(step, "n_features_in_", 0)
    if names and not all(feature.is_in_place for feature in features if feature):
        # LightGBM stores spaces as underscores.
        known = {feature.name.replace(" ", "_"): feature for feature in features if feature}
        features = [known.get(name.replace(" ", "_")) for name in names]
    elif width and width != len(features):
        for feature in filter(None, features):
            feature.column.unread = False
        return [None] * width
    if not width:
        return features
    named = zip(features, names or [feature.name if feature else "" for feature in features])
    return [feature and replace(feature, name=name, is_in_place=True) for feature, name in named]


def _select(features: _Features, selection: Any, names: Sequence[str] = ()) -> _Features:
    """By names, places, a mask or a slice, as a `ColumnTransformer` takes them."""
    places: dict[Any, Any] = {name: place for place, name in enumerate(names)}
    if isinstance(selection, slice):
        # A slice of names includes its end.
        stop = places[selection.stop] + 1 if isinstance(selection.stop, str) else selection.stop
        return features[places.get(selection.start, selection.start) : stop : selection.step]
    keys = np.atleast_1d(selection)
    chosen = np.flatnonzero(keys) if keys.dtype == bool else keys
    return [features[places.get(key, key)] for key in chosen.tolist()]


def _learn_documents(feature: _Feature | None) -> None:
    if feature and feature.column.type == "number":
        feature.column.type = "text"
        if not (feature.imputed or feature.is_guess):
            feature.column.missing = "refused"


def _learn_imputed(feature: _Feature | None, imputer: Any, fill: Any) -> None:
    if not feature or feature.imputed:
        return
    column, sign = feature.column, plain(imputer.missing_values)
    takes_objects = getattr(imputer, "_fit_dtype", None) == np.dtype(object)
    if isinstance(fill, str) and column.type == "number":
        column.type, column.missing_values = "text", [""]
    if feature.is_guess:
        return
    if not missing_kind(sign):
        column.sentinel, column.missing_values = sign, [*column.missing_values, str(sign)]
    elif takes_objects and column.missing == "nan":
        column.missing = missing_kind(sign)


def _learn_encoded(feature: _Feature | None, learned: np.ndarray[Any, Any]) -> None:
    if not feature:
        return
    column = feature.column
    values = list(learned) if learned.dtype.kind == "M" else [plain(each) for each in learned]
    kinds = {missing_kind(each) for each in values} - {""}
    if feature.imputed == "nan" and kinds:
        # The imputer let it through, so it was `None`, even if pandas has since made NaN of it.
        column.missing = "none"
    elif kinds:
        column.missing = min(kinds, key=("nan", "none", "na").index)
    known = [each for each in values if not missing_kind(each)]
    if not known:
        return
    # Calibration's folds each learn their own.
    shared = set(known)
    column.examples = [each for each in column.examples if each in shared] or known
    if all(isinstance(each, (np.datetime64, datetime.datetime)) for each in known):
        column.type, column.dtype = "date", "utc" if getattr(known[0], "tzinfo", None) else ""
    elif feature.is_guess:
        _guess_kind(column, known)
    elif column.dtype != "category":
        column.categories = list(dict.fromkeys([*column.categories, *known]))
        column.type = "boolean" if all(isinstance(each, bool) for each in column.categories) else "category"
        column.missing_values = [each for each in column.missing_values if each]
        if learned.dtype in (object, np.float32):
            column.dtype = learned.dtype.name


def _learn_booster(features: _Features, learned: Sequence[Column]) -> None:
    for feature, own in zip(features, learned):
        if not feature:
            continue
        column = feature.column
        if own.categories and feature.is_guess:
            if not column.has_known_reader:
                _guess_kind(column, own.categories)
                column.examples, column.dtype = own.categories, "open category"
        elif own.categories:
            column.type, column.categories, column.ordered = "category", own.categories, own.ordered
            column.dtype = "category"
        elif column.type == "number" and not (feature.is_guess or feature.imputed):
            column.type, column.unlisted = own.type, own.unlisted


def _guess_kind(column: Column, known: Sequence[Any]) -> None:
    if column.type == "number" and not column.has_known_reader and not all(map(is_number, known)):
        column.type, column.missing_values = "text", [] if "" in known else [""]
