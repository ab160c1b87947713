"""Seeded random frames, and pipelines fitted on them."""

import warnings
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

from classic import steps
from infermux._classic.rows import MISSING_INTEGER, MISSING_TEXT

ROWS = 120
WORDS = ["Oslo", "Lima", "Bern", "007"]


class Case(NamedTuple):
    model: object
    frame: pd.DataFrame
    #: The schema's types that would be right for each column, or `unread`.
    types: dict


class Feature(NamedTuple):
    values: pd.Series
    step: object
    types: tuple


def tensor(series, datatype):
    """As the server sends a column."""
    if datatype == "BYTES":
        return np.array([MISSING_TEXT if pd.isna(it) else str(it).encode() for it in series], object)
    missing, dtype = (MISSING_INTEGER, np.int64) if datatype == "INT64" else (np.nan, np.float64)
    return np.array([missing if pd.isna(it) else it for it in series], dtype)


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def holed(random, series, sign=np.nan):
    series = series.copy()
    series[random.random(ROWS) < 0.25] = sign
    return series


def one_hot():
    return OneHotEncoder(handle_unknown="ignore", sparse_output=False)


def encoder(random):
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-2, encoded_missing_value=-1)
    return pick(random, one_hot(), ordinal)


def words(random, dtype):
    return pd.Series(random.choice(WORDS, ROWS), dtype=dtype)


def number(random):
    sign = pick(random, np.nan, -999.0)
    values = holed(random, pd.Series(random.normal(size=ROWS).round(3)), sign)
    return Feature(values, make_pipeline(SimpleImputer(missing_values=sign), StandardScaler()), ("number",))


def nullable_integer(random):
    values = holed(random, pd.Series(random.integers(0, 9, ROWS), dtype="Int64"), pd.NA)
    return Feature(values, SimpleImputer(missing_values=pick(random, np.nan, pd.NA)), ("number",))


def integer(random):
    values = pd.Series(random.integers(0, 4, ROWS) * pick(random, 1, 10, 2**53 + 1))
    if values.max() > 100:
        return Feature(values, encoder(random), ("category",))
    step, types = pick(random, ("passthrough", ("number", "integer")), (encoder(random), ("category",)))
    return Feature(values, step, types)


def boolean(random):
    values = pd.Series(random.random(ROWS) < 0.5)
    return pick(
        random,
        Feature(values, "passthrough", ("number", "boolean")),
        Feature(values, encoder(random), ("boolean",)),
        Feature(holed(random, values.astype(object), pick(random, None, np.nan)), one_hot(), ("boolean",)),
        Feature(values, FunctionTransformer(steps.negated), ("boolean",)),
    )


def text(random):
    dtype, sign = pick(random, (object, None), (object, np.nan), ("str", np.nan), ("string", pd.NA))
    values = holed(random, words(random, dtype), sign)
    strategy = pick(random, "constant", "most_frequent")
    imputed = make_pipeline(SimpleImputer(missing_values=sign, strategy=strategy), encoder(random))
    options = [(imputed, ("category",)), (FunctionTransformer(steps.lengths), ("text",))]
    if sign is not pd.NA:
        options.append((encoder(random), ("category",)))
    if sign is None:
        # An easy mistake: this imputer looks for NaN, so the encoder learns None.
        options.append((make_pipeline(SimpleImputer(strategy="constant"), one_hot()), ("category",)))
    return Feature(values, *pick(random, *options))


def categories(random):
    amounts = random.uniform(0, 9, ROWS)
    return pick(
        random,
        holed(random, words(random, "category")),
        holed(random, pd.Series(pd.Categorical(random.choice([30, 5, 12], ROWS)))),
        holed(random, pd.Series(pd.cut(amounts, [0, 1, 2, 4, 6, 9], labels=["e", "d", "a", "c", "b"]))),
    )


def category(random):
    intervals = pd.Series(pd.cut(random.uniform(0, 9, ROWS), [0, 3, 9]))
    values, step = pick(random, (categories(random), encoder(random)), (intervals, OrdinalEncoder()))
    return Feature(values, step, ("category",))


def date(random):
    values = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 10**7, ROWS), "s"))
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 3, ROWS), "D"))
    return pick(
        random,
        Feature(holed(random, values, pd.NaT), FunctionTransformer(steps.calendar), ("date",)),
        Feature(values.astype(str), FunctionTransformer(steps.parsed_calendar), ("date",)),
        Feature(days, OrdinalEncoder(), ("date",)),
    )


def dropped(random):
    values = pick(
        random, pd.Series([f"t{row}" for row in range(ROWS)]), date(random).values, number(random).values
    )
    return Feature(values, "drop", ("unread",))


def document(random):
    values = words(random, "str") + " " + words(random, "str")
    return Feature(values.where(random.random(ROWS) < 0.9, ""), CountVectorizer(), ("text",))


def final_step(random):
    return pick(
        random,
        make_pipeline(StandardScaler(), LogisticRegression()),
        HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3),
        lightgbm.LGBMClassifier(n_estimators=4, min_child_samples=3, verbose=-1, n_jobs=1),
        xgboost.XGBClassifier(n_estimators=4, enable_categorical=True, n_jobs=1),
    )


def wrapped(random, model, frame, target):
    plain = make_pipeline(clone(model[0]), clone(model[-1]))
    members = [("a", model), ("b", plain)]
    return pick(
        random,
        lambda: model,
        lambda: GridSearchCV(model, {"verbose": [False]}, cv=2),
        lambda: CalibratedClassifierCV(model, cv=2),
        lambda: CalibratedClassifierCV(FrozenEstimator(model.fit(frame, target)), cv=2),
        lambda: StackingClassifier(members, cv=2),
        lambda: VotingClassifier(members, voting="soft"),
    )()


def case(seed):
    random = np.random.default_rng(seed)
    last = final_step(random)
    takes_categories = not hasattr(last, "steps")
    kinds = [number, nullable_integer, integer, boolean, text, category, date, dropped]
    keeps_frames = takes_categories and random.random() < 0.7
    makers = [number, *(pick(random, *kinds, text if keeps_frames else document) for _ in range(5))]
    features = [make(random) for make in makers]
    if keeps_frames:
        features += [
            Feature(categories(random), "passthrough", ("category",)) for _ in range(random.integers(1, 3))
        ]
    features = {f"column {place}": features[place] for place in random.permutation(len(features))}
    frame = pd.DataFrame({name: feature.values for name, feature in features.items()})

    # Every column that is read bears on the target, so that a wrong value changes the answer.
    effects = [pd.factorize(it.values.astype(str))[0] % 3 for it in features.values() if it.step != "drop"]
    score = np.sum(effects, axis=0) + random.normal(size=ROWS)
    target = (score > np.median(score)).astype(int)

    remainder = pick(random, "drop", "passthrough")
    by_place = random.random() < 0.3
    parts = []
    for place, (name, feature) in enumerate(features.items()):
        key = place if by_place else name
        if feature.step != remainder:
            parts.append(
                (f"part{place}", feature.step, key if isinstance(feature.step, CountVectorizer) else [key])
            )
    first = ColumnTransformer(parts, remainder=remainder, sparse_threshold=0)
    if keeps_frames:
        first.set_output(transform="pandas")
    elif random.random() < 0.3:
        first = make_union(first, clone(first))
    model = wrapped(random, make_pipeline(first, last), frame, target)
    with warnings.catch_warnings(action="ignore"):
        model.fit(frame, target)
    return Case(model, frame, {name: feature.types for name, feature in features.items()})
